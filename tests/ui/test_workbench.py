import json
import shlex
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import edgekit
from edgekit import cli, progress
from edgekit.cases import null_output
from edgekit.cases.material import photograph, report_text
from edgekit.cases.workbench.plan import Call
from edgekit.cases.workbench.roles import Role
from edgekit.runtimes import reference
from edgekit.ui.workbench import Workbench

EXAMPLES = {
    "Late frame": ("audit", "lag"),
    "1 in 1,000": ("explain", "repeated-run"),
    "ncnn crash": ("triage", "gridsample-rank"),
    "Tombstone": ("triage", "null-pointer"),
    "TIDL config": ("check", "config"),
    "Real MNN fault": ("locate", "wrong-node"),
    "Packed dump": ("explain", "channel-packing"),
}


@pytest.fixture
def bench(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Workbench()


def add(bench, *texts):
    for text in texts:
        bench.paste.value = str(text)
        bench.add.click()
    return bench.wait()


def saved(name, tensor):
    np.save(name, tensor)
    return name


def found(result):
    return result.call.tool, {finding.kind for finding in result.report.findings}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_is_diagnosed_and_its_two_lines_give_the_same_report(name, bench, capsys):
    bench.load_example(name)
    first = bench.wait()[0]
    tool, kind = EXAMPLES[name]
    assert first.call.tool == tool
    assert kind in found(first)[1]
    findings = first.report.to_dict()["findings"]
    assert eval(first.call.python, {"edgekit": edgekit}).to_dict()["findings"] == findings
    assert cli.main([*shlex.split(first.call.command)[1:], "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["findings"] == findings


def test_an_awkward_path_stays_one_argument(bench):
    name = saved("it's $(my) 输出; a.npy", photograph(20, 30))
    (result,) = add(bench, f'"{name}"')
    assert shlex.split(result.call.command) == ["edgekit", "explain", name]


def test_one_paste_can_hold_both_sides(bench):
    add(bench, f"正确的特征:\n{report_text('2_right')}\n错误的特征:\n{report_text('2_wrong')}")
    assert [item.role for item in bench.desk.items] == [Role.EXPECTED, Role.OBSERVED]
    assert bench.results[0].report.verdict == "unexplained"


def test_names_decide_the_sides_and_the_user_can_overrule_them(bench):
    picture = photograph(40, 50)[None]
    add(bench, saved("npu.npy", picture[:, ::-1]), saved("a.npy", picture))
    assert bench.results[0].call.arguments == ["a.npy", "npu.npy"]
    bench.listing.children[1].children[0].value = Role.OBSERVED
    assert bench.wait()[0].call.arguments == ["npu.npy", "a.npy"]
    bench.listing.children[0].children[0].value = Role.OBSERVED
    assert "Only one item can be" in bench.status.value


def test_a_stack_of_frames_is_audited_and_can_be_stepped_through(bench):
    truth = np.random.default_rng(0).random((30, 16, 16), np.float32)
    late = np.concatenate([truth[:1], truth[:-1]])
    assert found(add(bench, saved("a.npy", truth), saved("b.npy", late))[0]) == ("audit", {"lag"})
    frames = bench.viewers[0]
    before = bytes(frames.views[0].image.value)
    frames.knobs["key"].value = 29
    assert bytes(frames.views[0].image.value) != before


def test_a_model_with_an_input_and_an_output_is_replayed(bench):
    model, image = null_output.network(11, "Resize"), null_output.inputs()["image"]
    Path("net.onnx").write_bytes(model.SerializeToString())
    mask = reference.run(model, {"image": image[:, ::-1].copy()})["mask"]
    first = add(bench, "net.onnx", saved("x.npy", image), saved("mask.npy", mask))[0]
    assert found(first) == ("replay", {"channel-order"})


def test_of_two_raw_files_the_first_is_the_expected_one(bench):
    picture = photograph(40, 48)
    picture.tofile("a.bin")
    (picture * 255).tofile("b.bin")
    assert add(bench, "a.bin", "b.bin")[0].call.arguments == ["a.bin", "b.bin"]
    assert bench.viewers[0].knobs["dtype"].value == "float32"


def test_an_attribute_line_decodes_a_raw_dump_for_the_viewer_too(bench):
    picture = photograph(40, 48)[None]
    np.int8(np.round(picture * 255 - 128)).transpose(0, 2, 3, 1).tofile("a.bin")
    line = "index=0, name=x, n_dims=4, dims=[1, 40, 48, 3], n_elems=5760, size=5760, fmt=NHWC, "
    line += "type=INT8, qnt_type=AFFINE, zp=-128, scale=0.003922"
    assert found(add(bench, "a.bin", line, saved("b.npy", picture))[0]) == ("explain", {"layout"})
    assert "Largest difference 0.0001" in bench.viewers[0].panel.views[0].caption.value


def test_a_log_of_outputs_is_audited_even_beside_code_that_mentions_failure(bench):
    (result,) = add(bench, report_text("1_logcat") + 'LOGE("rknn_run fail! ret=%d", ret);')
    assert found(result) == ("audit", {"lag"})


def test_a_picture_can_be_the_expected_side(bench):
    pixels = np.uint8(photograph(40, 50).transpose(1, 2, 0) * 255)
    Image.fromarray(pixels).save("photo.PNG")
    pixels[..., ::-1].tofile("capture.raw")
    assert "channel-order" in found(add(bench, "photo.PNG\ncapture.raw")[0])[1]


def test_the_layer_view_starts_at_the_faulty_node(bench):
    bench.load_example("Real MNN fault")
    bench.wait()
    layers = bench.viewers[0]
    assert layers.knobs["key"].value == "large"
    layers.knobs["key"].value = "small"
    assert "16 x 16" in layers.views[0].caption.value


@pytest.mark.parametrize(
    ("text", "cause"),
    [("missing.npy", "no such file"), ("  ", "Paste some"), ("cut.npy", "cut.npy")],
)
def test_bad_input_gets_a_sentence_and_loses_nothing(text, cause, bench):
    Path("cut.npy").write_bytes(b"\x93NUMPY\x01")
    results = add(bench, report_text("4_tombstone"))
    add(bench, text)
    assert cause in bench.status.value
    assert (bench.paste.value, len(bench.desk.items), bench.results) == (text, 1, results)
    assert bench.shown.children


def test_an_example_keeps_what_the_user_entered(bench):
    add(bench, report_text("4_tombstone"))
    bench.load_example("Late frame")
    bench.load_example("Packed dump")
    assert [item.role for item in bench.desk.items] == [Role.UNUSED, Role.EXPECTED, Role.OBSERVED]


def test_long_work_shows_progress_and_can_be_cancelled(bench, monkeypatch):
    started = threading.Event()

    def endless(_):
        while True:
            progress.say("Trying candidates")
            started.set()

    monkeypatch.setattr(Call, "run", endless)
    bench.load_example("Tombstone")
    assert started.wait(20)
    assert "Trying candidates" in bench.status.value
    bench.cancel.click()
    assert bench.wait() == []
    assert "Cancelled" in bench.status.value


def test_each_saved_report_is_a_new_file_in_which_log_text_stays_text(bench):
    add(bench, "E app: failed <img src=x onerror=alert(1)>")
    bench.save.click()
    bench.save.click()
    first, _ = Path("workbench").glob("*/report.html")
    for html in first.read_text(), bench.shown.children[0].children[0].value:
        assert "&lt;img src=x" in html
        assert "<img src=x" not in html


def test_the_viewer_starts_at_what_was_found_and_explains_impossible_settings(bench):
    bench.load_example("Packed dump")
    bench.wait()
    knobs, (view,) = bench.viewers[0].knobs, bench.viewers[0].panel.views
    start = {name: knobs[name].value for name in ("dtype", "block", "row_stride", "zero_point")}
    assert start == {"dtype": "int8", "block": 8, "row_stride": 1216, "zero_point": -128}
    for name, value, words in [
        ("row_stride", 3, "a row holds"),
        ("shape", "1,x", "not a shape"),
        ("shape", "9,3,120,150", "These settings take"),
        ("order", "sideways", "The layout is"),
        ("order", "0,1", "does not fit"),
        ("scale", 0, "not zero"),
        ("dtype", "float64", "past the end"),
        ("restored", True, "Largest difference"),
    ]:
        usual, knobs[name].value = knobs[name].value, value
        assert words in view.caption.value
        knobs[name].value = usual
