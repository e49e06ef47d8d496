"""Try one hypothesis on every value, a cache-sized block at a time."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from edgekit.diagnose.explain.curve import NOISE_REACH
from edgekit.diagnose.explain.placement import Buffer, Pairs, pair
from edgekit.diagnose.explain.sample import Array, Sample, Tile, flat_indices, tiles
from edgekit.diagnose.explain.score import Fit
from edgekit.faults.values import FP16_MAX

_MOST_KEPT = 2**19
_CHUNK = 2**18


@dataclass
class Outcome:
    """Counts of values, and the differences that are left."""

    tail_start: int
    """The element from which the buffer holds one repeated value, or ends."""
    wrong: int = 0
    """Beyond rounding and noise, and not counted under another name."""
    in_tail: int = 0
    overflowed: int = 0
    shifted_out: int = 0
    shared_nan: int = 0
    squared_error: float = 0.0
    largest_error: float = 0.0
    kept: list[Array] = field(default_factory=list)

    @property
    def where(self) -> Array:
        """Flat indices of the wrong values, or of the first half million of them."""
        return np.concatenate([np.arange(0), *self.kept])


def verify(sample: Sample, buffer: Buffer, fit: Fit, excuses: bool = True) -> Outcome:
    curve, elements = fit.curve, buffer.elements(fit.placement.storage)
    outcome = Outcome(tail_start(elements))
    least_allowed = curve.absolute + NOISE_REACH * curve.noise
    for tile in tiles(sample.shape, curve.activation.axis):
        pairs = pair(sample, buffer, fit.placement, tile)
        predicted, observed = curve.compare(pairs, curve.activation.axis)
        error = np.subtract(predicted, observed)
        largest = float(np.abs(error, out=error).max())
        if not largest <= least_allowed:
            allowed = curve.rounding(predicted, curve.printing(pairs))
            if curve.noise:
                allowed += NOISE_REACH * curve.deviation(predicted)
            wrong = ~(error <= allowed)
            if not math.isfinite(largest):
                wrong |= np.isinf(error)
                both_nan = np.isnan(observed) & np.isnan(pairs.expected)
                outcome.shared_nan += int(np.count_nonzero(both_nan))
                wrong &= ~both_nan & (observed != predicted)
                error[~np.isfinite(error)] = 0
                largest = float(error.max())
            if wrong.any():
                if excuses:
                    _excuse(outcome, wrong, pairs, predicted, buffer, fit)
                _keep(outcome, tile, wrong, sample.shape)
        if largest:
            outcome.squared_error += float(np.einsum("i,i", error.ravel(), error.ravel()))
            outcome.largest_error = max(outcome.largest_error, largest)
    return outcome


def _excuse(
    outcome: Outcome, wrong: Array, pairs: Pairs, predicted: Array, buffer: Buffer, fit: Fit
) -> None:
    """Count the differences that have a name, and clear them from `wrong`."""

    def excuse(which: Array) -> int:
        both = wrong & which
        np.logical_xor(wrong, both, out=wrong)
        return int(np.count_nonzero(both))

    placement, observed = fit.placement, pairs.observed
    count = buffer.elements(placement.storage).size
    if pairs.absent is not None:
        outcome.in_tail += excuse(pairs.absent)
    if not np.isfinite(observed).all():
        size = np.maximum(np.abs(predicted), np.abs(pairs.expected))
        size *= 1 + NOISE_REACH * (fit.curve.noise_share + fit.curve.noise / FP16_MAX)
        outcome.overflowed += excuse(~np.isfinite(observed) & (size > FP16_MAX))
    if placement.shifts or placement.offset:
        outcome.shifted_out += excuse(placement.wrapped(pairs.places))
    if outcome.tail_start < count:
        outcome.in_tail += excuse(placement.index(pairs.places, count) >= outcome.tail_start)


def _keep(outcome: Outcome, tile: Tile, wrong: Array, shape: tuple[int, ...]) -> None:
    if outcome.wrong < _MOST_KEPT:
        outcome.kept.append(flat_indices(tile, wrong, shape))
    outcome.wrong += int(np.count_nonzero(wrong))


def run_start(elements: Array) -> int:
    """Where the run of identical elements that ends a flat array begins."""
    bits = elements.view(f"u{elements.itemsize}")
    for stop in range(bits.size, 0, -_CHUNK):
        differs = bits[max(stop - _CHUNK, 0) : stop][::-1] != bits[-1]
        if differs.any():
            return stop - int(differs.argmax())
    return 0


def tail_start(elements: Array) -> int:
    """The start of a final run that is too long to be a stale line or chance."""
    start = run_start(elements)
    length = elements.size - start
    long = length * elements.itemsize > 256 or length >= max(3, elements.size / 8)
    return start if long else elements.size
