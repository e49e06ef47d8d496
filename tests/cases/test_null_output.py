import pytest

from edgekit import InputError
from edgekit.cases.null_output import Settings, matrix, network, run


def test_opset_11_converts_and_leaves_a_null_host():
    outcome = run(Settings()).outcome
    assert "Converted Success!" in outcome.log
    assert (outcome.status, outcome.facts["return_code"], outcome.facts["host"]) == (0, 3, 0)


def test_reading_the_null_host_crashes_and_reading_a_good_one_does_not():
    assert run(Settings(unchecked=True)).verdict == "SIGSEGV"
    assert run(Settings(opset=10, unchecked=True)).verdict == "matches"


@pytest.mark.parametrize("fix", [{"api": "module"}, {"fold": True}])
def test_both_fixes_match_onnxruntime(fix):
    fixed = run(Settings(**fix))
    assert fixed.verdict == "matches"
    assert 0.05 < fixed.mask.mean() < 0.5


def test_the_matrix_is_as_the_lesson_describes_it():
    runs = {(each.settings.operator, each.settings.opset): each for each in matrix()}
    null = {key for key in runs if runs[key].verdict == "null host"}
    assert {("squeeze", 11), ("Loop", 10), ("BitShift", 11)} <= null
    assert runs["Resize", 10].wrong_share > 0.02
    assert runs["Resize", 11].verdict == runs["ScatterND", 11].verdict == "matches"


def test_an_operator_before_its_opset_is_explained():
    with pytest.raises(InputError, match="does not exist before opset 11"):
        network(10, "BitShift")
