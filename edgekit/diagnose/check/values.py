"""Trouble that shows in a model's values: fp16 and int32 overflow, mixed ranges, bad indices."""

import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto

from edgekit.diagnose.check.probe import FLOATS, Probe, through_fp16
from edgekit.diagnose.graph import Graph
from edgekit.faults.values import FP16_MAX
from edgekit.report import Certainty, Finding

_INT8_STEPS = 255
_INDEXING = ("Gather", "Scatter")
_REARRANGING = re.compile(
    r"Concat|Reshape|Transpose|Identity|Squeeze|Unsqueeze|Flatten|Cast|(Deq|Q)uantizeLinear"
)
_SCORING = ("Sigmoid", "Softmax")


def about(
    node: onnx.NodeProto, kind: str, certainty: Certainty, trouble: str, fix: str, **evidence: Any
) -> Finding:
    """A finding whose sentence starts with the node and goes on with its `trouble`."""
    name, tensor = node.name or node.output[0], node.output[0]
    place = {"node": name, "op_type": node.op_type, "tensor": tensor}
    summary = f"The {node.op_type} node '{name}' {trouble}."
    return Finding(kind, certainty, summary, place | evidence, fix)


def _producer(probe: Probe, name: str) -> onnx.NodeProto:
    return probe.graph.nodes[probe.graph.producer[name]]


def non_finite(probe: Probe, certainty: Certainty) -> Iterator[Finding]:
    """NaN has no range, so it would pass every other check."""
    for role, tensors in (("Input", probe.inputs), ("Output", probe.outputs)):
        for name, values in tensors.items():
            if values.dtype.kind == "f" and (count := int(np.isnan(values).sum())):
                summary = (
                    f"{role} '{name}' has NaN in {count:,} of its values, even on the desktop."
                )
                fix = "Check the input's preprocessing, then each Div, Sqrt, Log and Pow."
                yield Finding("non-finite", certainty, summary, {"tensor": name, "nan": count}, fix)
                return


def bad_index(probe: Probe, real_inputs: bool) -> Iterator[Finding]:
    """onnxruntime checks indices; device runtimes mostly read wherever they point."""
    graph, node = probe.graph, probe.refused
    if node is None or not node.op_type.startswith(_INDEXING):
        return
    complaint = re.search(
        r"(?:indices element out|invalid ind|Out of range value).*", probe.refusal
    )
    if complaint and (real_inputs or graph.static.issuperset(node.input[1:2])):
        trouble = f"gets an index out of range. onnxruntime says: {complaint[0].rstrip('.')}"
        fix = "Match the tokeniser or labels to the model; a device may return junk and no error."
        yield about(node, "index-range", "proven", trouble, fix, seen_on=["onnxruntime"])


def fp16_overflow(probe: Probe, certainty: Certainty) -> Iterator[Finding]:
    over = [name for name in probe.ranges if _overflows(probe, name)]
    if not over:
        return
    narrow = through_fp16(probe, over)
    harmed = [name for name, wide in probe.outputs.items() if _differ(wide, narrow.get(name, wide))]
    node, peak = _producer(probe, over[0]), probe.peak(over[0])
    effect = f"spoils {harmed[0]}" if harmed else "leaves the outputs as they are, as a mask does"
    trouble = (
        f"reaches {peak:.4g}, beyond fp16's {FP16_MAX:,.0f}. "
        f"Held in fp16 it becomes infinite, which {effect}"
    )
    evidence = {"peak": peak, "tensors": over[:20], "seen_on": ["any runtime in fp16"]}
    fix = (
        "Keep these layers in fp32 (ncnn: use_fp16_storage and use_fp16_arithmetic off; MNN: "
        "Precision_High), or scale the values down before this node."
    )
    yield about(
        node, "fp16-overflow", certainty if harmed else "possible", trouble, fix, **evidence
    )


def _overflows(probe: Probe, name: str) -> bool:
    kind, peak = probe.types[name], probe.peak(name)
    # An infinity in float32 was meant, or is no fault of fp16's.
    by_fp16 = math.isfinite(peak) or kind == TensorProto.FLOAT16
    return kind in FLOATS and name in probe.graph.producer and peak > FP16_MAX and by_fp16


