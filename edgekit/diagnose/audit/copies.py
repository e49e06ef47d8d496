"""Stale data too like the right data to stand out from noise is still a copy, to the bit."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from edgekit.diagnose.audit.damage import LINE_BYTES, Lines
from edgekit.diagnose.audit.run import Indices, Run, cell_sums

_AGES = (1, 2, 3, 4)
_SHORTEST = 8
_ODDS = 1e4
"""Against finding one such span by chance anywhere in the run."""


def copied_spans(
    run: Run, frames: Indices, sources: Indices, noise: float
) -> dict[int, tuple[int, Indices]]:
    """For each frame that has them, the age and the (start, stop) of spans copied from before."""
    found: dict[int, tuple[int, Indices]] = {}
    for frame, age in _candidates(run, frames):
        if frame not in found and (spans := _spans(run, frame, age, sources, noise)).size:
            found[frame] = age, spans
    return found


def _candidates(run: Run, frames: Indices) -> Iterator[tuple[int, int]]:
    for block in run.blocks(frames[frames >= max(_AGES)], "Looking for copies"):
        ours = run.observed[block]
        for age in _AGES:
            differs = (ours != run.observed[block - age]).astype(np.float32)
            has_copy = (cell_sums(differs, _SHORTEST) == 0).any(1)
            yield from ((frame, age) for frame in block[has_copy].tolist())


def _spans(run: Run, frame: int, age: int, sources: Indices, noise: float) -> Indices:
    seen = run.seen(frame)
    is_equal = run.observed[frame] == run.observed[frame - age]
    # Values stay the same rightly where the scene does, and at the ends of their range.
    change = np.abs(run.wanted(sources[frame]) - run.wanted(sources[frame - age]))
    tells = (change > noise / 4) & (seen > seen.min()) & (seen < seen.max())
    tells[1:] &= seen[1:] != seen[:-1]  # A flat stretch is one coincidence, not many.
    spans = np.flatnonzero(np.diff(is_equal, prepend=False, append=False)).reshape(-1, 2)
    counts = np.diff(np.append(0, tells.cumsum())[spans], axis=1).ravel()
    rest = counts.sum() - counts.max(initial=0), tells.sum() - counts.max(initial=0)
    # Neighbours are not independent, so the chance is never taken as very small.
    chance = max(0.15, (rest[0] + 1) / (rest[1] + 2))
    is_copy = counts * -np.log(chance) > np.log(_ODDS * run.observed.size / _SHORTEST)
    return np.compress(is_copy, spans, axis=0)


def described(
    copies: dict[int, tuple[int, Indices]], size: int, itemsize: int, lines: list[Lines]
) -> tuple[dict[int, tuple[str, dict[str, Any]]], list[Lines]]:
    """The copies as tears and as stale lines, and the size of line if it was not yet known."""
    mends: dict[int, tuple[str, dict[str, Any]]] = {}
    inner = []
    for frame, (age, spans) in copies.items():
        start, stop = spans[0]
        if len(spans) == 1 and (start == 0 or stop == size) and stop - start > min(64, size / 4):
            mends[frame] = "torn-frame", {"axis": None, "at": int(start or stop)}
        else:
            fills = np.zeros(0, int)
            mends[frame] = "stale-lines", {"ages": [age], "fills": fills, "foreign": 0}
            inner.append(spans)
    if inner and not lines:
        starts, stops = np.concatenate(inner).T
        widths = sorted(
            (line // itemsize for line in LINE_BYTES if line >= 4 * itemsize), reverse=True
        )
        fitting = (n for n in widths if np.mean(-(-starts // n) < stops // n) > 0.9)
        lines = [Lines(next(fitting, widths[-1]))]
    return mends, lines
