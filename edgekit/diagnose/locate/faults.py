"""A located fault: which node takes the blame, and the finding that says so."""

import math
from collections.abc import Container
from dataclasses import dataclass, field
from typing import Any

from edgekit.diagnose.graph import WEIGHTED, Graph, Piece
from edgekit.diagnose.locate.gap import Array, gap, holds_indices
from edgekit.diagnose.locate.layers import Layer, Walk
from edgekit.diagnose.locate.ties import only_ties
from edgekit.report import Certainty, Finding
from edgekit.runtimes.targets import Failure

_UNLIKELY = frozenset(
    "BatchNormalization Cast Clip DequantizeLinear Dropout Flatten Identity QuantizeLinear Relu "  # noqa: SIM905
    "Reshape Squeeze Unsqueeze".split()
)
_LEAST_EXPLAINED = 8
_ONLY_STORAGE = ("byte-order", "dtype", "quantisation")
_HAPPENED = {
    "crash": "crashes {who} with {signal}",
    "hang": "hangs {who}",
    "unsupported-op": "is not supported by {who}",
    "null-output": "leaves {who} without an output",
}
_FIXES = {
    "crash": "Rewrite this node with other operators or attributes, or try another version.",
    "hang": "Rewrite this node, or raise the timeout if it is only slow.",
    "unsupported-op": "Replace this node, or end the model before it and do the rest in your code.",
    "null-output": "Give the model fixed shapes and fold its constants, or replace this node.",
    "wrong-node": "Rewrite this node with other operators or attributes, or try another version.",
}
_NCNN_TOO_OLD = "This ncnn cannot read a setting that pnnx writes. Use the two of the same date."
_TIES = "It only chooses differently among equal values"
_TIES_FIX = "If that choice matters, add a tiny ramp to the values, so that no two are equal."
_FUSED_FIX = "Keep them apart: make a tensor between them an output, or write them another way."
_ADVICE = {
    ("null-output", "MNN"): " Subgraphs and content-dependent shapes need the Module API.",
    ("wrong-node", "the board"): " To confirm, keep it in higher precision or on the CPU.",
}


@dataclass(eq=False)
class Fault:
    node: int
    nodes: list[int]
    """Every node that may share the blame."""
    piece: Piece | None = None
    """The smallest model that shows it."""
    certainty: Certainty = "likely"
    failure: Failure | None = None
    tensor: str = ""
    expected: Array | None = None
    observed: Array | None = None
    evidence: dict[str, Any] = field(default_factory=dict)

    def pair(self) -> tuple[Array, Array]:
        """The tensor that shows a wrong value: as it should be, and as it was."""
        assert self.expected is not None and self.observed is not None
        return self.expected, self.observed


def suspects(graph: Graph, nodes: list[int], cleared: Container[int] = ()) -> list[int]:
    """Nodes that were judged as one, those that do the most work first."""

    def suspicion(index: int) -> tuple[bool, bool, bool, int]:
        op_type = graph.nodes[index].op_type
        is_heavy = op_type.removeprefix("QLinear").removesuffix("Integer") in WEIGHTED
        return index not in cleared, is_heavy, op_type not in _UNLIKELY, index

    return sorted(graph.live(nodes) or nodes, key=suspicion, reverse=True)


def value_faults(walk: Walk, wrong: list[Layer]) -> list[Fault]:
    """One fault for each wrong layer that no earlier one accounts for."""
    names = {layer.tensor for layer in wrong}
    cleared = {
        n for layer in walk.layers.values() if layer.tensor not in names for n in layer.nodes
    }
    faults: list[Fault] = []
    blamed: set[int] = set()
    for layer in wrong:
        if blamed.intersection(layer.nodes) or is_misled(walk, layer, names):
            continue
        blamed.update(set(layer.nodes) - cleared or layer.nodes)
        fault = Fault(
            suspects(walk.graph, layer.nodes, cleared)[0], layer.nodes, tensor=layer.tensor
        )
        fault.expected, fault.observed = walk.pair(layer.tensor)
        faults.append(fault)
    return faults


