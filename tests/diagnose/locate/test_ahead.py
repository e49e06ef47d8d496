"""A result that was computed early counts only for the very inputs that it was computed from."""

import threading

import numpy as np
import pytest

from edgekit.diagnose.graph import Graph
from edgekit.diagnose.locate.ahead import evaluating_ahead
from edgekit.diagnose.locate.baseline import Baseline, baseline
from edgekit.runtimes.environments import REFERENCE
from tests.diagnose.locate.networks import parsed

ONES = np.ones((128, 128), np.float32)


@pytest.fixture
def right():
    text = "g (float[128, 128] x) => (float[128, 128] y) { r = Relu(x)  y = MatMul(r, w) }"
    return baseline(Graph(parsed(text, w=np.eye(128, dtype="f4"))), {"x": ONES}, 30, REFERENCE)


@pytest.fixture
def threads(monkeypatch):
    """For each evaluation, whether the test's own thread did it."""
    seen, evaluate = [], Baseline.evaluate

    def noting(*arguments):
        seen.append(threading.current_thread() is threading.main_thread())
        return evaluate(*arguments)

    monkeypatch.setattr(Baseline, "evaluate", noting)
    return seen


def test_a_heavy_node_is_computed_once_in_another_thread(right, threads):
    shown = {"r": 2 * ONES}
    with evaluating_ahead(right, [0, 1], shown) as evaluate:
        assert np.all(evaluate([1], shown)["y"] == 2)
    assert threads == [False]


def test_a_wrong_guess_is_dropped(right, threads):
    with evaluating_ahead(right, [0, 1], {"r": 2 * ONES}) as evaluate:
        assert np.all(evaluate([1], {"r": 3 * ONES})["y"] == 3)
    assert threads == [False, True]
