"""A tensor that stays in a user's file until it is needed. A child maps it from there."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.report import InputError


def stamp(path: Path) -> tuple[int, int] | None:
    """What changes when a file is rewritten; None if it has gone."""
    return (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None


@dataclass(frozen=True)
class InFile:
    path: Path
    stamp: tuple[int, int] | None
    offset: int
    shape: tuple[int, ...]
    dtype = np.dtype("<f4")

    def read(self) -> NDArray[Any]:
        if stamp(self.path) != self.stamp:
            raise InputError(f"{self.path} has changed since it was opened; run the tool again")
        count = math.prod(self.shape)
        return np.fromfile(self.path, self.dtype, count, offset=self.offset).reshape(self.shape)
