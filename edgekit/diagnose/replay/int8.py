"""Stand-ins for an int8 device, whose error is often a fifth of a classifier's output."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.faults.application import Array

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")


def _symmetric(weights: Array, axes: tuple[int, ...] | None) -> Array:
    step = np.abs(weights).max(axes, keepdims=True) / 127 + np.float32(1e-30)
    return np.asarray(np.rint(weights / step) * step)


def _asymmetric(weights: Array, _: tuple[int, ...]) -> Array:
    step = np.ptp(np.append(weights, np.float32(0))) / 255 + np.float32(1e-30)
    return np.asarray(np.rint(weights / step) * step)


SCHEMES: dict[str, Callable[[Array, tuple[int, ...]], Array]] = {
    "int8 weights per channel": _symmetric,
    "int8 weights per tensor": lambda weights, _: _symmetric(weights, None),
    "uint8 weights per tensor": _asymmetric,
}
"""Converters round weights in a few standard ways, so that part of the error can be copied."""


def with_rounded_weights(model: onnx.ModelProto, scheme: str) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    stored = {tensor.name: tensor for tensor in copy.graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in copy.graph.node if n.op_type == "Constant"}
    for node in copy.graph.node:
        tensor = stored.get(node.input[1]) if node.op_type in _WEIGHTED else None
        if tensor is not None and tensor.data_type == tensor.FLOAT and all(tensor.dims or [0]):
            weights = numpy_helper.to_array(tensor)
            is_flipped = any(a.name == "transB" and a.i for a in node.attribute)
            outputs = {"Conv": 0, "ConvTranspose": 1}.get(node.op_type, 0 if is_flipped else -1)
            axes = tuple(axis for axis in range(weights.ndim) if axis != outputs % weights.ndim)
            tensor.CopyFrom(numpy_helper.from_array(SCHEMES[scheme](weights, axes), tensor.name))
    return copy


def round_activations(model: onnx.ModelProto) -> onnx.ModelProto:
    """In place: what enters or leaves a weighted layer is rounded to 8 bits of its own range."""
    nodes: list[onnx.NodeProto] = []
    for number, node in enumerate(model.graph.node):
        if node.op_type in _WEIGHTED:
            inside = [f"edgekit.int8.{number}.{end}" for end in ("in", "out")]
            nodes += [
                *_rounding(node.input[0], inside[0]),
                node,
                *_rounding(inside[1], node.output[0]),
            ]
            node.input[0], node.output[0] = inside
        else:
            nodes.append(node)
    del model.graph.node[:]
    model.graph.node.extend(nodes)
    return model


def _rounding(source: str, result: str) -> list[onnx.NodeProto]:
    parts = [f"{result}.edgekit.{part}" for part in ("codes", "scale", "zero")]
    return [
        helper.make_node("DynamicQuantizeLinear", [source], parts),
        helper.make_node("DequantizeLinear", parts, [result]),
    ]
