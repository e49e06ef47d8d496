"""Stand-ins for an int8 device, whose error is often a fifth of a classifier's output."""

import onnx
from onnx import helper, numpy_helper

from edgekit.diagnose.graph import filter_axis
from edgekit.faults.weights import rounded_to_8_bits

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
        axis = filter_axis(node)
        tensor = None if axis is None else stored.get(node.input[1])
        if tensor is not None and tensor.data_type == tensor.FLOAT and all(tensor.dims or [0]):
            rounded = rounded_to_8_bits(
                numpy_helper.to_array(tensor),
                axis if scheme.endswith("channel") else None,
                symmetric=scheme.startswith("int8"),
            )
            tensor.CopyFrom(numpy_helper.from_array(rounded, tensor.name))
    return copy


def with_rounded_activations(model: onnx.ModelProto) -> onnx.ModelProto:
    """What enters or leaves a weighted layer is rounded to 8 bits of its own range."""
    copy, nodes = onnx.ModelProto(), []
    copy.CopyFrom(model)
    for number, node in enumerate(copy.graph.node):
        nodes.append(node)
        if filter_axis(node) is not None:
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