def _differ(wide: np.ndarray, narrow: np.ndarray) -> bool:
    if wide.shape != narrow.shape or (wide.dtype == np.float16 and not np.isfinite(wide).all()):
        return True
    tolerance = 0.01 * float(np.abs(wide[np.isfinite(wide)].astype(float)).max(initial=0))
    return not np.allclose(narrow, wide, rtol=0, atol=tolerance, equal_nan=True)


def int32_overflow(probe: Probe, certainty: Certainty) -> Iterator[Finding]:
    graph = probe.graph
    for name in probe.ranges:
        varying = name in graph.producer and name not in graph.static
        if varying and probe.types[name] == TensorProto.INT64 and probe.peak(name) > 2**31:
            trouble = f"reaches {probe.peak(name):.4g}, and MNN holds int64 in 32 bits"
            evidence = {"runtime": "mnn", "seen_on": ["MNN 3.6.1"]}
            fix = "Keep whole numbers under 2**31, or compute this part in the application."
            yield about(_producer(probe, name), "wrong-node", certainty, trouble, fix, **evidence)
            return


def mixed_ranges(probe: Probe, real_inputs: bool, quantised: bool) -> Iterator[Finding]:
    for output, values in probe.outputs.items():
        if values.dtype.kind != "f" or output not in probe.ranges:
            continue
        low, high = probe.ranges[output]
        step = (max(high, 0) - min(low, 0)) / _INT8_STEPS
        parts = _joined_parts(probe, output) or _score_slices(values)
        lost = {name: peak for name, peak in parts.items() if 0 < peak < 2 * step < math.inf}
        if lost:
            part, peak = next(iter(lost.items()))
            summary = (
                f"One int8 scale for output '{output}' erases its part {part}. "
                f"The output runs from {low:.4g} to {high:.4g} in steps of {step:.3g}, "
                f"and that part reaches only {peak:.3g}."
            )
            evidence = probe.graph.describe(probe.graph.producer[output]) | {"tensor": output}
            evidence |= {"scale": step, "parts": list(lost), "seen_on": ["any int8 quantiser"]}
            fix = "Make the parts separate outputs, or bring them to one range before they join."
            sure = quantised and (real_inputs or _is_score(probe.graph, part))
            yield Finding(
                "collapsed-slice", "likely" if sure else "possible", summary, evidence, fix
            )


def _joined_parts(probe: Probe, output: str) -> dict[str, float]:
    """The peak of each tensor concatenated into `output`. Scores may reach 1 on another input."""
    graph = probe.graph
    parts = [name for name in _origins(graph, output) if name in probe.ranges]
    peaks = {name: 1.0 if _is_score(graph, name) else probe.peak(name) for name in parts}
    return peaks if len(peaks) > 1 else {}


def _is_score(graph: Graph, name: str) -> bool:
    return name in graph.producer and graph.nodes[graph.producer[name]].op_type in _SCORING


def _origins(graph: Graph, output: str) -> list[str]:
    seen, origins = [output], []
    for name in seen:
        node = graph.nodes[graph.producer[name]] if name in graph.producer else None
        if node and _REARRANGING.fullmatch(node.op_type):
            sources = node.input if node.op_type == "Concat" else node.input[:1]
            seen += [source for source in dict.fromkeys(sources) if source not in seen]
        else:
            origins.append(name)
    return origins


def _score_slices(values: np.ndarray) -> dict[str, float]:
    """Slices along the shortest axis that look like scores, in an output that is not a Concat."""
    axes = [axis for axis, size in enumerate(values.shape) if 1 < size <= values.size // 8]
    if not axes:
        return {}
    axis = min(axes, key=lambda axis: values.shape[axis])
    rows = np.moveaxis(values, axis, 0).reshape(values.shape[axis], -1)
    scores = np.flatnonzero((rows.min(1) > 0) & (rows.max(1) > 0.05) & (rows.max(1) <= 1))
    return {f"{row} along axis {axis}": float(rows[row].max()) for row in scores}
