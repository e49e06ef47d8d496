"""Faults that move values and leave them unchanged."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from edgekit.faults.storage import channel_axis

if TYPE_CHECKING:
    from numpy.typing import NDArray


def swap_red_and_blue(tensor: NDArray[Any], axis: int | None = None) -> NDArray[Any]:
    """RGB as BGR. A fourth channel stays where it is."""
    axis = channel_axis(tensor.shape) if axis is None else axis
    return tensor.take([2, 1, 0, *range(3, tensor.shape[axis])], axis)


def flip(tensor: NDArray[Any], axis: int) -> NDArray[Any]:
    return np.flip(tensor, axis)


def shift(tensor: NDArray[Any], steps: int, axis: int | None = None) -> NDArray[Any]:
    """Moved along an axis, or along the flat buffer, with the end wrapping round."""
    return np.roll(tensor, steps, axis)
