"""Search, verify and classify: the steps from two tensors to findings."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from edgekit.diagnose.explain import belief
from edgekit.diagnose.explain.candidates import Candidates
from edgekit.diagnose.explain.curve import Curve
from edgekit.diagnose.explain.damage import Damage, sigmoid_in_part
from edgekit.diagnose.explain.describe_curve import describe_curve
from edgekit.diagnose.explain.describe_placement import describe_placement
from edgekit.diagnose.explain.placement import Buffer, pair
from edgekit.diagnose.explain.residue import Residue
from edgekit.diagnose.explain.sample import Array, Sample
from edgekit.diagnose.explain.score import Fit
from edgekit.diagnose.explain.search import Search
from edgekit.diagnose.explain.verify import Outcome, run_start, verify
from edgekit.faults.storage import Storage
from edgekit.report import Finding

_IRREVERSIBLE = ("collapsed-slice", "fp16-overflow", "non-finite", "stale-lines", "truncated")
_ABOUT_VALUES = ("normalisation", "activation", "saturation", "stale-lines")
_BENT = "The observed values follow a curve that is not in the catalogue."
_BLENDED = (
    "Each observed value is partly its neighbours', as after another resize, a blur or a shift "
    "by less than one place."
)


@dataclass(frozen=True, eq=False)
class Diagnosis:
    sample: Sample
    buffer: Buffer
    fit: Fit
    outcome: Outcome
    left: Array
    """Flat indices of the differences that nothing accounts for."""
    damage: tuple[Finding, ...] = ()
    rivals: tuple[Fit, ...] = ()

    @property
    def exact(self) -> bool:
        return not (self.fit.curve.noise or self.left.size)

    @property
    def unexplained(self) -> int:
        """How many values that is. `left` may hold only the first of them."""
        return self.outcome.wrong if self.left.size == self.outcome.where.size else self.left.size

    def causes(self, fit: Fit) -> list[Finding]:
        placed = describe_placement(fit.placement, self.buffer, self.sample.values.dtype.name)
        return placed + describe_curve(self.sample, fit)

    def findings(self) -> tuple[list[Finding], list[str]]:
        """The findings at the certainty that they have earned, and the reasons for any doubt."""
        if not self.fit.evidence:  # The tensors as they stand: nothing was fitted.
            return list(self.damage), []
        causes, doubts = self._against_rivals()
        ceiling = belief.earned(self.sample, self.fit)
        if ceiling != "proven":
            doubts.append("There are too few distinct values to rule out a coincidence.")
        elif not self.exact or self._much_is_unchecked():
            ceiling = "likely"
        found = [belief.at_most(finding, ceiling) for finding in (*causes, *self.damage)]
        found.sort(key=lambda finding: finding.kind not in _IRREVERSIBLE)
        if not self.exact:
            residue = Residue(self.sample, self.buffer, self.fit)
            if residue.is_bent():
                return [f for f in found if not _is_about_values(f)], [_BENT]
            if residue.is_blended():
                return [f for f in found if not _is_about_values(f, "shift")], [_BLENDED]
            if self._is_loose():
                found = [
                    belief.at_most(f, "possible") if _is_about_values(f, "shift") else f
                    for f in found
                ]
        return found, doubts if found else []

    def _is_loose(self) -> bool:
        """Whether so much is left that many other causes would leave no more."""
        curve = self.fit.curve
        is_across = curve.axis not in (None, self.fit.placement.channel_axis)
        is_rough = not curve.step and self.fit.noise > 2 * belief.LITTLE_NOISE
        if curve.noise and curve.rescales and (is_across or is_rough):
            return True
        return self.unexplained > 0.05 * self.sample.values.size

    def _much_is_unchecked(self) -> bool:
        return self.fit.outliers > 0.1 or self.outcome.shifted_out > 0.2 * self.sample.values.size

    def _against_rivals(self) -> tuple[list[Finding], list[str]]:
        causes, doubts = self.causes(self.fit), set()
        for other in filter(None, map(self.causes, self.rivals)):
            ours, theirs = ({_claim(f) for f in story} for story in (causes, other))
            if ours - theirs:
                causes = [f if _claim(f) in theirs else belief.at_most(f, "likely") for f in causes]
                doubts |= {f.summary for f in other if _claim(f) not in ours}
        return causes, [f"This would give the same values: {s}" for s in sorted(doubts)[:3]]


def diagnose(sample: Sample, buffer: Buffer, thorough: bool) -> Diagnosis | None:
    """The best believable explanation, if there is one."""
    search = Search(sample, _written(buffer))
    fit = search.run(thorough)
    if thorough and not search.settled() and search.buffer is buffer:
        fit = _from_the_start(sample, buffer, fit)
    if not belief.believable(sample, search.buffer, fit) or _is_needless(sample, buffer, fit):
        return None
    if fit.curve.noise and not fit.claims and _is_partly_equal(sample, buffer, fit):
        return None
    first = _examine(search, buffer, fit)
    if not first.left.size and all(f.certainty == "proven" for f in first.damage):
        return first
    # The sample may have missed what matters, so look again with the values that disagreed.
    search = Search(sample.including(first.outcome.where), search.buffer)
    again = search.climb(fit.placement)
    changed = (again.placement, again.curve.limits) != (fit.placement, fit.curve.limits)
    worse = again.noise > 1.3 * fit.noise + 1e-9 or again.margin < 0
    if worse or not (changed or again.curve.rescales):
        return first
    second = _examine(search, buffer, again)
    return min(first, second, key=lambda d: (len(d.damage) + bool(d.left.size), d.left.size))


def plainly(sample: Sample, buffer: Buffer) -> Diagnosis | None:
    """The two tensors compared as they stand, if they can be."""
    placement = Candidates(sample.shape, buffer).as_given()
    if buffer.elements(placement.storage).size != sample.values.size:
        return None
    rounding = 1e-6 * float(np.abs(sample.picked).min())
    curve = Curve(absolute=rounding, relative=1e-6 * (sample.values.dtype.kind == "f"))
    fit = Fit(placement, curve)
    outcome = verify(sample, buffer, fit, excuses=False)
    if found := sigmoid_in_part(sample, buffer, placement, outcome.where):
        return Diagnosis(sample, buffer, fit, outcome, outcome.where[:0], (found,))
    return Diagnosis(sample, buffer, fit, outcome, outcome.where)


def _examine(search: Search, buffer: Buffer, fit: Fit) -> Diagnosis:
    outcome = verify(search.sample, buffer, fit)
    damage = Damage(search.sample, buffer, fit, outcome)
    rivals = tuple(other for other in search.fits.values() if belief.is_rival(other, fit))
    named = tuple(damage.findings)
    return Diagnosis(search.sample, buffer, fit, outcome, damage.left, named, rivals[:4])


def _is_needless(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    """Whether it claims a cause for values that are equal as they stand."""
    given = buffer.elements(buffer.declared) if buffer.declared else None
    if given is None or not fit.claims or given.size != sample.values.size:
        return False
    return np.array_equal(given[sample.flat], sample.picked)


def _is_partly_equal(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    """Noise touches every value. Wrong scores beside exact boxes only look like it."""
    pairs = pair(sample, buffer, fit.placement, sample.places)
    large = np.abs(pairs.expected) > fit.spread
    equal = np.abs(pairs.observed / pairs.expected - 1)[large] < 1e-5
    return bool(not fit.curve.step and equal.size > 8 and equal.all())


def _written(buffer: Buffer) -> Buffer:
    """Without a long final run of one value, which no curve must be fitted to."""
    start = 8 * run_start(buffer.elements(Storage("uint64")))
    return replace(buffer, trusted=start) if 64 <= start < 0.95 * buffer.raw.size - 64 else buffer


def _from_the_start(sample: Sample, buffer: Buffer, fit: Fit) -> Fit:
    """If the end of the buffer is garbage, its start alone may show what happened."""
    if sample.values.size < 64:
        return fit
    other = Search(sample, replace(buffer, trusted=buffer.raw.size // 4)).run(thorough=False)
    clearer = other.noise < min(belief.LITTLE_NOISE, fit.noise / 3)
    return other if clearer and other.margin > 60 else fit


def _is_about_values(finding: Finding, *more: str) -> bool:
    """Whether it could be an artefact of a wrong curve. A storage could not."""
    is_foreign_end = finding.kind == "truncated" and finding.evidence.get("rest") == "other data"
    return finding.kind in (*_ABOUT_VALUES, *more) or is_foreign_end


def _claim(finding: Finding) -> tuple[str, object]:
    return finding.kind, finding.evidence["dtype"] if finding.kind == "dtype" else None
