"""Nodes whose output jumps, so that the rounding before them can look like a fault."""

from functools import partial

import numpy as np
from onnx import helper

from edgekit.diagnose.graph import Graph
from edgekit.diagnose.locate.gap import Array, gap
from edgekit.diagnose.locate.layers import Layer, Walk

_STEPPED = frozenset(
    "ArgMax ArgMin Ceil DynamicQuantizeLinear Floor Greater GreaterOrEqual Less "  # noqa: SIM905
    "LessOrEqual QuantizeLinear Round Sign TopK".split()
)


def is_tipped(walk: Walk, layer: Layer, error: float) -> bool:
    """Whether so small a relative `error` in an unseen tensor, before a step, does as much.

    A value on the edge of a threshold or of a quantiser's step may fall on either side.
    """
    graph = walk.graph
    unseen = set(graph.made(graph.live(layer.nodes)))
    steps = [n for n in layer.nodes if _is_stepped(graph, n) and unseen & set(graph.reads[n])]

    def shaken(sign: int, index: int, name: str, tensor: Array) -> Array:
        if index not in steps or name not in unseen:
            return tensor
        reach = error * (abs(tensor) + gap(tensor, tensor).signal_rms) * (tensor != 0)
        push = sign * np.random.default_rng(0).uniform(-1, 1, tensor.shape)
        return np.asarray(tensor + reach * push, tensor.dtype)

    # Of a push and its opposite, one takes a value on the edge over it.
    moves = (walk.moved(layer, partial(shaken, sign)) for sign in (1, -1) if steps)
    return any(layer.local.rms <= 2 * by.rms and layer.local.peak <= 3 * by.peak for by in moves)


def _is_stepped(graph: Graph, index: int) -> bool:
    node = graph.nodes[index]
    if node.op_type != "Cast":
        return node.op_type in _STEPPED
    to = helper.get_node_attr_value(node, "to")
    return helper.tensor_dtype_to_np_dtype(to).kind in "iu"
