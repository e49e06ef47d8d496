"""What a finding says about a wrong node whose values alone would mislead."""

import numpy as np
import pytest

from edgekit import locate
from tests.diagnose.locate.networks import kernel, parsed
from tests.diagnose.locate.test_runtimes import blamed

SCORES = np.float32([[5, 1, 5, 3, 5, 0]])
TOP = "g (float[1, 6] x) => (int64[] y) { best, y = TopK(x, three) }"
FIRST = "g (float[1, 6] x) => (int64[] y) { y = ArgMax<axis=1, keepdims=0>(x) }"


def test_a_constant_that_the_converter_gets_wrong_is_blamed_and_not_its_reader(tmp_path):
    text = """g (float[1, 3, 8, 8] x) => (float[] y) {
        norms = ReduceL2(w, within)  unit = Div(w, norms)
        r = Relu(x)  c = Conv<kernel_shape=[3, 3]>(r, unit)  y = Tanh(c) }"""
    model = parsed(text, 18, w=kernel(4, 3), within=np.array([1, 2, 3]))
    report = locate(model, "mnn", save_repro=tmp_path)
    assert blamed(report) == [("wrong-node", "node_norms")]
    assert "makes a constant" in report.findings[0].summary
    assert "opset 17" in report.findings[0].fix
    assert (tmp_path / "repro.py").exists()


@pytest.mark.parametrize(
    ("text", "picked", "is_tie"),
    [
        (TOP, [[4, 0, 2]], True),
        (TOP, [[0, 2, 3]], False),
        (TOP, [[0, 0, 2]], False),
        (TOP, [[0, 2, 6]], False),
        (FIRST, [2], True),
        (FIRST, [3], False),
    ],
)
def test_another_choice_among_equal_values_is_told_from_a_wrong_one(text, picked, is_tie):
    model = parsed(text, three=np.array([3]))
    (finding,) = locate(model, dumps={"x": SCORES, "y": np.array(picked)}).findings
    assert "values differ" in finding.summary
    assert (finding.evidence.get("how") == ["ties"]) == is_tie


def test_mnn_breaks_the_ties_of_a_top_k_in_its_own_order():
    model = parsed(TOP.replace("1, 6", "1, 99"), three=np.array([30]))
    (finding,) = locate(model, "mnn", inputs=np.ones((1, 99), np.float32)).findings
    assert "among equal values" in finding.summary
