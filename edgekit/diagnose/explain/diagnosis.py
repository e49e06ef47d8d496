"""Search, verify and classify, and decide how far to believe the result."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from edgekit.diagnose.explain.candidates import Candidates
from edgekit.diagnose.explain.curve import Curve
from edgekit.diagnose.explain.damage import Damage
from edgekit.diagnose.explain.describe_curve import describe_curve
from edgekit.diagnose.explain.describe_placement import describe_placement
from edgekit.diagnose.explain.placement import Buffer, pair
from edgekit.diagnose.explain.points import Points
from edgekit.diagnose.explain.sample import Sample, middle_tile, tile_shape
from edgekit.diagnose.explain.score import Fit
from edgekit.diagnose.explain.search import Search
from edgekit.diagnose.explain.verify import Outcome, run_start, verify
from edgekit.faults.storage import Storage
from edgekit.report import Certainty, Finding

_LITTLE_NOISE = 0.13
"""The share of the spread up to which any residue counts as a device's noise."""
_PROOF_NATS = 50
_ABOUT_VALUES = ("normalisation", "activation", "saturation", "stale-lines")


@dataclass(frozen=True, eq=False)
class Diagnosis:
    sample: Sample
    buffer: Buffer
    fit: Fit
    outcome: Outcome
    damage: Damage
    rivals: tuple[Fit, ...] = ()

    @property
    def exact(self) -> bool:
        return not (self.fit.curve.noise or self.damage.left.size)

    def causes(self, fit: Fit) -> list[Finding]:
        return describe_placement(
            fit.placement, self.buffer, self.sample.values.dtype.name
        ) + describe_curve(self.sample, fit)

    def findings(self) -> tuple[list[Finding], list[str]]:
        """The findings at the certainty that they have earned, and the reasons for any doubt."""
        causes, doubts = self.causes(self.fit), []
        ceiling: Certainty = "proven" if self.exact else "likely"
        if self.outcome.shifted_out > 0.2 * self.sample.values.size:
            ceiling = "likely"
        if self.fit.evidence < _PROOF_NATS or self.sample.flat.size < 8:
            ceiling = "likely" if self.fit.evidence > _PROOF_NATS / 2 else "possible"
            doubts.append("There are too few distinct values to rule out a coincidence.")
        for rival in self.rivals if causes else ():
            other = self.causes(rival)
            doubtful = {_claim(f) for f in causes} - {_claim(f) for f in other}
            if doubtful and other:
                causes = [_at_most(f, "likely") if _claim(f) in doubtful else f for f in causes]
                instead = [f.summary for f in other if _claim(f) not in map(_claim, causes)]
                doubts += [f"The same values would also follow from: {s}" for s in instead]
        found = [_at_most(finding, ceiling) for finding in causes + self.damage.findings]
        if _is_bent(self.sample, self.buffer, self.fit):
            found = [finding for finding in found if finding.kind not in _ABOUT_VALUES]
            return found, ["The observed values follow a curve that is not in the catalogue."]
        return found, list(dict.fromkeys(doubts))[:3] if found else []


def diagnose(sample: Sample, buffer: Buffer) -> Diagnosis | None:
    """The best believable explanation, if there is one."""
    written = replace(buffer, trusted=_written(buffer))
    search = Search(sample, written)
    fit = search.run()
    if not search.settled():
        fit = _from_the_start(sample, written, fit)
    if not _believable(sample, written, fit):
        return None
    first = _examine(sample, buffer, fit, search)
    if not first.damage.left.size and not _may_be_clipping(first):
        return first
    # The sample may have missed what matters, so look again with the values that disagreed.
    search = Search(sample.including(first.outcome.where), written)
    fit = search.climb(fit.placement)
    changed = (fit.placement, fit.curve.limits) != (first.fit.placement, first.fit.curve.limits)
    if not (changed or fit.curve.rescales) or fit.noise > 1.3 * first.fit.noise + 1e-9:
        return first
    second = _examine(search.sample, buffer, fit, search)
    return second if _unnamed(second) < _unnamed(first) else first


def plainly(sample: Sample, buffer: Buffer) -> Diagnosis | None:
    """The two tensors compared as they stand, if they can be."""
    placement = Candidates(sample.shape, buffer).as_given()
    if buffer.elements(placement.storage).size != sample.values.size:
        return None
    size = np.abs(sample.picked)
    fit = Fit(placement, Curve(absolute=1e-5 * float(size.mean()) if size.size else 0))
    outcome = verify(sample, buffer, fit, tails=False)
    return Diagnosis(sample, buffer, fit, outcome, Damage(sample, buffer, fit, outcome, False))


