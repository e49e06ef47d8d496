"""How well a curve accounts for the sample, once rounding, clipping and noise are allowed for."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from edgekit.diagnose.explain.curve import NOISE_REACH, Activation, Curve
from edgekit.diagnose.explain.placement import Buffer, Pairs, Placement
from edgekit.diagnose.explain.regression import find_grid
from edgekit.diagnose.explain.sample import Array, Sample, median
from edgekit.faults.storage import INTEGERS, Storage

_ARITHMETIC = 5e-5
"""The share of a tensor's spread by which two sound float32 computations may differ."""
_HALF_PRECISION = {"bfloat16": 2.0**-7, "float16": 2.0**-10}


@dataclass(frozen=True, eq=False)
class Fit:
    """A hypothesis, and how it did on the sample."""

    placement: Placement
    curve: Curve
    cost: float = 0.0
    """Nats for each value, complexity included. Zero explains nothing; lower is better."""
    spread: float = 1.0
    outliers: float = 1.0
    evidence: float = 0.0
    """Nats by which the hypothesis beats chance."""

    @property
    def noise(self) -> float:
        return self.curve.noise / self.spread

    @property
    def perfect(self) -> bool:
        return not (self.curve.noise or self.outliers)


class Points:
    """Sampled pairs after an activation, as flat `x` and `y`."""

    def __init__(
        self,
        sample: Sample,
        buffer: Buffer,
        placement: Placement,
        activation: Activation,
        pairs: Pairs,
        chosen: Array | slice,
    ) -> None:
        self.sample, self.buffer, self.placement = sample, buffer, placement
        self.activation, self.pairs, self.chosen = activation, pairs, chosen
        self.axis = None if activation.axis is None else 0
        self.x, self.y = map(self.pick, activation.sides(pairs.expected, pairs.observed, self.axis))
        self.integer = placement.storage.dtype in INTEGERS

    def pick(self, values: Array) -> Array:
        return values.ravel()[self.chosen]

    def compare(self, curve: Curve) -> tuple[Array, Array]:
        predicted, observed = curve.compare(self.pairs, self.axis)
        return self.pick(predicted), self.pick(observed)

    @cached_property
    def plateaus(self) -> Array:
        """Much-repeated values: a fill, a limit or a ReLU's zero. They say nothing of a line."""
        levels, counts = np.unique(self.y[np.isfinite(self.y)], return_counts=True)
        if levels.size < 6:
            return levels[:0]
        return np.asarray(levels[counts > max(2, 0.02 * self.y.size, 6 * median(counts))][:4])

    @cached_property
    def usable(self) -> Array:
        low, high = self.activation.bounds
        expected = self.pick(self.pairs.expected)
        known = np.isfinite(self.x + self.y) & (expected > low) & (expected < high)
        return np.asarray(known & ~np.isin(self.y, self.plateaus))

    @cached_property
    def grid(self) -> float:
        if self.integer:
            return 1.0
        stored = self.pairs.observed
        error = 0.0 if self.half_precision else float(np.mean(self.pairs.observed_tolerance))
        return (
            find_grid(stored.ravel()[:2048], error)
            if self.precision < 1e-4 or _whole(stored)
            else 0.0
        )

    @cached_property
    def half_precision(self) -> str:
        """The 16-bit float type that holds the observed values, if the expected needed more."""
        stored, values = self.placement.storage.dtype, self.pairs.observed
        if stored in _HALF_PRECISION or self.integer:
            return "" if self.integer else stored
        held = [name for name in _HALF_PRECISION if _holds(name, values)]
        return next((name for name in held if not _holds(name, self.pairs.expected)), "")

    @property
    def precision(self) -> float:
        given = _HALF_PRECISION.get(self.sample.values.dtype.name, 0.0)
        if self.placement.storage.dtype not in _HALF_PRECISION and _whole(self.pairs.observed):
            return given
        return max(given, _HALF_PRECISION.get(self.half_precision, 0.0))


def score(points: Points, curve: Curve) -> Fit:
    """Complete `curve` with its rounding, limits and noise, and cost it."""
    predicted, observed = points.compare(curve)
    spread = float(predicted.std()) if predicted.size else math.nan
    if not math.isfinite(spread):
        return Fit(points.placement, curve)
    centre = median(predicted)
    spread = spread or abs(centre) or 1.0
    curve = _rounded(points, curve, predicted, observed, spread)
    # Background values agree under almost any hypothesis, so they are not counted as evidence.
    telling = ~(np.maximum(abs(predicted - centre), abs(observed - centre)) < 0.05 * spread)
    counted = telling & points.usable
    if counted.sum() < 2:
        counted = np.isfinite(observed)
        if not counted.any():
            return Fit(points.placement, curve)
    rounding = (
        points.pick(curve.rounding(points.pairs, predicted.reshape(-1)))
        if points.axis is None
        else _line_rounding(points, curve)
    )
    curve = _noisy(curve, predicted[counted], observed[counted], rounding[counted])
    curve = replace(curve, limits=_limits(curve, predicted, observed, rounding))
    error = np.abs(predicted.clip(*curve.limits) - observed)
    wrong = ~(error <= rounding + NOISE_REACH * _deviation(curve, predicted))
    wrong &= ~np.isinf(observed) | (np.abs(predicted) < 6e4)
    sizes = np.hypot(error[counted], rounding[counted] / 3).clip(1e-9 * spread, 3 * spread)
    gain = 0.6 - float(np.log((sizes + median(sizes)) / spread).mean())
    size, lost = int(counted.sum()), int((wrong & telling & ~counted).sum())
    gain *= max(0.0, 1 - _freedom(points, curve) / size)
    oddity = points.placement.complexity
    cost = _complexity(points, curve) + oddity * (0.004 + min(5 / size, 0.15)) - gain
    share = size / (size + lost)
    evidence = gain * min(size, np.unique(predicted[counted], return_counts=True)[0].size * 8)
    return Fit(points.placement, curve, cost * share, spread, float(wrong.mean()), evidence)


