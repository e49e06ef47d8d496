"""Stale data too like the right data to stand out from noise is still a copy, to the bit."""

from collections.abc import Iterator

import numpy as np

from edgekit.diagnose.audit.damage import Lines, Mend, line_widths
from edgekit.diagnose.audit.run import Indices, Run

_AGES = (1, 2, 3, 4)
_SHORTEST = 8
_ODDS = 1e3
"""Against finding such spans by chance anywhere in the run."""


def copies(
    run: Run, frames: Indices, sources: Indices, noise: float, itemsize: int
) -> tuple[dict[int, Mend], Lines]:
    """Tears and stale lines among `frames`, and the size of line that fits the latter."""
    mends, inner = {}, [np.zeros((0, 2), int)]
    for frame, age in sorted(set(_candidates(run, frames[frames >= max(_AGES)]))):
        if frame in mends:
            continue
        spans = np.concatenate([_spans(run, frame, age, sources, noise, w) for w in run.windows])
        if 0 < np.diff(spans).sum() < run.size:
            start, stop = int(spans.min()), int(spans.max())
            is_one = np.diff(spans).sum() == stop - start > min(64, run.size / 4)
            if is_one and (start == 0 or stop == run.size):
                mends[frame] = Mend("torn-frame", np.zeros(2), cut=(start or stop, None))
            else:
                mends[frame] = Mend("stale-lines", np.zeros(2), ages={age})
                inner.append(spans)
    starts, stops = np.concatenate(inner).T
    widths = sorted(line_widths(itemsize))
    fitting = (n for n in widths if np.sum(-(-starts // n) < stops // n) > 0.9 * len(starts))
    return mends, Lines(max(fitting, default=widths[0]))


def _candidates(run: Run, frames: Indices) -> Iterator[tuple[int, int]]:
    for block, window in run.blocks(len(frames), "Looking for copies"):
        ours = run.observed[frames[block], window]
        for age in _AGES:
            is_equal = ours == run.observed[frames[block] - age, window]
            has_copy = (np.packbits(is_equal, axis=1) == 255).any(1)
            yield from ((frame, age) for frame in frames[block][has_copy].tolist())


def _spans(
    run: Run, frame: int, age: int, sources: Indices, noise: float, window: slice
) -> Indices:
    """The (start, stop) of each stretch that equals an earlier output beyond chance."""
    seen = run.seen(frame, window)
    is_equal = run.observed[frame, window] == run.observed[frame - age, window]
    # Values stay the same rightly where the scene does, and at the ends of their range.
    wanted, earlier = run.wanted(sources[[frame, frame - age]], window)
    tells = (np.abs(wanted - earlier) > noise / 8) & (seen > seen.min()) & (seen < seen.max())
    tells[1:] &= seen[1:] != seen[:-1]  # A flat stretch is one coincidence, not many.
    tells |= np.abs(seen - wanted) > 2 * np.abs(seen - earlier) + noise
    spans = np.flatnonzero(np.diff(is_equal, prepend=False, append=False)).reshape(-1, 2)
    counts = np.diff(np.append(0, tells.cumsum())[spans], axis=1).ravel()
    # Neighbours are not independent, so take the chance that a match follows a match.
    usual = counts[counts < _SHORTEST - 2]
    chance = max(0.1, ((usual - 1).clip(0).sum() + 1) / (usual.sum() + 10))
    odds = counts * -np.log(chance) - np.log(run.size)
    is_copy = (odds > 3) & (odds[odds > 3].sum() > np.log(_ODDS * len(run.observed)))
    return np.asarray(spans[is_copy] + window.start)