def _examine(sample: Sample, buffer: Buffer, fit: Fit, search: Search) -> Diagnosis:
    outcome = verify(sample, buffer, fit)
    close = [
        other
        for other in search.fits.values()
        if other is not fit
        and not other.curve.noise
        and other.outliers + other.lost <= fit.outliers + fit.lost
        and other.cost < fit.cost + 0.12
        and other.placement.complexity < fit.placement.complexity + 0.55
    ]
    damage = Damage(sample, buffer, fit, outcome)
    return Diagnosis(sample, buffer, fit, outcome, damage, tuple(close[:4]))


def _written(buffer: Buffer) -> int:
    """Bytes before a long final run of one value, which a curve must not be fitted to."""
    words = buffer.elements(Storage("uint64"))
    start = 8 * run_start(words)
    return start if 64 <= start < 0.95 * buffer.raw.size - 64 else buffer.trusted


def _from_the_start(sample: Sample, buffer: Buffer, fit: Fit) -> Fit:
    """If the end of the buffer is garbage, its start alone may show what happened."""
    if sample.values.size < 64 or buffer.trusted < buffer.raw.size:
        return fit
    start = Search(sample, replace(buffer, trusted=buffer.raw.size // 4))
    other = start.run(thorough=False)
    return other if other.noise < min(_LITTLE_NOISE, fit.noise / 3) and other.evidence > 60 else fit


def _believable(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    curve, placement = fit.curve, fit.placement
    claims = placement.complexity + curve.rescales + bool(curve.activation.name) + curve.clips
    if fit.outliers + fit.lost > 0.99 or fit.evidence < 4 * claims + 8 * bool(claims or curve.step):
        return fit.perfect and not (claims or curve.step)
    if fit.noise < _LITTLE_NOISE:
        return True
    # A storage is recognisable through much noise; anything subtler needs noise without a pattern.
    stored_only = not placement.moves and not curve.activation.name
    stored_only &= curve.axis is None and not curve.clips and curve.rescales <= (curve.step == 1)
    return (stored_only and fit.noise < 0.4) or (fit.noise < 1.2 and _is_white(sample, buffer, fit))


def _is_white(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    """Whether the residue is unrelated from one value to the next, in a tensor big enough to tell."""
    if fit.curve.activation.axis is not None or fit.evidence < 150 or fit.placement.complexity > 3:
        return False
    pairs = pair(
        sample, buffer, fit.placement, middle_tile(sample.shape, tile_shape(sample.shape, 2**14))
    )
    reach = 3 * fit.curve.noise
    residue = np.nan_to_num(np.subtract(*fit.curve.compare(pairs, None))).clip(-reach, reach)
    residue = (residue / reach).squeeze()
    lines = [np.moveaxis(residue, axis, 0) for axis in range(residue.ndim)]
    likeness = max(abs(float((line[1:] * line[:-1]).mean())) for line in lines)
    return likeness < (0.1 + 3 / math.sqrt(residue.size)) * float((residue**2).mean())


def _is_bent(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    """Whether the residue depends on the value, which noise would not."""
    if fit.noise < 0.004:
        return False
    points = Points(sample, buffer, fit.placement, fit.curve.activation)
    predicted, observed = points.compare(fit.curve)
    near = points.usable & (predicted > fit.curve.limits[0]) & (predicted < fit.curve.limits[1])
    signs = np.sign(observed - predicted)[near][np.argsort(predicted[near], kind="stable")]
    bins = signs[signs.size % 16 :].reshape(16, -1)
    return signs.size > 320 and float(np.sort(bins.mean(1))[[2, -3]] @ [-1, 1]) > 1.0


def _may_be_clipping(diagnosis: Diagnosis) -> bool:
    """A few clipped neighbours, unseen by the sample, can pass for a stale line."""
    return any(
        f.kind == "stale-lines" and f.certainty != "proven" for f in diagnosis.damage.findings
    )


def _unnamed(diagnosis: Diagnosis) -> tuple[int, int]:
    return len(diagnosis.damage.findings) + bool(
        diagnosis.damage.left.size
    ), diagnosis.damage.left.size


def _claim(finding: Finding) -> tuple[str, object]:
    return finding.kind, finding.evidence["dtype"] if finding.kind == "dtype" else None


def _at_most(finding: Finding, ceiling: Certainty) -> Finding:
    order = ("possible", "likely", "proven")
    return (
        finding
        if order.index(finding.certainty) <= order.index(ceiling)
        else replace(finding, certainty=ceiling)
    )
