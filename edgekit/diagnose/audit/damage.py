"""Mend one frame from pieces of others: across a tear, or cache line by cache line."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.diagnose.audit.run import CELL, Floats, Indices, Run, cell_sums, errors

_LINE_COST = 12.0
"""The log-likelihood that a run of stale lines must earn."""
LINE_BYTES = (64, 32, 128, 16, 256)
_HISTORY = 256
_WINDOW = 2**14


@dataclass(frozen=True)
class Noise:
    """Squared errors of a healthy frame."""

    variance: float
    limits: Floats
    """The most in a whole frame, and in one cell."""
    is_guess: bool = False

    def allows(self, mend: "Mend", slack: float = 1) -> bool:
        return bool((errors(mend.left) <= 1.5 * slack * self.limits).all())


@dataclass(frozen=True)
class Lines:
    """Lines of `width` values. The buffer starts `phase` values into its first line."""

    width: int
    phase: int = 0


@dataclass(frozen=True)
class Mend:
    kind: str
    left: Floats
    """The difference that it does not account for."""
    cost: float
    detail: dict[str, Any]


def mend_tear(run: Run, seen: Floats, source: int, noise: Noise) -> Mend:
    """The best cut, in the flat buffer or along one axis, with another frame on one side."""
    left = seen - run.wanted(source)
    own = np.square(left).reshape(run.shape)
    axes = [axis for axis, length in enumerate(run.shape) if length > 1][1:]
    cuts = []
    for age in (1, 2, 3, -1, None):
        if age is None or 0 <= source - age < len(run.rows):
            gain = own - np.square(_against(run, seen, source, age)).reshape(run.shape)
            for axis in (None, *axes):
                along = gain.ravel() if axis is None else gain.sum(_others(run, axis), dtype=float)
                before = np.append(0, along.cumsum(dtype=float))
                for is_tail, gains in ((True, before[-1] - before), (False, before)):
                    cuts.append((gains.max(), age, axis, int(gains.argmax()), is_tail))
    _, age, axis, cut, is_tail = max(cuts, key=lambda cut: cut[0])
    view = left if axis is None else np.moveaxis(left.reshape(run.shape), axis, 0)
    other = _against(run, seen, source, age)
    other = other if axis is None else np.moveaxis(other.reshape(run.shape), axis, 0)
    part = slice(cut, None) if is_tail else slice(cut)
    view[part] = other[part]
    share = len(view[part]) / len(view)
    kind = "torn-frame" if age is not None else "truncated" if share < 1 else "blank"
    # A short piece at one end is more often a cache line than a tear.
    price = _LINE_COST * (0.5 if share >= 0.25 else 2.5)
    cost = float(np.square(left).sum(dtype=float)) / (2 * noise.variance) + price
    return Mend(kind, left, cost, {"age": age, "axis": axis, "at": cut})


def _others(run: Run, axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(len(run.shape)) if other != axis)


def _against(run: Run, seen: Floats, source: int, age: int | None) -> Floats:
    """The difference from an older frame, or for None from the value that ends the buffer."""
    return np.asarray(seen - (seen[-1] if age is None else run.wanted(source - age)))


def mend_lines(
    run: Run, seen: Floats, source: int, noise: Noise, lines: Lines, start: int = 0
) -> Mend:
    """Replace each wrong line by an older frame's or by one value. `seen` begins at `start`."""
    wanted = run.wanted([source], np.arange(start, start + len(seen))[None])[0, 0]
    left = seen - wanted
    squares = np.square(left)
    sums = cell_sums(np.append(np.zeros(lines.phase, "f4"), squares), lines.width)
    wrong = np.flatnonzero(sums > lines.width * noise.variance + noise.limits[1] / 2)
    columns = wrong[:, None] * lines.width - lines.phase + np.arange(lines.width)
    inside = (columns >= 0) & (columns < len(seen))
    columns = columns.clip(0, len(seen) - 1)
    depth = int(np.clip(2**18 // max(1, columns.size), 3, _HISTORY))
    donors = np.unique([0, *range(max(0, source - depth), source)])[::-1]
    values = seen[columns]
    fills = np.sort(values, axis=1)[:, lines.width // 2, None]
    older = run.wanted(donors, columns + start)
    options = (values - np.concatenate([[np.broadcast_to(fills, values.shape)], older])) * inside
    misfits = np.einsum("ijk,ijk->ij", options, options)
    # Among donors that noise cannot tell apart, take the fill or else the youngest.
    choice = (misfits <= misfits.min(0) + 8 * noise.variance).argmax(0)
    rest = options[choice, np.arange(len(wrong))]
    misfit = np.square(rest).sum(1)
    known = (misfit < sums[wrong] / 2) & (misfit < noise.limits[1] * max(1, lines.width / CELL))
    # A line held at the end of the range by saturation is constant too.
    beyond = (wanted[columns] < run.ends[0]) | (wanted[columns] > run.ends[1])
    known &= (choice > 0) | ~beyond.all(1)
    foreign = ~known & ((squares[columns] > 9 * noise.variance).mean(1) >= 0.75)
    foreign &= foreign.sum() * lines.width <= len(seen) / 4 and lines.width >= 8 and not lines.phase
    foreign &= not noise.is_guess
    rest[foreign] = 0
    stale = known | foreign
    left[columns[stale][inside[stale]]] = rest[stale][inside[stale]]
    # Lines go stale in runs, so a longer run costs little more.
    runs = np.count_nonzero(np.diff(wrong[stale], prepend=-2) > 1)
    price = _LINE_COST * runs + 4 * np.log2(max(1, stale.sum())) + 3 * lines.width * foreign.sum()
    cost = float(np.square(left).sum(dtype=float)) / (2 * noise.variance) + price
    filled = known & (choice == 0)
    detail = {
        "run_length": stale.sum() / max(1, runs),
        "ages": source - donors[choice[known & ~filled] - 1],
        "fills": columns[filled, lines.width // 2],
        "foreign": int(foreign.sum()),
    }
    return Mend("stale-lines", left, cost, detail)


def line_sizes(
    run: Run, frames: Indices, sources: Indices, noise: Noise, itemsize: int
) -> list[Lines]:
    """The geometries that mend these frames best, the usual one first."""
    widths = [size // itemsize for size in LINE_BYTES if size >= 4 * itemsize]
    widths += [width for width in (64, 128) if width not in widths]  # int8, since converted
    widths = [width for width in widths if width < run.size] or widths[:1]
    step = max(4, 16 // itemsize)  # malloc aligns to 16 bytes
    options = [Lines(width) for width in widths]
    options += [Lines(width, phase) for width in widths[:3] for phase in range(step, width, step)]
    costs = np.array([_LINE_COST * bool(lines.phase) for lines in options])
    for frame, source in zip(frames, sources, strict=True):
        seen = run.seen(frame)
        start = int(np.abs(seen - run.wanted(source)).argmax()) // _WINDOW * _WINDOW
        window = seen[start : start + _WINDOW]
        mends = [mend_lines(run, window, source, noise, lines, start) for lines in options]
        extra = np.array([mend.cost for mend in mends])
        # One frame that rules a size out outvotes many that allow it, unless it is no such frame.
        is_lines = noise.allows(mends[extra.argmin()])
        is_tear = run.size <= _WINDOW and noise.allows(mend_tear(run, seen, source, noise))
        weight = 1 if (is_lines or noise.is_guess) and not is_tear else 0.02
        costs += weight * np.minimum(extra - extra.min(), 15 * _LINE_COST)
    return [lines for lines, cost in zip(options, costs, strict=True) if cost < costs.min() + 3]
