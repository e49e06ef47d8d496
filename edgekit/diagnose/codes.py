"""Signs that a device's output is, or once was, integer codes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.evidence.raw import holds_floats


def is_whole(values: NDArray[Any]) -> bool:
    return values.dtype.kind != "f" or bool(np.all(values == np.rint(values)))


def grid_step(values: NDArray[Any], tolerance: float = 0) -> float:
    """The step of the 8-bit grid that the values lie on, or 0."""
    from edgekit.diagnose.explain.regression import find_grid

    levels = np.unique(values[np.isfinite(values)]).astype(float)
    step = find_grid(levels, tolerance) if len(levels) <= 256 else 0
    return step if step and np.ptp(levels) < 256 * step else 0.0


def raw_type(raw: NDArray[np.uint8], width: int, like: np.dtype[Any]) -> str:
    """The type of bytes that hold a value in every `width`, where the reference's is `like`."""
    head = raw.ravel()[: 2**20]
    if width == like.itemsize and like.kind != "f":
        return str(like.name)
    if width > 1:
        with np.errstate(all="ignore"):
            is_float = like.kind == "f" and (width > 2 or holds_floats(head, width))
        return f"{'float' if is_float else 'int'}{8 * width}"
    # Read with the wrong sign, codes jump between the two ends of their range.
    return "int8" if head.view(np.int8).std() < head.std() else "uint8"
