"""Get a runtime to show its inner tensors: by name if it can, or by marking them as outputs."""

from edgekit.diagnose.locate.baseline import Arrays, Baseline
from edgekit.diagnose.locate.gap import peak
from edgekit.diagnose.locate.trials import Bench, Trial

QUANTISING = ("QuantizeLinear", "DynamicQuantizeLinear")
_MOST_RUNS = 15


def inner_tensors(bench: Bench, plain: Trial) -> Arrays:
    """Those that came with the run, which are the unmodified model's own; or else marked ones."""
    baseline, outputs = bench.baseline, plain.piece.outputs
    if not plain.inner.keys() & outputs:
        return marked_tensors(bench, plain.piece.nodes, outputs)
    return {
        name: tensor
        for name, tensor in plain.inner.items()
        if name in outputs or _is_markable(baseline, name, bench.where.runtime)
    }


def marked_tensors(bench: Bench, nodes: list[int], outputs: list[str]) -> Arrays:
    """As many tensors as the runtime will show. Where marking breaks the run, fewer are marked."""
    made, runtime = bench.baseline.graph.made(nodes), bench.where.runtime
    marks = [n for n in made if n not in outputs and _is_markable(bench.baseline, n, runtime)]
    waiting, shown = [marks] if marks else [], Arrays()
    for _ in range(_MOST_RUNS):
        if not waiting:
            break
        marks = waiting.pop(0)
        trial = bench.run(bench.piece(nodes, outputs + marks))
        if not trial.failure or (trial.outputs and trial.failure.kind == "null-output"):
            shown = trial.outputs | shown
        elif len(marks) > 1 and trial.failure.kind != "hang":
            waiting += [marks[: len(marks) // 2], marks[len(marks) // 2 :]]
    return shown


def _is_markable(baseline: Baseline, name: str, runtime: str) -> bool:
    graph, tensor = baseline.graph, baseline.values.get(name)
    op_type = graph.nodes[graph.producer[name]].op_type
    after = {graph.nodes[index].op_type for index in graph.consumers[name]}
    if tensor is None or not tensor.size or not after or op_type == "Constant":
        return False
    ends = (end for index in graph.consumers[name] for end in graph.writes[index])
    if op_type == "Identity" or ("Identity" in after and set(ends) & set(graph.outputs)):
        return False  # Marking both sides of an Identity crashes pnnx.
    if {op_type, *after}.intersection(QUANTISING):
        return False  # Left alone, a runtime computes these in integers.
    if runtime in ("mnn", "onnxruntime"):
        # Shape arithmetic can overflow too, but "to the end" may be any large number.
        is_shape = tensor.size <= 64 and tensor.dtype.kind == "i" and peak(tensor) < 2**62
        return is_shape if name in graph.static else tensor.dtype != "int8"
    if runtime == "rknn" and baseline.repeats(name, graph.reads[graph.producer[name]]):
        return False  # It drops a node that changes nothing, and its outputs have no names.
    return tensor.dtype.kind == "f" and name not in graph.static
