"""A notebook run does not notice an exception inside a widget, so these move every control."""

from importlib import import_module

import ipywidgets as widgets
import pytest

from edgekit.runtimes import environments
from edgekit.ui.lessons import gridsample, null_output, staleness

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
LESSONS = ["staleness", "incoherence", "gridsample", "null_output", "raw_input"]


def positions(knob):
    if isinstance(knob, widgets.IntSlider):
        return [knob.min, knob.max]
    if isinstance(knob, widgets.Checkbox):
        return [False, True]
    return [value for value in knob._options_values if "==" not in str(value)]


def run_all(panel):
    for view in panel.views:
        view.run()
    return [(bytes(view.image.value), view.caption.value) for view in panel.views]


@pytest.mark.parametrize("lesson", LESSONS)
def test_every_control_works_over_its_whole_range(lesson):
    panel = import_module(f"edgekit.ui.lessons.{lesson}").panel()
    start, without_effect = run_all(panel), set(panel.knobs)
    for name, knob in panel.knobs.items():
        usual = knob.value
        for value in positions(knob):
            if value != usual:
                knob.value = value
                if run_all(panel) != start:
                    without_effect.discard(name)
        knob.value = usual
    # These act only together with another control, or need a download.
    assert without_effect <= {"flush_memset", "interleaved", "runtime"}


def test_a_redraw_equals_a_fresh_drawing():
    panel = staleness.panel()
    panel.knobs["depth"].value, panel.knobs["pre_ms"].value = 4, 3
    (view,) = panel.views
    assert bytes(view.image.value) == view.scene_type(view.experiment(view.settings())).jpeg()


def test_an_impossible_setting_gets_a_sentence_and_hides_the_old_picture():
    panel = null_output.panel()
    (view,) = panel.views
    panel.knobs["operator"].value, panel.knobs["opset"].value = "BitShift", 10
    assert "Press" in view.caption.value
    view.button.click()
    assert "does not exist before opset 11" in view.caption.value
    assert view.image.layout.visibility == "hidden"
    panel.knobs["opset"].value = 11
    view.button.click()
    assert "null host" in view.caption.value
    assert view.image.layout.visibility is None


def test_without_ncnn_the_panel_says_so_and_still_shows_the_table(monkeypatch):
    monkeypatch.setattr(environments, "find_spec", lambda _: None)
    table, warp = gridsample.panel().views
    assert "176,000" in table.caption.value
    assert "ncnn is not installed" in warp.caption.value
