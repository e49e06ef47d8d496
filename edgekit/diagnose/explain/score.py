"""How well a curve accounts for the sample, once rounding, clipping and noise are allowed for."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from edgekit.diagnose.explain.curve import NOISE_REACH, Curve
from edgekit.diagnose.explain.placement import Placement
from edgekit.diagnose.explain.points import Points
from edgekit.diagnose.explain.regression import ceiling
from edgekit.diagnose.explain.sample import Array, median

_ARITHMETIC = 5e-5
"""The share of a tensor's spread by which two sound float32 computations may differ."""
_OUTLIER_NATS = 3


@dataclass(frozen=True, eq=False)
class Fit:
    """A hypothesis, and how it did on the sample."""

    placement: Placement
    curve: Curve
    cost: float = 0.0
    """Nats for each value, complexity included. Zero explains nothing; lower is better."""
    spread: float = 1.0
    outliers: float = 1.0
    lost: float = 0.0
    """The share of values that a constant or a shift has replaced."""
    absent: bool = False
    evidence: float = 0.0
    """Nats by which the hypothesis beats chance."""

    @property
    def noise(self) -> float:
        return self.curve.noise / self.spread

    @property
    def perfect(self) -> bool:
        return not (self.curve.noise or self.outliers or self.lost)


def score(points: Points, curve: Curve) -> Fit:
    """Complete `curve` with its rounding, noise and limits, and cost it."""
    predicted, observed = points.compare(curve)
    centre = median(predicted)
    spread = points.spread(median(np.abs(curve.gain))) or abs(centre) or 1.0
    # Background values agree under almost any hypothesis, so they are not counted as evidence.
    telling = ~(np.maximum(abs(predicted - centre), abs(observed - centre)) < 0.05 * spread)
    counted = telling & points.usable
    if counted.sum() < 2 and (points.variety < 4 or not telling[~points.usable].any()):
        counted = np.isfinite(observed)
    if not (counted.any() and median(np.abs(predicted - observed)[counted]) < spread):
        return Fit(points.placement, curve, spread=spread)
    curve = _rounded(points, curve, predicted[counted], observed[counted], spread)
    rounding = curve.rounding(predicted, points.printing(curve))
    noisy = _noisy(curve, predicted, observed, rounding, counted)
    curve = replace(curve, limits=_limits(points, noisy, predicted, observed, rounding))
    if clipped := curve.clips:
        free = (predicted > curve.limits[0]) & (predicted < curve.limits[1])
        clipped, predicted = (telling & ~free).sum(), predicted.clip(*curve.limits)
        if not (counted := counted & free).any():
            return Fit(points.placement, curve, spread=spread)
        noisy = _noisy(curve, predicted, observed, rounding, counted)
    if curve.clips and noisy.noise > 0.2 * spread:
        return Fit(points.placement, curve, spread=spread)
    if not noisy.noise and (quiet := points.usable & ~telling).mean() > 0.3:
        noisy = _noisy(curve, predicted, observed, rounding, quiet)
    error = predicted - observed
    wrong = ~(np.abs(error) <= rounding + NOISE_REACH * noisy.deviation(predicted))
    wrong &= ~np.isinf(observed) | (np.abs(predicted) < 6e4)
    if points.precision:  # Half precision may be reached by cutting bits off, which is biased.
        bias = median(np.nan_to_num(error / predicted)[counted])
        error -= predicted * np.clip(bias, 0, points.precision / 2)

    size, lost = int(counted.sum()), (wrong & telling & ~counted).sum() + 0.2 * clipped
    sizes = np.abs(error[counted]).clip(1e-4 * spread, 3 * spread)
    saved = 0.6 - float(np.log((sizes + median(sizes)) / spread).mean())
    saved -= _OUTLIER_NATS * float(wrong[counted].mean())
    saved *= max(0.0, 1 - _freedom(points, curve) / size)
    oddity = points.placement.complexity * (0.004 + min(5 / size, 0.15))
    cost = (_complexity(points, curve) + oddity - saved) * size / (size + lost)
    evidence = saved * min(size, 8 * points.variety)
    outliers, gone = (
        float((wrong & part).mean()) for part in (points.usable, ~points.usable & ~points.absent)
    )
    return Fit(
        points.placement, noisy, cost, spread, outliers, gone, bool(points.absent.any()), evidence
    )


