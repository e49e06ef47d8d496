"""Mend one frame from pieces of others: across a tear, or cache line by cache line."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.diagnose.audit.run import CELL, Floats, Indices, Run, cell_sums, combined, errors

_LINE_BYTES = (64, 32, 128, 16, 256)
_LINE_PRICE = 12.0
"""The log-likelihood that a run of stale lines must earn."""
_HISTORY = 256
_NEARBY = 2**13


@dataclass(frozen=True)
class Mend:
    kind: str
    left: Floats
    """The errors that it does not account for."""
    price: float = 0
    cut: tuple[int, int | None] = 0, None
    """Of a tear: where, and along which axis."""
    ages: set[int] = field(default_factory=set)
    fills: set[Any] = field(default_factory=set)
    foreign: int = 0
    """How many lines hold data from no known source."""
    run_length: float = 0


@dataclass(frozen=True)
class Noise:
    """Squared errors of a healthy frame."""

    variance: float
    limits: Floats
    """The most in a whole frame, and in one cell."""

    def allows(self, mend: Mend, slack: float = 1) -> bool:
        return bool((mend.left <= 1.5 * slack * self.limits).all())

    def cost(self, mend: Mend) -> float:
        return float(mend.left[0]) / (2 * self.variance) + mend.price


@dataclass(frozen=True)
class Lines:
    """Lines of `width` values. The buffer starts `phase` values into its first line."""

    width: int
    phase: int = 0


@dataclass(frozen=True)
class Suspect:
    """An observed frame, and the expected one that it should have been."""

    run: Run
    frame: int
    source: int
    noise: Noise

    def mend(self, lines: Lines) -> Mend:
        tear = self.as_tear()
        if tear.price < _LINE_PRICE and self.noise.allows(tear) and len(self.run.windows) > 1:
            return tear
        best = min(self.as_lines(lines), tear, key=self.noise.cost)
        # A long run of lines at one end is a tear, unless other frames show the cache at fault.
        return tear if best.run_length >= 3 and self.noise.allows(tear) else best

    def as_tear(self) -> Mend:
        """The best cut, in the flat buffer or along one axis, with another frame on one side."""
        run = self.run
        age, axis, at, is_tail = self._best_cut(run.columns)
        if len(run.columns) < run.size and axis is None:
            nearby = np.arange(max(0, at - 8 * _NEARBY), min(at + 8 * _NEARBY, run.size))
            age, axis, at, is_tail = self._best_cut(np.union1d(run.columns, nearby))

        def left(window: slice) -> Floats:
            is_other = (self._places(np.arange(window.start, window.stop), axis) >= at) == is_tail
            return errors(np.where(is_other, self._against(age, window), self._against(0, window)))

        share = abs(is_tail - at / (run.size if axis is None else run.shape[axis]))
        kind = "torn-frame" if age is not None else "truncated" if share < 1 else "blank"
        # A short piece at one end is more often a cache line than a tear.
        price = _LINE_PRICE * (0.5 if share >= 0.25 else 2.5)
        return Mend(kind, combined(map(left, run.windows)), price, (at, axis))

    def _best_cut(self, columns: Indices) -> tuple[int | None, int | None, int, bool]:
        axes = [axis for axis, length in enumerate(self.run.shape) if length > 1][1:]
        places = {axis: self._places(columns, axis) for axis in axes}
        own, cuts = np.square(self._against(0, columns)), []
        for age in (1, 2, 3, -1, None):
            if age is None or 0 <= self.source - age < len(self.run.rows):
                gain = own - np.square(self._against(age, columns))
                for axis in (None, *axes):
                    along = gain if axis is None else np.bincount(places[axis], gain)
                    before = np.append(0, along.cumsum(dtype=float))
                    for is_tail, gains in ((True, before[-1] - before), (False, before)):
                        cuts.append((gains.max(), age, axis, int(gains.argmax()), is_tail))
        _, age, axis, at, is_tail = max(cuts, key=lambda cut: cut[0])
        at = int(np.append(0, columns + 1)[at]) if axis is None else at
        return age, axis, at, is_tail

    def _places(self, columns: Indices, axis: int | None) -> Indices:
        shape = self.run.shape
        return (
            columns if axis is None else columns // np.prod(shape[axis + 1 :], 0, int) % shape[axis]
        )

    def _against(self, age: int | None, columns: slice | Indices) -> Floats:
        """The difference from an older frame, or for None from the value that ends the buffer."""
        seen = self.run.seen(self.frame, columns)
        if age is None:
            return seen - self.run.seen(self.frame, slice(-1, None))
        return seen - self.run.wanted(self.source - age, columns)

    def as_lines(self, lines: Lines) -> Mend:
        parts = [self._lines_in(window, lines) for window in self.run.windows]
        return Mend(
            "stale-lines",
            combined(part.left for part in parts),
            sum(part.price for part in parts),
            ages=set().union(*(part.ages for part in parts)),
            fills=set().union(*(part.fills for part in parts)),
            foreign=sum(part.foreign for part in parts),
            run_length=max(part.run_length for part in parts),
        )

    def _lines_in(self, window: slice, lines: Lines) -> Mend:
        """Replace each wrong line by an older frame's or by one value."""
        run, noise, width = self.run, self.noise, lines.width
        left = self._against(0, window)
        sums = cell_sums(np.append(np.zeros(lines.phase, "f4"), np.square(left)), width)
        wrong = np.flatnonzero(sums > width * noise.variance + noise.limits[1] / 2)
        if not wrong.size:
            return Mend("stale-lines", errors(left))
        places = wrong[:, None] * width - lines.phase + np.arange(width)
        inside = (places >= 0) & (places < len(left))
        places = places.clip(0, len(left) - 1)
        ages, rest = self._donors(places + window.start, inside)
        misfit = np.square(rest).sum(1)
        known = (misfit < sums[wrong] / 2) & (misfit < noise.limits[1] * max(1, width / CELL))
        foreign = ~known & ((np.square(left[places]) > 9 * noise.variance).mean(1) >= 0.75)
        foreign &= foreign.sum() * width <= len(left) / 4 and width >= 8 and not lines.phase
        foreign &= np.isfinite(noise.limits[0])  # While the noise is a guess, it could be noise.
        stale = known | foreign
        left[places[inside & stale[:, None]]] = (rest * known[:, None])[inside & stale[:, None]]
        # Lines go stale in runs, so a longer run costs little more.
        runs = np.count_nonzero(np.diff(wrong[stale], prepend=-2) > 1)
        filled = places[known & (ages == 0), width // 2] + window.start
        return Mend(
            "stale-lines",
            errors(left),
            _LINE_PRICE * runs + 4 * np.log2(max(1, stale.sum())) + 3 * width * foreign.sum(),
            ages=set(ages[known].tolist()) - {0},
            fills=set(np.unique(run.observed[self.frame, filled])[:8].tolist()),
            foreign=int(foreign.sum()),
            run_length=stale.sum() / max(1, runs),
        )

    def _donors(self, columns: Indices, inside: Any) -> tuple[Indices, Floats]:
        """For each line, the age of the data most like it (0 for a fill) and the difference."""
        run, values = self.run, self.run.seen(self.frame, columns)
        depth = int(np.clip(2**18 // columns.size, 3, _HISTORY))
        ages = np.unique([0, self.source, *range(min(depth, self.source) + 1)])
        options = run.wanted(self.source - ages, columns)
        # A line held at the end of the range by saturation is constant too, but it is no fill.
        is_held = ((options[0] < run.ends[0]) | (options[0] > run.ends[1])).all(1)
        options[0, ~is_held] = np.sort(values[~is_held])[:, columns.shape[1] // 2, None]
        options = (values - options) * inside
        misfits = np.einsum("ijk,ijk->ij", options, options)
        # Among donors that noise cannot tell apart, take the fill or else the youngest.
        choice = (misfits <= misfits.min(0) + 8 * self.noise.variance).argmax(0)
        return ages[choice], options[choice, np.arange(len(columns))]

    def line_costs(self, options: list[Lines]) -> Floats:
        """How much worse than the best each geometry mends the worst part of the frame."""
        window = max(self.run.windows, key=lambda part: errors(self._against(0, part))[1])
        start = window.start + int(np.abs(self._against(0, window)).argmax()) // _NEARBY * _NEARBY
        window = slice(start, min(start + 2 * _NEARBY, self.run.size))
        mends = [self._lines_in(window, lines) for lines in options]
        costs = np.array([self.noise.cost(mend) for mend in mends])
        # One frame that rules a size out outvotes many that allow it, unless it is no such frame.
        is_lines = self.noise.allows(mends[costs.argmin()]) or np.isinf(self.noise.limits[0])
        weight = 1 if is_lines and not self.noise.allows(self.as_tear()) else 0.02
        return np.asarray(weight * np.minimum(costs - costs.min(), 15 * _LINE_PRICE))


def line_widths(itemsize: int) -> list[int]:
    """How many values a cache line may hold, the usual number first."""
    return [size // itemsize for size in _LINE_BYTES if size >= 4 * itemsize]


def line_sizes(suspects: list[Suspect], itemsize: int) -> list[Lines]:
    """The geometries that mend these frames best, the usual one first."""
    widths = line_widths(itemsize)
    widths += [width for width in (64, 128) if width not in widths]  # int8, since converted
    widths = [width for width in widths if width < suspects[0].run.size] or widths[:1]
    step = max(4, 16 // itemsize)  # malloc aligns to 16 bytes
    options = [Lines(width) for width in widths]
    options += [Lines(width, phase) for width in widths[:3] for phase in range(step, width, step)]
    costs = np.sum([suspect.line_costs(options) for suspect in suspects], axis=0)
    costs += [_LINE_PRICE * bool(lines.phase) for lines in options]
    return [lines for lines, cost in zip(options, costs, strict=True) if cost < costs.min() + 3]
