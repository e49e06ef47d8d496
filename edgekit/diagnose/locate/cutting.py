"""Cut a model into parts that a runtime can take."""

from collections.abc import Callable, Collection, Iterator

from edgekit import progress
from edgekit.diagnose.graph import Piece
from edgekit.diagnose.locate.trials import Bench, Trial

_REACHES = (2, 4)  # Enough for a channel shuffle, and for a layer norm that is spelt out.
_ANY_RANK = 64
_MOST_SHRINKING_RUNS = 24


def without(bench: Bench, nodes: list[int], culprits: list[int]) -> list[int]:
    """The other nodes, cut only at float tensors that the runtime can take and give."""
    graph, left = bench.baseline.graph, set(nodes) - set(culprits)
    ranks = range(1, _most_axes(bench) + 1)

    def is_awkward(name: str) -> bool:
        tensor = bench.baseline.values.get(name)
        is_float = tensor is not None and tensor.dtype == "float32" and tensor.size
        is_plain = is_float and bench.baseline.values[name].ndim in ranks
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


def _most_axes(bench: Bench) -> int:
    """A Mat has four. pnnx finds a batch axis beside them only from a convolution."""
    graph, values = bench.baseline.graph, bench.baseline.values
    if bench.where.runtime != "ncnn":
        return _ANY_RANK
    convolved = graph.made(index for index in graph.used if graph.nodes[index].op_type == "Conv")
    return max([4, *(values[name].ndim for name in convolved if name in values)])


def companies(
    bench: Bench, node: int, nodes: list[int], excluded: Collection[int] = ()
) -> Iterator[Piece]:
    """`node` with ever more of its neighbours among `nodes`.

    A converter takes some patterns whole whose parts it refuses or gets wrong.
    """
    graph = bench.baseline.graph
    allowed, near, tried = set(graph.live(nodes)) - set(excluded), {node}, [node]
    for reach in range(1, _REACHES[-1] + 1):
        touched = {name for index in near for name in graph.reads[index] + graph.writes[index]}
        for name in touched - graph.static:
            near |= allowed & {graph.producer.get(name, node), *graph.consumers[name]}
        if reach in _REACHES:
            kept = without(bench, nodes, [index for index in nodes if index not in near])
            if node in kept and kept != tried:
                yield bench.closed(tried := kept)


def shrunk(bench: Bench, failing: Trial, node: int, fails: Callable[[Trial], bool]) -> Trial:
    """A run that still `fails`, without the nodes that `node` does not need for that."""
    groups = [[index for index in bench.baseline.graph.live(failing.piece.nodes) if index != node]]
    for _ in progress.track(range(_MOST_SHRINKING_RUNS), "Shrinking"):
        if not (groups := [group for group in groups if set(group) & set(failing.piece.nodes)]):
            break
        group = groups.pop(0)
        piece = bench.closed(without(bench, failing.piece.nodes, group))
        if node in piece.nodes and fails(trial := bench.run(piece)):
            failing = trial
        elif half := len(group) // 2:
            groups += [group[:half], group[half:]]
    return failing
