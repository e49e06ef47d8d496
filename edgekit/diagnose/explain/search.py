"""Find the hypothesis that explains the sample best, widening the search only while none does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property

import numpy as np

from edgekit import progress
from edgekit.diagnose.explain import moves
from edgekit.diagnose.explain.candidates import arrangements, readings
from edgekit.diagnose.explain.fit import Fitter
from edgekit.diagnose.explain.placement import Buffer, Placement, read
from edgekit.diagnose.explain.sample import Array, Sample, scattered
from edgekit.diagnose.explain.score import Fit
from edgekit.faults.storage import Storage

_FEW, _MANY = 256, 1024
"""Places used to rank candidates, and to rank near neighbours."""


class Search:
    def __init__(self, sample: Sample, buffer: Buffer) -> None:
        self.sample, self.buffer = sample, buffer
        self.fits: dict[Placement, Fit] = {}
        self._climbed: set[Placement] = set()

    @property
    def best(self) -> Fit:
        return min(self.fits.values(), key=lambda fit: (fit.cost, fit.placement.complexity))

    def run(self, thorough: bool = True) -> Fit:
        first = self.fit(self.as_given())
        if first.perfect and not first.curve.rescales and self._spare(first.placement) == 0:
            return first
        for group in self._groups():
            progress.pulse()
            ranked = self._ranked(group, _FEW)
            self._try(ranked)
            if thorough and not self.settled():
                self._try(self._ranked(self._moved(ranked), _FEW))
            if self.settled():
                break
        return self.best

    def fit(self, placement: Placement) -> Fit:
        if placement not in self.fits:
            self.fits[placement] = Fitter(self.sample, self.buffer, placement).best()
        return self.fits[placement]

    def climb(self, placement: Placement) -> Fit:
        """Take the best single move until none helps."""
        fit = self.fit(placement)
        while fit.placement not in self._climbed:
            self._climbed.add(here := fit.placement)
            if fit.perfect and here.complexity == here.oddity and _is_plain(fit):
                break
            near = [here, *moves.neighbours(here, self._spare(here))]
            if fit.outliers or fit.noise > 0.05 or fit.curve.rescales:
                near += moves.aligned(self.sample, self.buffer, here)
                near += moves.matched(self.sample, self.buffer, here)
            ranked = self._ranked(near, _MANY)[:4]
            # What ranks below the present placement can still win, by a simpler curve.
            ranked = ranked[: ranked.index(here) + 2] if here in ranked else ranked
            fit = min(fit, *map(self.fit, ranked), key=lambda fit: fit.cost)
        return fit

    def _try(self, ranked: list[Placement]) -> None:
        """Fit the leaders, and then the best of them as each type of the same width."""
        fits: list[Fit] = []
        for placement in ranked[:4]:
            fits.append(self.fit(placement))
            if fits[-1].cost < -2 and len(fits) > 1:
                break
        for fit in sorted(fits, key=lambda fit: fit.cost)[:2]:
            top = self.climb(fit.placement).placement
            retyped = [top, *self._retyped(top)]
            for placement in self._ranked(retyped, _FEW, least=0.9):
                self.fit(placement)
            self.climb(self.best.placement)
            if self.settled():
                break

    def settled(self) -> bool:
        best = self.best
        whole = self._spare(best.placement) == 0 or best.perfect
        return whole and best.cost < -2 and best.noise < 0.12 and best.outliers < 0.15

    def as_given(self) -> Placement:
        widths = {1: "int8", 2: "float16", 8: "float64"}
        width = self.buffer.raw.size / self.sample.values.size
        storage = self.buffer.declared or Storage(widths.get(int(width), "float32"))
        storage = storage if self.buffer.elements(storage).size else Storage("int8")
        return self._typed(
            Placement(self.sample.shape),
            storage,
            0 if self.buffer.declared else self._readings.get(storage, 2),
        )

    @cached_property
    def _readings(self) -> dict[Storage, float]:
        return readings(self.buffer)

    def _groups(self) -> Iterator[list[Placement]]:
        """Candidates, likeliest first: those that fill the buffer exactly, then the others."""
        arranged = cache(lambda count: arrangements(self.sample.shape, self.buffer, count))
        declared = {s: o for s, o in self._readings.items() if s == self.buffer.declared}
        others = {s: o for s, o in self._readings.items() if s not in declared}
        for fills in (True, False):
            for types in (declared, others):
                group = []
                for storage, oddity in types.items():
                    count = self.buffer.elements(storage).size
                    if fills and count < self.sample.values.size:
                        continue
                    for base in arranged(count):
                        if fills == (base.extent == count) and (
                            fills or _usual(base, count, oddity)
                        ):
                            group.append(self._typed(base, storage, oddity))
                if group:
                    yield group

    def _typed(self, base: Placement, reading: Storage, oddity: float) -> Placement:
        storage = replace(base.storage, dtype=reading.dtype, big_endian=reading.big_endian)
        ragged = 1.2 * (base.extent != self.buffer.elements(reading).size)
        return replace(base, storage=storage, oddity=base.oddity + oddity + ragged)

    def _retyped(self, placement: Placement) -> Iterator[Placement]:
        own = Storage(placement.storage.dtype, placement.storage.big_endian)
        ragged = 1.2 * bool(self._spare(placement))
        base = replace(placement, oddity=placement.oddity - self._readings.get(own, 2) - ragged)
        for storage, oddity in self._readings.items():
            if storage.element.itemsize == own.element.itemsize:
                yield self._typed(base, storage, oddity)

    def _moved(self, ranked: list[Placement]) -> Iterator[Placement]:
        """Flips and shifts can hide the right storage altogether, so try them on many."""
        simplest = sorted(ranked, key=lambda placement: placement.oddity)
        for placement in {*ranked[:24], *simplest[:40]}:
            yield from moves.mirrored(placement)
        for placement in {*ranked[:6], *simplest[:6]}:
            for flipped in moves.mirrored(placement):
                if not flipped.channel_order:
                    yield from moves.aligned(self.sample, self.buffer, flipped)
            yield from moves.matched(self.sample, self.buffer, placement)

    def _spare(self, placement: Placement) -> int:
        return self.buffer.elements(placement.storage).size - placement.extent

    def _ranked(self, group: Iterable[Placement], count: int, least: float = 0) -> list[Placement]:
        """Best first by rank correlation, which no scale, offset or activation disturbs."""
        group = list(dict.fromkeys(group))
        places = self.sample.places(count)
        x = _ranks(self.sample.values[places].astype(float)[None])[0]
        y = np.array([read(self.buffer, placement, places)[0] for placement in group], float)
        types = np.array([p.storage.dtype + str(p.storage.big_endian) for p in group])
        for name in set(types):
            y[types == name] = _ranks(y[types == name])
        axis = group[0].channel_axis
        likeness = np.abs(_correlation(x, y, np.zeros_like(places[axis])))
        if self.sample.shape[axis] <= x.size // 16:  # Each channel may have a line of its own.
            within = _correlation(x, y, places[axis])
            likeness = np.maximum(likeness, 0.8 * within + 0.2 * likeness)
        merit = np.arctanh(likeness.clip(0, 0.9999)) - 0.01 * np.array(
            [p.complexity for p in group]
        )
        order = np.argsort(-merit, kind="stable")
        return [group[i] for i in order if likeness[i] >= least * likeness.max()]


def _is_plain(fit: Fit) -> bool:
    """Whether no move could give the same values more simply."""
    curve = fit.curve
    return not curve.rescales or (curve.axis is None and curve.gain > 0 and curve.step > 0)


def _usual(base: Placement, count: int, oddity: float) -> bool:
    """Whether a storage that does not fill the buffer is common enough to try."""
    return (
        base.oddity + oddity < (3 if base.extent < 1.5 * count else 2.2)
        and base.extent * 8 >= count
    )


def _ranks(rows: Array) -> Array:
    """Each value's place among all of them. What is absent or NaN takes the middle."""
    knots = np.sort(rows.ravel()[scattered(rows.size, 512)])
    knots = np.unique(knots[~np.isnan(knots)], return_counts=True)[0]
    return np.where(np.isnan(rows), knots.size / 2, np.searchsorted(knots, rows))


def _correlation(x: Array, rows: Array, groups: Array) -> Array:
    """Of `x` with each row, after taking out each group's mean."""
    member = (groups[:, None] == np.arange(groups.max() + 1)).astype(float)
    weights = member / np.maximum(member.sum(0), 1)
    x, rows = x - (x @ weights)[groups], rows - (rows @ weights)[:, groups]
    return np.asarray(rows @ x / (np.sqrt((rows * rows).sum(1) * (x @ x)) + 1e-9))
