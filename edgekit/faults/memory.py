"""Faults that leave part of a buffer unwritten."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from numpy.typing import NDArray


def stale_lines(
    tensor: NDArray[Any],
    lines: Iterable[int],
    line_bytes: int = 64,
    earlier: NDArray[Any] | None = None,
) -> NDArray[Any]:
    """The numbered cache lines still hold the `earlier` tensor's bytes, or zeros."""
    damaged = np.array(tensor, order="C")
    old = np.zeros_like(damaged) if earlier is None else np.array(earlier, damaged.dtype, order="C")
    for line in lines:
        span = slice(line * line_bytes, (line + 1) * line_bytes)
        damaged.reshape(-1).view(np.uint8)[span] = old.reshape(-1).view(np.uint8)[span]
    return damaged
