"""Find the hypothesis that explains the sample best, widening the search only while none does."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from edgekit import progress
from edgekit.diagnose.explain import moves
from edgekit.diagnose.explain.candidates import Candidates
from edgekit.diagnose.explain.fit import Fitter
from edgekit.diagnose.explain.placement import Buffer, Placement
from edgekit.diagnose.explain.ranking import rank
from edgekit.diagnose.explain.sample import Sample
from edgekit.diagnose.explain.score import Fit
from edgekit.faults.storage import INTEGERS, Storage

_FEW, _MANY = 256, 1024
"""Places used to rank candidates, and to rank near neighbours."""


class Search:
    def __init__(self, sample: Sample, buffer: Buffer) -> None:
        self.sample, self.buffer = sample, buffer
        self.candidates = Candidates(sample.shape, buffer)
        self.fits: dict[Placement, Fit] = {}
        self._climbed: set[Placement] = set()

    @property
    def best(self) -> Fit:
        return min(self.fits.values(), key=lambda fit: (fit.margin < 0, fit.cost, fit.claims))

    def run(self, thorough: bool) -> Fit:
        given = self.candidates.as_given()
        first = self.fit(given)
        if first.perfect and not first.curve.rescales and self._spare(given) == 0:
            return first
        simple = [*moves.mirrored(given), *moves.aligned(self.sample, self.buffer, given)]
        for number, group in enumerate(self.candidates.groups(thorough)):
            # Floats that look right are seldom another type or size, and moved as well.
            deep = not (number and self.candidates.credible)
            ranked = self._rank(group + simple)
            if deep or self.fit(ranked[0]).cost < 0:
                self._try(ranked)
            if deep and thorough and not self.settled():
                self._try(self._rank(self._moved([p for p in ranked if not p.moves])))
            if self.settled() and not self.best.absent:  # What seems absent may be elsewhere.
                break
            simple = []
        return self.best

    def settled(self) -> bool:
        """Whether the best hypothesis leaves too little for a wider search to gain."""
        best = self.best
        whole = self._spare(best.placement) == 0 or not (best.curve.noise or best.outliers)
        leeway = 0.08 if best.claims < 3 else 0.05
        close = best.noise < leeway and best.outliers < leeway / 2 and best.lost < 0.5
        # An int8 network's inner layers are this noisy, and are far too common to search at length.
        plain = not best.placement.moves and best.claims < 3.2 and _is_plain(best)
        inner = best.noise < 0.4 and best.outliers + best.lost < 0.03 and best.margin > 500
        return whole and best.margin > 30 and (close or (plain and inner))

    def fit(self, placement: Placement) -> Fit:
        if placement not in self.fits:
            progress.pulse()
            self.fits[placement] = Fitter(self.sample, self.buffer, placement).best()
        return self.fits[placement]

    def climb(self, placement: Placement) -> Fit:
        """Take the best single move until none helps."""
        fit = self.fit(placement)
        while fit.placement not in self._climbed:
            self._climbed.add(here := fit.placement)
            if fit.perfect and not here.moves and _is_plain(fit):
                break
            near = [here, *moves.neighbours(here, self._spare(here))]
            aligned = []
            if fit.lost or fit.noise >= 0.04 or fit.outliers >= 0.005 or not _is_plain(fit):
                near += (aligned := list(moves.aligned(self.sample, self.buffer, here)))
            if fit.outliers > 0.005 or fit.noise > 0.1 or (here.channel_order and here.shifts):
                near += moves.matched(self.sample, self.buffer, here)
            ranked = self._rank(near, _MANY, least=0.9)[:4]
            # What ranks just below the present placement can still win, by a simpler curve.
            ranked = ranked[: ranked.index(here) + 2] if here in ranked else ranked
            fit = min([fit, *map(self.fit, ranked + aligned[:1])], key=lambda fit: fit.cost)
        return fit

    def _try(self, ranked: list[Placement]) -> None:
        fits: list[Fit] = []
        for placement in ranked[:4]:
            fits.append(self.fit(placement))
            if self.settled():
                break
        for fit in sorted(fits, key=lambda fit: fit.cost)[:2]:
            self._improve(fit.placement)
            if self.settled() or fit.cost >= 0:
                break

    def _improve(self, placement: Placement) -> None:
        """Change the moves and the element type in turn."""
        for _ in range(4):
            fit = self.climb(placement)
            others = [fit.placement, *self.candidates.retyped(fit.placement)]
            tried = self._rank(others, least=0.9)
            placement = min([fit, *map(self.fit, tried)], key=lambda fit: fit.cost).placement
            if placement == fit.placement:
                break

    def _moved(self, ranked: list[Placement]) -> Iterator[Placement]:
        """Flips and shifts can hide the right storage altogether, so try them on many."""
        simplest = sorted(ranked, key=lambda placement: placement.oddity)
        dense = [p for p in simplest if p.storage == Storage(p.storage.dtype, p.storage.big_endian)]
        floats = [p for p in dense if p.storage.dtype not in INTEGERS]
        fills = any(self._spare(placement) == 0 for placement in ranked[:2])
        wide = fills and not self.candidates.credible
        for placement in [*ranked[:8], *simplest[: 160 if wide else 24]]:
            yield from moves.mirrored(placement)
        for placement in dict.fromkeys([ranked[0], *dense, *simplest[: 24 * wide]]):
            yield from moves.aligned(self.sample, self.buffer, placement)
        for placement in dict.fromkeys([*floats[:2], *ranked[: 3 * fills], *simplest[: 8 * fills]]):
            yield from moves.matched(self.sample, self.buffer, placement)
            for flipped in moves.mirrored(placement):
                if len(flipped.channel_order) not in (3, 4):  # Colours are alike in any order.
                    yield from moves.aligned(self.sample, self.buffer, flipped)

    def _rank(
        self, group: Iterable[Placement], count: int = _FEW, least: float = 0
    ) -> list[Placement]:
        return rank(self.sample, self.buffer, group, count, least)

    def _spare(self, placement: Placement) -> int:
        return self.buffer.elements(placement.storage).size - placement.extent


def _is_plain(fit: Fit) -> bool:
    """Whether no move could give the same values more simply."""
    curve = fit.curve
    return not curve.rescales or (curve.axis is None and curve.gain > 0 and curve.step > 0)
