"""What is left to search once a failing node is cut out."""

import numpy as np

from edgekit import locate
from tests.diagnose.locate.networks import parsed
from tests.diagnose.locate.test_runtimes import blamed


def test_what_is_cut_out_with_a_failing_node_is_neither_blamed_nor_called_checked():
    text = """g (float[1, 4, 8] x) => (float[] y) {
        q, scale, zero = DynamicQuantizeLinear(x)
        sums = MatMulInteger(q, w, zero)  both = Mul(scale, half)
        real = Cast<to=1>(sums)  scaled = Mul(real, both)  y = Tanh(scaled) }"""
    report = locate(parsed(text, w=np.ones((8, 4), np.int8), half=np.float32(0.01)), "ncnn")
    status = dict(zip(report.table.node, report.table.status, strict=True))
    assert (status["node_both"], status["node_scaled"], status["node_y"]) == (
        "unchecked",
        "unchecked",
        "ok",
    )


def test_codes_whose_readers_fail_in_different_rounds_are_cut_out_with_the_last():
    text = """g (float[1, 3, 8, 8] x) => (float[] y) {
        r = Relu(x)  q, scale, zero = DynamicQuantizeLinear(r)
        a = ConvInteger(q, w, zero)  b = ConvInteger<dilations=[1, 1]>(q, w, zero)
        one = Cast<to=1>(a)  other = Cast<to=1>(b)  y = Add(one, other) }"""
    report = locate(parsed(text, w=np.ones((2, 3, 1, 1), np.uint8)), "mnn")
    assert blamed(report) == [("unsupported-op", "node_a"), ("unsupported-op", "node_b")]
    assert report.table.node[report.table.status == "ok"].tolist() == ["node_r", "node_y"]


def test_a_node_that_changes_nothing_between_two_failing_ones_does_not_end_the_search():
    text = """g (float[2, 3, 4] x) => (float[] y) {
        a = Softsign(x)  same = Cast<to=1>(a)  b = Softsign(same)  y = Tanh(b) }"""
    report = locate(parsed(text), "ncnn")
    assert blamed(report) == [("unsupported-op", "node_a"), ("unsupported-op", "node_b")]
    assert report.table.status.tolist()[-1] == "ok"


def test_an_input_that_pnnx_turns_into_an_output_is_unexplained_and_says_so():
    text = """g (float[2, 4] a, float[2, 4] b) => (float[] same, float[] y) {
        same = Cast<to=1>(a)  y = Tanh(b) }"""
    report = locate(parsed(text), "ncnn")
    assert report.verdict == "unexplained" and "unchanged" in report.summary


def test_a_node_is_still_checked_when_only_its_shape_is_read_by_what_is_left():
    text = """g (float[1, 8] x) => (float[] y) {
        t = Tanh(x)  shape = Shape(t)  m = Hardmax(t)  r = Reshape(m, shape)  y = Exp(r) }"""
    report = locate(parsed(text), "mnn")
    assert blamed(report) == [("unsupported-op", "node_m")]
    assert "node_t" not in report.facts["unchecked"]
