"""Find the node that keeps a run from giving its outputs."""

from collections.abc import Iterator
from dataclasses import replace

from edgekit import progress
from edgekit.diagnose.graph import Graph
from edgekit.diagnose.locate.faults import Fault
from edgekit.diagnose.locate.trials import Bench, Trial
from edgekit.report import Certainty
from edgekit.runtimes.targets import Failure


def stoppers(bench: Bench, plain: Trial, failure: Failure) -> Iterator[Fault]:
    """The first node that fails as `plain` did, then those like it that fail by themselves."""
    graph, nodes = bench.baseline.graph, plain.piece.nodes
    if failure.kind == "hang":  # Each probe that hangs costs a whole timeout.
        bench = replace(bench, timeout=min(bench.timeout, 10 + 30 * bench.baseline.seconds))

    def fails(trial: Trial) -> bool:
        return failure.is_like(trial.failure)

    alone = (bench.run(bench.piece([n], graph.ends(n))) for n in _accused(graph, nodes, failure))
    if shown := next(filter(fails, alone), None):
        node, start = shown.piece.nodes[0], plain
    else:
        node, start = bench.first(plain, fails)
        windows = bench.windows(graph.ends(node), set(nodes), {}, whole=False)
        shown = next(filter(fails, map(bench.run, windows)), start)
    needed = [node] if shown is start else graph.live(shown.piece.nodes)
    may_be_slow = failure.kind == "hang" and shown is start
    certainty: Certainty = "possible" if may_be_slow else "proven"
    yield Fault(node, needed or [node], shown.piece, certainty, shown.failure)
    if len(shown.piece.nodes) == 1:
        alike = [
            other for other in graph.live(nodes) if other > node and _are_alike(graph, node, other)
        ]
        for other in progress.track(alike, f"Trying each {graph.nodes[node].op_type}"):
            if fails(trial := bench.run(bench.piece([other], graph.ends(other)))):
                yield Fault(other, [other], trial.piece, "proven", trial.failure)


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


def _are_alike(graph: Graph, first: int, second: int) -> bool:
    one, other = graph.nodes[first], graph.nodes[second]
    return (one.op_type, one.attribute) == (other.op_type, other.attribute)


def without(bench: Bench, nodes: list[int], culprits: list[int]) -> list[int]:
    """The other nodes, cut only at float tensors, which every runtime can take and give."""
    graph, left = bench.baseline.graph, set(nodes) - set(culprits)

    def is_awkward(name: str) -> bool:
        tensor = bench.baseline.values.get(name)
        is_plain = tensor is not None and tensor.dtype == "float32" and tensor.ndim and tensor.size
        return not is_plain and name not in graph.static and name in graph.producer

    waiting = list(culprits)
    while waiting:
        index = waiting.pop()
        made, read = (filter(is_awkward, names[index]) for names in (graph.writes, graph.reads))
        unread = (n for n in read if n not in graph.outputs and left.isdisjoint(graph.consumers[n]))
        readers = (reader for name in made for reader in graph.consumers[name])
        stranded = left & {*readers, *(graph.producer[name] for name in unread)}
        waiting += stranded
        left -= stranded
    # A converter drops a node that changes nothing, and pnnx then loses track of its input.
    for index in sorted(left):
        cut_off = (n for n in graph.reads[index] if graph.producer.get(n, index) not in left)
        if bench.baseline.repeats(graph.writes[index][0], cut_off):
            left.remove(index)
    return sorted(left)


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
