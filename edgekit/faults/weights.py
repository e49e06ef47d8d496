"""What an int8 converter does to a layer's weights."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def rounded_to_8_bits(
    tensor: NDArray[Any], axis: int | None, *, symmetric: bool = True
) -> NDArray[Any]:
    """With a scale for each slice of `axis`, or for None one scale in all."""
    others = None if axis is None else tuple(np.delete(range(tensor.ndim), axis))
    low, high = (end(tensor, others, keepdims=True, initial=0) for end in (np.min, np.max))
    step = np.maximum(high, -low) / 127 if symmetric else (high - low) / 255
    step = np.where(step > 0, step, 1).astype(tensor.dtype)
    return np.asarray(np.rint(tensor / step) * step)
