"""Stand-ins for an int8 device, whose error is often a fifth of a classifier's output."""

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgekit.faults.application import Array

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
SCHEMES = (
    "int8 weights per channel",
    "int8 weights per tensor",
    "uint8 weights per channel",
    "uint8 weights per tensor",
)
"""Converters round weights in a few standard ways, so that part of the error can be copied."""


def with_rounded_weights(model: onnx.ModelProto, scheme: str) -> onnx.ModelProto:
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    stored = {tensor.name: tensor for tensor in copy.graph.initializer}
    stored |= {n.output[0]: n.attribute[0].t for n in copy.graph.node if n.op_type == "Constant"}
    for node in copy.graph.node:
        tensor = stored.get(node.input[1]) if node.op_type in _WEIGHTED else None
        if tensor is not None and tensor.data_type == tensor.FLOAT and all(tensor.dims or [0]):
            is_flipped = any(a.name == "transB" and a.i for a in node.attribute)
            channels = {"Conv": 0, "ConvTranspose": 1}.get(node.op_type, 0 if is_flipped else -1)
            rounded = _rounded(numpy_helper.to_array(tensor), channels, scheme)
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    return copy


def _rounded(weights: Array, channels: int, scheme: str) -> Array:
    others = tuple(axis for axis in range(weights.ndim) if axis != channels % weights.ndim)
    axes = others if scheme.endswith("channel") else None
    low, high = (end(weights, axes, keepdims=True, initial=0) for end in (np.min, np.max))
    step = (high - low) / 255 if scheme.startswith("uint8") else np.maximum(high, -low) / 127
    return np.asarray(np.rint(weights / (step + np.float32(1e-30))) * step)


def with_rounded_activations(model: onnx.ModelProto) -> onnx.ModelProto:
    """What enters or leaves a weighted layer is rounded to 8 bits of its own range."""
    copy, nodes = onnx.ModelProto(), []
    copy.CopyFrom(model)
    for number, node in enumerate(copy.graph.node):
        nodes.append(node)
        if node.op_type in _WEIGHTED:
            before, after = (f"edgekit.int8.{number}.{end}" for end in ("in", "out"))
            nodes[-1:] = *_rounding(node.input[0], before), node, *_rounding(after, node.output[0])
            node.input[0], node.output[0] = before, after
    del copy.graph.node[:]
    copy.graph.node.extend(nodes)
    return copy


def _rounding(source: str, result: str) -> list[onnx.NodeProto]:
    parts = [f"{result}.edgekit.{part}" for part in ("codes", "scale", "zero")]
    return [
        helper.make_node("DynamicQuantizeLinear", [source], parts),
        helper.make_node("DequantizeLinear", parts, [result]),
    ]
