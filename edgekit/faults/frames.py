"""Faults in time. Each takes a run with the frame axis first and returns a damaged copy."""

from collections.abc import Iterable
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


def drop(frames: NDArray[Any], lost: Iterable[int]) -> NDArray[Any]:
    """The `lost` frames give no output, so the run is shorter."""
    return np.delete(frames, list(lost), axis=0)


def tear(frames: NDArray[Any], frame: int, written: int) -> NDArray[Any]:
    """`frame` is read when only its first `written` values have replaced the frame before."""
    damaged = frames.copy()
    damaged.reshape(len(frames), -1)[frame, written:] = frames[frame - 1].reshape(-1)[written:]
    return damaged
