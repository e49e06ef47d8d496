"""Faults in time. Each takes a run with the frame axis first and returns a damaged copy."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def lag(frames: NDArray[Any], depth: int = 1) -> NDArray[Any]:
    """Call n returns frame n - depth. Until the queue has filled it returns the first frame."""
    return frames[np.maximum(np.arange(len(frames)) - depth, 0)]


def freeze(frames: NDArray[Any], start: int = 0, stop: int | None = None) -> NDArray[Any]:
    """The output of frame `start` is returned again for every frame before `stop`."""
    damaged = frames.copy()
    damaged[start:stop] = frames[start]
    return damaged
