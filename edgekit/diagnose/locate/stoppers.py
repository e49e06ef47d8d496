"""Find the node that keeps a run from giving its outputs."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import replace

from edgekit import progress
from edgekit.diagnose.graph import Graph, Piece
from edgekit.diagnose.locate.cutting import companies, shrunk
from edgekit.diagnose.locate.faults import Fault
from edgekit.diagnose.locate.trials import Bench, Trial
from edgekit.report import Certainty
from edgekit.runtimes.targets import Failure

_MOST_NAMED = 16


def stoppers(bench: Bench, plain: Trial, failure: Failure) -> Iterator[Fault]:
    """The first node that fails as `plain` did, then those like it that fail too."""
    graph, nodes = bench.baseline.graph, plain.piece.nodes
    if failure.kind == "hang":  # Each probe that hangs costs a whole timeout.
        bench = replace(bench, timeout=min(bench.timeout, 10 + 30 * bench.baseline.seconds))

    def fails(trial: Trial) -> bool:
        return failure.is_like(trial.failure)

    alone = map(bench.alone, _accused(graph, nodes, failure))
    if shown := next(filter(fails, alone), None):
        node, start = shown.piece.nodes[0], plain
    else:
        node, start = _first(bench, plain, fails)
        windows = bench.windows(graph.ends(node), set(nodes), {}, whole=False)
        shown = next(filter(fails, map(bench.run, windows)), start)
    if failure.kind != "hang":
        shown = shrunk(bench, shown, node, fails)
    live = graph.live(shown.piece.nodes)
    needed = live if 0 < len(live) <= _MOST_NAMED else [node]
    may_be_slow = failure.kind == "hang" and shown is start
    certainty: Certainty = "possible" if may_be_slow else "proven"
    yield Fault(node, needed, shown.piece, certainty, shown.failure)
    if len(shown.piece.nodes) == 1:
        yield from _others_like(bench, node, nodes, fails)


def _first(bench: Bench, plain: Trial, fails: Callable[[Trial], bool]) -> tuple[int, Trial]:
    """Like `Bench.first`, but past a start that fails only because it ends within a pattern."""
    nodes = plain.piece.nodes
    node, start = bench.first(plain, fails)
    # Only a refusal is sure to come back: a crash may depend on the heap.
    while start.failure and start.failure.refused and node < nodes[-1]:
        whole = _running_company(bench, node, nodes)
        if not whole or fails(bench.run(bench.closed(sorted({*start.piece.nodes, *whole.nodes})))):
            break
        node, start = bench.first(plain, fails, after=node)
    return node, start


def _others_like(
    bench: Bench, node: int, nodes: list[int], fails: Callable[[Trial], bool]
) -> Iterator[Fault]:
    graph = bench.baseline.graph
    alike = [other for other in graph.live(nodes) if other > node and graph.are_alike(node, other)]
    failing = {
        other: trial
        for other in progress.track(alike, f"Trying each {graph.nodes[node].op_type}")
        if fails(trial := bench.alone(other))
    }
    for other in progress.track(list(failing), "Trying each with its neighbours"):
        if not _running_company(bench, other, nodes, {node, *failing} - {other}):
            yield Fault(other, [other], failing[other].piece, "proven", failing[other].failure)


def _running_company(
    bench: Bench, node: int, nodes: list[int], excluded: Collection[int] = ()
) -> Piece | None:
    pieces = companies(bench, node, nodes, excluded)
    return next((piece for piece in pieces if not bench.run(piece).failure), None)


def _accused(graph: Graph, nodes: list[int], failure: Failure) -> list[int]:
    """The node that the log names, if only one fits. Trying it is quicker than bisecting."""
    words = set(failure.message.split())
    refused = {name.rpartition(".")[2].lower() for name in failure.refused}
    named = [
        index
        for index in graph.live(nodes)
        if graph.nodes[index].op_type.lower() in refused or words.intersection(graph.writes[index])
    ]
    return named if len(named) == 1 else []


def first_causes(bench: Bench, faults: list[Fault]) -> list[Fault]:
    """Move each failure that goes away without an earlier faulty node to that node."""
    kept: dict[tuple[int, str], Fault] = {}
    for fault in sorted(faults, key=lambda fault: fault.node):
        if (failure := fault.failure) and fault.piece:
            nodes = fault.piece.nodes
            for earlier in (node for node, _ in kept if node in nodes and node != fault.node):
                rest = bench.closed([node for node in nodes if node != earlier])
                if not failure.is_like(bench.run(rest).failure):
                    fault = replace(fault, node=earlier, nodes=[earlier])
                    break
        kept.setdefault((fault.node, fault.failure.kind if fault.failure else ""), fault)
    return list(kept.values())