def is_misled(walk: Walk, layer: Layer, wrong: set[str]) -> bool:
    """Whether a layer is right after all, and never saw the wrong input that the target showed."""
    after_wrong = wrong.intersection(walk.graph.sources(layer.nodes))
    is_right = layer.accumulated is not None and layer.accumulated < layer.local.relative / 4
    return bool(after_wrong) and is_right


def finding(graph: Graph, fault: Fault, target: str) -> Finding:
    evidence = graph.describe(fault.node)
    subject = f"The {graph.label(fault.node)}"
    if len(fault.nodes) > 1:
        evidence["nodes"] = [graph.describe(index)["node"] for index in fault.nodes]
    is_fused = "only_when_fused" in fault.evidence and len(fault.nodes) > 1
    fix = _FUSED_FIX if is_fused else ""
    if failure := fault.failure:
        who = f"the converter of {target}" if failure.stage == "convert" else target
        kind, happened = (
            failure.kind,
            _HAPPENED[failure.kind].format(who=who, signal=failure.signal),
        )
        more = {"stage": failure.stage, "signal": failure.signal, "message": failure.message}
        evidence |= {key: value for key, value in more.items() if value}
        fix = _NCNN_TOO_OLD if "ParamDict" in failure.message else ""
    else:
        kind, (how, more) = "wrong-node", difference(*fault.pair())
        happened = f"is wrong on {target}: {how}"
        evidence |= more
        if fault.piece and only_ties(graph.nodes[fault.node], fault.piece, *fault.pair()):
            happened, evidence["how"], fix = f"{happened}. {_TIES}", ["ties"], _TIES_FIX
        if fault.tensor in graph.static:
            subject += ", which makes a constant,"
    if is_fused:
        subject += f", once the converter has fused it with {len(fault.nodes) - 1} more,"
    elif len(fault.nodes) > 1:
        subject += f" (with {len(fault.nodes) - 1} more that cannot be told apart from it)"
    summary = f"{subject} {happened}".rstrip(".") + "."
    advice = (text for key, text in _ADVICE.items() if key[0] == kind and key[1] in target)
    fix = fix or _FIXES[kind] + "".join(advice)
    return Finding(kind, fault.certainty, summary, evidence | fault.evidence, fix)


def difference(expected: Array, observed: Array) -> tuple[str, dict[str, Any]]:
    """How two tensors differ, in words and as evidence."""
    if expected.shape != observed.shape:
        shapes = {"expected_shape": expected.shape, "observed_shape": observed.shape}
        return f"its output has shape {observed.shape}, not {expected.shape}", shapes
    apart = gap(expected, observed)
    evidence: dict[str, Any] = {"local_error": apart.relative, "largest_difference": apart.peak}
    finite = math.isfinite(apart.peak)
    how = f"off by {100 * apart.relative:.3g}%" if finite else "NaN or infinity differs"
    if holds_indices(expected):
        how = f"{int((expected != observed).sum()):,} of its {expected.size:,} values differ"
    if expected.dtype.kind in "iu" and apart.signal_peak >= 2**31:
        return f"{how}. Its integers need more than 32 bits", evidence
    if causes := _causes(expected, observed):
        evidence["how"] = [cause.kind for cause in causes]
    return ". ".join([how, *(cause.summary.rstrip(".") for cause in causes)]), evidence


def _causes(expected: Array, observed: Array) -> list[Finding]:
    from edgekit.diagnose.explain import simple_causes

    if expected.dtype.kind != "f" or expected.size < _LEAST_EXPLAINED:
        return []
    proven = (cause for cause in simple_causes(expected, observed) if cause.certainty == "proven")
    return [cause for cause in proven if cause.kind not in _ONLY_STORAGE]
