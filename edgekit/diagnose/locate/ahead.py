"""Recompute heavy nodes on another core, before the walk reaches them."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from edgekit.diagnose.graph import WEIGHTED
from edgekit.diagnose.locate.baseline import Arrays, Baseline, is_same

Evaluate = Callable[[list[int], Arrays], Arrays]

_LEAST_VALUES = 2**14


@contextmanager
def evaluating_ahead(baseline: Baseline, nodes: list[int], shown: Arrays) -> Iterator[Evaluate]:
    """`baseline.evaluate`, which is quicker where a node turns out to read `shown` as it is."""
    graph, values = baseline.graph, baseline.values

    def early(index: int) -> tuple[Arrays, Arrays]:
        read = shown.keys() & graph.reads[index]
        guess = {name: shown[name] for name in read if not is_same(values[name], shown[name])}
        return guess, baseline.evaluate([index], guess) if guess else {}

    def is_worthwhile(index: int) -> bool:
        made = values.get(graph.writes[index][0])
        is_large = made is not None and made.size >= _LEAST_VALUES
        is_known = all(n in shown or n in graph.static for n in graph.reads[index])
        return is_large and is_known and graph.nodes[index].op_type in WEIGHTED

    def evaluate(asked: list[int], changed: Arrays) -> Arrays:
        if len(asked) == 1 and (future := futures.pop(asked[0], None)):
            guess, results = future.result()
            if guess.keys() == changed.keys() and all(guess[n] is changed[n] for n in guess):
                return results
        return baseline.evaluate(asked, changed)

    pool = ThreadPoolExecutor(1)
    try:
        futures = {index: pool.submit(early, index) for index in filter(is_worthwhile, nodes)}
        yield evaluate
    finally:
        pool.shutdown(cancel_futures=True)
