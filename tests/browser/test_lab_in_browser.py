import io
import re
import urllib.error
import urllib.request

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from edgekit.cases.drill import Drill
from edgekit.cases.material import photograph, report_text
from tests.browser import lab

pytestmark = pytest.mark.skipif(not lab.CHROMIUM, reason="needs chromium on PATH")


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with lab.server(tmp_path_factory.mktemp("lab")) as address:
        yield address


@pytest.fixture
def page():
    with lab.browser_page() as page:
        yield page


def pixels(image):
    image.evaluate("image => image.decode()")
    return np.asarray(Image.open(io.BytesIO(image.screenshot())).convert("L"), float)


def test_the_address_opens_the_first_notebook_and_needs_its_token(address, page):
    page.goto(address)
    expect(page.get_by_role("heading", name="What do you see?")).to_be_visible()
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.urlopen(re.match(r"http://[^/]+", address)[0] + "/api/contents")


def test_a_slider_changes_the_picture(address, page):
    notebook = lab.run_all(page, address, "01_async_staleness")
    image = notebook.locator("img.widget-image")
    before, source = pixels(image), image.get_attribute("src")
    notebook.locator(".widget-slider", has_text="queue depth").locator(".noUi-handle").press(
        "ArrowRight"
    )
    expect(notebook.get_by_text("60 ms from camera to result")).to_be_visible()
    expect(image).not_to_have_attribute("src", source)
    assert (abs(pixels(image) - before) > 50).mean() > 0.003
    lab.keep_picture(page, "slider")


def test_ncnn_crashes_behind_its_button_and_the_kernel_lives(address, page):
    notebook = lab.run_all(page, address, "03_gridsample_out_of_bounds")
    for fill, ending in (
        ("165: large offsets", "killed by SIGSEGV"),
        ("85: negative offsets", "exit status 0"),
    ):
        notebook.get_by_label("heap fill").select_option(label=fill)
        notebook.get_by_role("button", name="Run in ncnn").click()
        expect(notebook.locator(".widget-html", has_text=ending)).to_be_visible()


def test_paste_a_tombstone_and_read_the_cause(address, page):
    notebook = lab.run_all(page, address, "06_workbench")
    notebook.locator(".widget-textarea textarea").fill(report_text("4_tombstone"))
    notebook.get_by_role("button", name="Add text").click()
    verdict = notebook.locator(".widget-html", has_text="null-pointer")
    expect(verdict).to_contain_text("Segmentation::vessel_detection")
    notebook.get_by_role("button", name="Save HTML report").click()
    with page.expect_download() as download:
        notebook.get_by_text("Download it").click()
    assert "SHA-256" in download.value.path().read_text(encoding="utf-8")
    lab.keep_picture(page, "tombstone")


def test_upload_a_packed_int8_dump_and_see_the_picture_restored(address, page, tmp_path):
    reference = photograph(120, 150)[None]
    packed = np.zeros((120, 160, 8), np.int8)
    packed[:, :150, :3] = np.round(reference[0].transpose(1, 2, 0) * 255 - 128)
    packed.tofile(tmp_path / "board.bin")
    np.save(tmp_path / "desktop.npy", reference)
    notebook = lab.run_all(page, address, "06_workbench")
    with page.expect_file_chooser() as chooser:
        notebook.get_by_role("button", name="Upload files").click()
    chooser.value.set_files([tmp_path / "board.bin", tmp_path / "desktop.npy"])
    expect(notebook.locator(".widget-html", has_text="channel-packing")).to_be_visible()
    restored = notebook.get_by_text(re.compile(r"Largest difference (0\.$|\d\.?\d*e-0[6-9])"))
    expect(restored).to_be_visible()
    image = notebook.locator("img.widget-image")
    picture, source = pixels(image), image.get_attribute("src")
    lab.keep_picture(page, "restored")
    notebook.get_by_role("button", name="As received").click()
    expect(image).not_to_have_attribute("src", source)
    assert (abs(pixels(image) - picture) > 50).mean() > 0.03
    lab.keep_picture(page, "scrambled")
    notebook.get_by_role("button", name="As explained").click()
    expect(restored).to_be_visible()


def test_finish_a_drill_case(address, page):
    ticket = Drill(seed=1).ticket(1, 1)
    answer = ticket.debrief()
    notebook = lab.run_all(page, address, "07_drill")
    notebook.get_by_role("button", name="Run my fix").click()
    expect(notebook.get_by_text("Not yet.")).to_be_visible()
    notebook.get_by_role("button", name="Hint").click()
    expect(notebook.get_by_text("Hint 1:")).to_be_visible()
    for label in *answer.causes, *(ticket.fixes[name] for name in answer.fixes):
        notebook.get_by_label(label, exact=True).check()
    notebook.get_by_role("button", name="Run my fix").click()
    expect(notebook.get_by_text("6 points.")).to_be_visible()
    expect(notebook.get_by_role("link", name=answer.lessons[0])).to_be_visible()
    lab.keep_picture(page, "drill")