def _line_rounding(points: Points, curve: Curve) -> Array:
    return points.pick(curve.rounding(points.pairs, curve.compare(points.pairs, points.axis)[0]))


def _rounded(
    points: Points, curve: Curve, predicted: Array, observed: Array, spread: float
) -> Curve:
    """With the differences that rounding alone accounts for."""
    whole = points.integer and points.sample.values.dtype.kind in "iu" and not curve.rescales
    level = abs(median(predicted)) + 1e-30
    relative = max(points.precision, 4e-7, min(1e-4, 1e-3 * spread / level))
    absolute = _ARITHMETIC * spread + 4e-7 * float(np.max(np.abs(curve.offset)))
    absolute += 6e-8 * (points.half_precision == "float16")
    if points.activation.missing and points.axis is not None:
        absolute += (points.precision + 4e-7) * 2 * median(np.abs(points.pairs.observed).max(0))
    curve = replace(curve, relative=relative * (not whole), absolute=absolute * (not whole))
    error = np.abs(predicted - observed)[points.usable]
    rounds = (error > curve.absolute + curve.relative * np.abs(predicted[points.usable])).sum()
    if not (points.integer or (rounds > 0.3 * error.size and points.grid)):
        return curve
    slices = 1 if curve.axis is None else curve.gain.size
    # A fitted line is itself a little off.
    slack = min(0.25, 0.01 + 3 / math.sqrt(min(error.size, 2**15 / slices) + 1)) * curve.rescales
    twice = 2 if points.activation.missing and points.axis is not None else 1
    absolute = curve.absolute + points.grid * (0.5 + slack) * twice
    return replace(
        curve,
        step=points.grid,
        absolute=absolute,
        relative=min(curve.relative, 1e-6 + points.precision),
    )


def _noisy(curve: Curve, predicted: Array, observed: Array, rounding: Array) -> Curve:
    """With noise, unless the values agree to rounding apart from outliers."""
    error = np.abs(predicted - observed)
    deviation = 1.48 * median(error)
    near_misses = (error > rounding) & (error <= 3 * rounding + 3 * deviation)
    if near_misses.mean() < 0.02 and (error <= rounding).mean() > 0.5:
        return curve
    distance = np.abs(predicted - median(np.asarray(curve.offset)))
    large = distance >= np.sort(distance)[distance.size * 3 // 4]
    share = 1.48 * median(error[large] / (distance[large] + 1e-30))
    grows = median(error[large]) > 1.3 * median(error)
    return replace(curve, noise=deviation or median(rounding), noise_share=share * grows)


def _deviation(curve: Curve, predicted: Array) -> Array:
    overall = replace(curve, gain=1.0, offset=median(np.asarray(curve.offset)), axis=None)
    return overall.deviation((), predicted)


def _limits(
    curve: Curve, predicted: Array, observed: Array, rounding: Array
) -> tuple[float, float]:
    known = np.isfinite(observed)
    deviation = _deviation(curve, observed[known])
    low, high = (
        sign * _ceiling(sign * predicted[known], sign * observed[known], rounding[known], deviation)
        for sign in (-1, 1)
    )
    return (low, high) if low < high else (-math.inf, math.inf)


def _ceiling(predicted: Array, observed: Array, rounding: Array, deviation: Array) -> float:
    """The level at which the observed values stop following the predicted ones upward."""
    needed = 3 if deviation.any() else 1
    reach = rounding + 3 * deviation
    if (predicted - observed > reach).sum() < needed:
        return math.inf
    highest = np.argsort(predicted)[::-1]
    for count in (needed, 9):
        level = median(observed[highest[:count]])
        if (predicted > level).any():
            level = median(observed[predicted > level])
        beyond = predicted > level + reach
        stuck = np.abs(observed - level) <= reach
        above = observed > level + 2 * reach
        if beyond.sum() >= needed and stuck[beyond].mean() > 0.7:
            if above.sum() <= 0.1 * beyond.sum() and (observed < level - reach).any():
                return level
    return math.inf


def _freedom(points: Points, curve: Curve) -> float:
    """How many of the sampled values the curve could match whatever they were."""
    if curve.axis is None:
        return 2 * curve.rescales + curve.clips
    return float(2 * curve.gain.size * points.y.size / points.sample.values.size)


def _complexity(points: Points, curve: Curve) -> float:
    """How much tighter, in nats, each part of a curve must make the fit to be worth claiming."""
    line = curve.rescales * (0.03 if points.integer else 0.25)
    each = 0 if curve.axis is None else 0.3 + 0.1 * (curve.axis != points.placement.channel_axis)
    return line + each + 0.15 * bool(curve.activation.name) + 0.005 * curve.clips


def _holds(dtype: str, values: Array) -> bool:
    storage, some = Storage(dtype), values.ravel()[:256]
    some = some[np.isfinite(some) & (some != 0)]
    return bool((storage.decode(storage.encode(some)) == some).sum() > 0.9 * some.size)


def _whole(values: Array) -> bool:
    some = values.ravel()[:256]
    return bool((some == np.rint(some)).all() and np.abs(some).max() < 2048)
