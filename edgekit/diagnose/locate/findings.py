"""Put a located fault into words."""

import math
from typing import Any

from edgekit.diagnose.graph import Graph
from edgekit.diagnose.locate.faults import Fault
from edgekit.diagnose.locate.gap import Array, gap, holds_indices, is_halved, peak
from edgekit.diagnose.locate.ties import only_ties
from edgekit.report import Finding

_LEAST_EXPLAINED = 8
_ONLY_STORAGE = ("byte-order", "dtype", "quantisation")
_HAPPENED = {
    "crash": "crashes {who} with {signal}",
    "hang": "hangs {who}",
    "unsupported-op": "is not supported by {who}",
    "null-output": "leaves {who} without an output",
}
_CAUSES = {
    "ties": "It only chooses differently among equal values",
    "fp16-underflow": "Its values are too small for fp16",
}
_FIXES = {
    "crash": "Rewrite this node with other operators or attributes, or try another version.",
    "hang": "Rewrite this node, or raise the timeout if it is only slow.",
    "unsupported-op": "Replace this node, or end the model before it and do the rest in your code.",
    "null-output": "Give the model fixed shapes and fold its constants, or replace this node.",
    "wrong-node": "Rewrite this node with other operators or attributes, or try another version.",
    "ties": "If that choice matters, add a tiny ramp to the values, so that no two are equal.",
    "fp16-overflow": "Keep this node in float32, or scale its input down.",
    "fp16-underflow": "Keep this node in float32, or scale its input up.",
}
_NCNN_TOO_OLD = "This ncnn cannot read a setting that pnnx writes. Use the two of the same date."
_FUSED_FIX = "Keep them apart: make a tensor between them an output, or write them another way."
_ADVICE = {
    ("null-output", "MNN"): " Subgraphs and content-dependent shapes need the Module API.",
    ("wrong-node", "the board"): " To confirm, keep it in higher precision or on the CPU.",
}


def finding(graph: Graph, fault: Fault, target: str, precision: str) -> Finding:
    evidence = graph.describe(fault.node)
    if len(fault.nodes) > 1:
        evidence["nodes"] = [graph.describe(index)["node"] for index in fault.nodes]
    if failure := fault.failure:
        who = f"the converter of {target}" if failure.stage == "convert" else target
        kind = failure.kind
        happened = _HAPPENED[kind].format(who=who, signal=failure.signal)
        more = {"stage": failure.stage, "signal": failure.signal, "message": failure.message}
        evidence |= {key: value for key, value in more.items() if value}
    else:
        kind = "wrong-node"
        how, more = difference(*fault.pair(), _plain_cause(graph, fault, precision))
        happened = f"is wrong on {target}: {how}"
        evidence |= more
    evidence |= fault.evidence
    summary = f"{_subject(graph, fault)} {happened}".rstrip(".") + "."
    return Finding(kind, fault.certainty, summary, evidence, _fix(kind, evidence, target))


def _subject(graph: Graph, fault: Fault) -> str:
    subject, others = f"The {graph.label(fault.node)}", len(fault.nodes) - 1
    if others and "only_when_fused" in fault.evidence:
        return f"{subject}, once the converter has fused it with {others} more,"
    if others:
        return f"{subject} (with {others} more that cannot be told apart from it)"
    is_folded = fault.tensor in graph.static and graph.reads[fault.node]
    return f"{subject}, which makes a constant," if is_folded else subject


def _fix(kind: str, evidence: dict[str, Any], target: str) -> str:
    if "ParamDict" in evidence.get("message", ""):
        return _NCNN_TOO_OLD
    if "only_when_fused" in evidence and "nodes" in evidence:
        return _FUSED_FIX
    advice = (text for key, text in _ADVICE.items() if key[0] == kind and key[1] in target)
    by_cause = (_FIXES[cause] for cause in evidence.get("how", ()) if cause in _FIXES)
    return next(by_cause, _FIXES[kind] + "".join(advice))


def _plain_cause(graph: Graph, fault: Fault, precision: str) -> str:
    """One of `_CAUSES`, if it accounts for the wrong values."""
    expected, observed = fault.pair()
    if fault.piece and only_ties(graph.nodes[fault.node], fault.piece, expected, observed):
        return "ties"
    is_lost = precision == "low-precision" and peak(expected) < 1 and is_halved(expected, observed)
    return "fp16-underflow" if is_lost else ""


def difference(expected: Array, observed: Array, cause: str = "") -> tuple[str, dict[str, Any]]:
    """How two tensors differ, in words and as evidence. Without a `cause`, one is searched for."""
    if expected.shape != observed.shape:
        shapes = {"expected_shape": expected.shape, "observed_shape": observed.shape}
        return f"its output has shape {observed.shape}, not {expected.shape}", shapes
    apart = gap(expected, observed)
    evidence: dict[str, Any] = {"local_error": apart.relative, "largest_difference": apart.peak}
    finite = math.isfinite(apart.peak)
    how = f"off by {100 * apart.relative:.3g}%" if finite else "NaN or infinity differs"
    if holds_indices(expected):
        how = f"{int((expected != observed).sum()):,} of its {expected.size:,} values differ"
    if cause:
        return f"{how}. {_CAUSES[cause]}", evidence | {"how": [cause]}
    if expected.dtype.kind in "iu" and apart.signal_peak >= 2**31:
        return f"{how}. Its integers need more than 32 bits", evidence
    if causes := _causes(expected, observed):
        evidence["how"] = [each.kind for each in causes]
    return ". ".join([how, *(each.summary.rstrip(".") for each in causes)]), evidence


def _causes(expected: Array, observed: Array) -> list[Finding]:
    from edgekit.diagnose.explain import simple_causes

    if expected.dtype.kind != "f" or expected.size < _LEAST_EXPLAINED:
        return []
    causes = (each for each in simple_causes(expected, observed) if each.kind not in _ONLY_STORAGE)
    # An overflow shows in its own values, whatever noise the others have.
    return [each for each in causes if each.certainty == "proven" or each.kind == "fp16-overflow"]
