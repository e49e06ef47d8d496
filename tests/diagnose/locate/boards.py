"""Stand-ins for a board: onnxruntime runs a model, perhaps quantised and damaged, and dumps it."""

import re

import numpy as np
import onnx
from onnx import numpy_helper

from edgekit.runtimes import reference


def all_tensors(model, inputs):
    marked = onnx.ModelProto.FromString(model.SerializeToString())
    del marked.graph.output[:]
    names = [name for node in model.graph.node for name in node.output]
    marked.graph.output.extend(onnx.ValueInfoProto(name=name) for name in names)
    return reference.run(marked, inputs)


def int8_tensors(model, inputs, codes=False):
    """A QDQ model's activations under the float model's names, dequantised or as codes."""
    weights = {tensor.name for tensor in model.graph.initializer}
    pairs = [
        (node.input[0], node.output[0])
        for node in model.graph.node
        if node.op_type == "DequantizeLinear" and node.input[0] not in weights
    ]
    marked = onnx.ModelProto.FromString(model.SerializeToString())
    del marked.graph.output[:]
    marked.graph.output.extend(onnx.ValueInfoProto(name=pair[not codes]) for pair in pairs)
    values = reference.run(marked, inputs).values()
    names = (pair[0].removesuffix("_QuantizeLinear_Output") for pair in pairs)
    return dict(zip(names, values, strict=True))


def saved(tensors, folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, tensor in tensors.items():
        np.save(folder / (re.sub(r"[/:.]", "_", name) + ".npy"), tensor)
    return folder


def _most_filters(codes):
    return codes * (np.arange(len(codes)) % 16 > 0)[:, None, None, None]


def _first_channels(codes):
    return codes * (np.arange(codes.shape[1]) < codes.shape[1] * 7 // 8)[:, None, None]


# Which input of a Conv's weights (1) or bias (2) is changed, which part of it, and how.
DAMAGE = {
    "scale 10% high": (1, 1, lambda scale: scale * 1.1),
    "bias lost": (2, 0, np.zeros_like),
    "a sixteenth of the filters lost": (1, 0, _most_filters),
    "weights cut to 4 bits": (1, 0, lambda codes: codes & ~15),
    "last input channels lost": (1, 0, _first_channels),
    "one scale for all filters": (1, 1, lambda scale: np.full_like(scale, np.median(scale))),
}


def damaged(model, node_name, damage):
    """A QDQ model with one Conv's quantised weights damaged."""
    model = onnx.ModelProto.FromString(model.SerializeToString())
    operand, part, change = DAMAGE[damage]
    node = next(node for node in model.graph.node if node.name == node_name)
    source = next(n for n in model.graph.node if n.output[0] == node.input[operand])
    stored = next(t for t in model.graph.initializer if t.name == source.input[part])
    values = numpy_helper.to_array(stored)
    stored.CopyFrom(numpy_helper.from_array(change(values).astype(values.dtype), stored.name))
    return model