def _rounded(
    points: Points, curve: Curve, predicted: Array, observed: Array, spread: float
) -> Curve:
    """With the differences that rounding alone accounts for."""
    if points.integer and not (curve.rescales or curve.activation.name):
        return replace(curve, step=1.0, absolute=0.5001)
    low_contrast = 1e-3 * spread / (abs(median(predicted)) + 1e-30)
    relative = max(points.precision, 4e-7, min(1e-4, low_contrast))
    absolute = _ARITHMETIC * spread + 4e-7 * float(np.abs(curve.offset).max()) + points.floor
    unrounded = np.abs(predicted - observed) <= absolute + relative * np.abs(predicted)
    if not (points.integer or (unrounded.mean() < 0.7 and points.grid)):
        return replace(curve, relative=relative, absolute=absolute)
    fitted_on = min(predicted.size, 2**15 / np.size(curve.gain))
    slack = min(0.25, 0.01 + 3 / math.sqrt(fitted_on)) * curve.rescales  # A line is a little off.
    absolute = points.floor + points.grid * (0.505 + slack) * points.readings
    return replace(curve, step=points.grid, absolute=absolute, relative=1e-6 + points.precision)


def _noisy(curve: Curve, predicted: Array, observed: Array, rounding: Array, among: Array) -> Curve:
    """With noise, unless the values agree to rounding apart from outliers."""
    error, predicted, rounding = (
        np.abs(predicted - observed)[among],
        predicted[among],
        rounding[among],
    )
    noise = 1.48 * median(error)
    near_misses = (error > rounding) & (error <= 3 * rounding + 3 * noise)
    if near_misses.sum() < 3 + 0.004 * error.size and (error <= rounding).mean() > 0.5:
        return curve
    curve = replace(curve, noise=noise or median(rounding))
    if error.size < 64:
        return curve
    bins = np.argsort(predicted)[error.size % 8 :].reshape(8, -1)
    levels, noises = predicted[bins[:, bins.shape[1] // 2]], np.sort(error[bins])
    noises = 1.48 * noises[:, bins.shape[1] // 2]
    centre = float(levels[noises.argmin()])
    ends = [end for end in (0, -1) if noises[end] > 1.25 * noise and levels[end] != centre]
    shares = [noises[end] / abs(levels[end] - centre) for end in ends]
    return replace(curve, noise_centre=centre, noise_share=min(max(shares, default=0.0), 0.12))


def _limits(
    points: Points, curve: Curve, predicted: Array, observed: Array, rounding: Array
) -> tuple[float, float]:
    modest = replace(curve, noise_share=min(curve.noise_share, 0.03))  # Clipping inflates it.
    reach, needed = rounding + 3 * modest.deviation(observed), 3 if curve.noise else 1
    limits = []
    for sign in (-1, 1):
        x, y = sign * predicted, sign * observed
        # A plateau short of the extreme is a fill or a ReLU's zero, not a limit.
        some = points.usable | (y == np.fmax.reduce(y))
        some &= np.isfinite(y)
        limits.append(sign * ceiling(x[some], y[some], reach[some], needed))
    return (limits[0], limits[1]) if limits[0] < limits[1] else curve.limits


def _freedom(points: Points, curve: Curve) -> float:
    """How many of the sampled values the curve could match whatever they were."""
    if curve.axis is None:
        return 2 * curve.rescales + curve.clips
    return float(2 * curve.gain.size * points.y.size / points.sample.values.size)


def _complexity(points: Points, curve: Curve) -> float:
    """How much tighter, in nats, each part of a curve must make the fit to be worth claiming."""
    storage = points.placement.storage
    # The bits of a float, read as an integer, are nearly a line too.
    codes = storage.element.itemsize == 1 or points.stated
    line = curve.rescales * (0.35 - 0.32 * codes if points.integer else 0.25)
    each = 0 if curve.axis is None else 0.3 + 0.1 * (curve.axis != points.placement.channel_axis)
    return line + each + 0.15 * bool(curve.activation.name) + 0.005 * curve.clips
