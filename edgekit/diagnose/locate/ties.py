"""Whether a node that picks positions differs only in its choice among equal values."""

import numpy as np
import onnx

from edgekit.diagnose.graph import Piece
from edgekit.diagnose.locate.gap import Array

_DEFAULT_AXES = {"ArgMax": 0, "ArgMin": 0, "TopK": -1}


def only_ties(node: onnx.NodeProto, piece: Piece, expected: Array, observed: Array) -> bool:
    """`piece` ends with `node`, and the two tensors are the positions that it gave."""
    if node.op_type not in _DEFAULT_AXES or piece.outputs[-1] != node.output[-1]:
        return False
    scores = piece.inputs.get(node.input[0])
    if scores is None or expected.dtype.kind != "i" or observed.dtype != expected.dtype:
        return False
    axis = next((a.i for a in node.attribute if a.name == "axis"), _DEFAULT_AXES[node.op_type])
    is_inside = (observed >= 0) & (observed < scores.shape[axis])
    if observed.shape != expected.shape or not is_inside.all():
        return False
    if expected.ndim < scores.ndim:
        expected, observed = np.expand_dims(expected, axis), np.expand_dims(observed, axis)
    if not np.diff(np.sort(observed, axis), axis=axis).all():  # A position was picked twice.
        return False
    right, picked = (np.take_along_axis(scores, places, axis) for places in (expected, observed))
    return np.array_equal(right, picked)
