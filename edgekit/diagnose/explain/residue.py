"""Whether what a fit leaves over is a device's noise, or the trace of a cause that it missed."""

from __future__ import annotations

import math

import numpy as np

from edgekit.diagnose.explain.curve import NOISE_REACH
from edgekit.diagnose.explain.placement import Buffer, pair
from edgekit.diagnose.explain.points import Points
from edgekit.diagnose.explain.sample import Array, Sample, middle_tile, tile_shape
from edgekit.diagnose.explain.score import Fit

_LEAST_POINTS = 320


def is_white(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    """Whether the residue is unrelated from one value to the next along every axis."""
    shape, curve = sample.shape, fit.curve
    window = middle_tile(shape, tile_shape(shape, 2**14))
    pairs = pair(sample, buffer, fit.placement, window)
    predicted, observed = curve.compare(pairs, None)
    error = np.nan_to_num((observed - predicted) / curve.noise).clip(-3, 3).squeeze()
    lines = [np.moveaxis(error, axis, 0) for axis in range(error.ndim)]
    likeness = max(abs(float((line[1:] * line[:-1]).mean())) for line in lines)
    return likeness < (0.1 + 3 / math.sqrt(error.size)) * float((error**2).mean())


class Residue:
    def __init__(self, sample: Sample, buffer: Buffer, fit: Fit) -> None:
        self.sample, self.fit = sample, fit
        self.points = points = Points(sample, buffer, fit.placement, fit.curve.activation)
        self.predicted, self.observed = points.compare(fit.curve)
        self.error = self.observed - self.predicted
        self.rounding = fit.curve.rounding(self.predicted, points.printing(fit.curve))

    def is_bent(self) -> bool:
        """Whether it depends on the expected value, which noise would not."""
        return self._leans() or self._one_curve_fits_better()

    def is_blended(self) -> bool:
        """Whether it follows from the neighbouring values, as after a resize or a blur."""
        curve, sample = self.fit.curve, self.sample
        inside = np.abs(self.error) < NOISE_REACH * curve.deviation(self.predicted)
        inside &= self.points.usable
        if curve.activation.name or inside.sum() < _LEAST_POINTS:
            return False
        steps = []
        for axis in np.flatnonzero(np.array(sample.shape) > 1):
            for step in (-1, 1):
                places = list(sample.places)
                places[axis] = (places[axis] + step).clip(0, sample.shape[axis] - 1)
                steps.append(sample.values[tuple(places)] - sample.picked)
        slopes = (np.nan_to_num(steps, posinf=0, neginf=0) * curve.line_at(sample.places)[0]).T
        known = np.column_stack([slopes[inside], self.predicted[inside], np.ones(inside.sum())])
        error = self.error[inside]
        left, by_line = (error - k @ np.linalg.lstsq(k, error)[0] for k in (known, known[:, -2:]))
        return bool(left.var() < 0.75 * by_line.var())

    def _leans(self) -> bool:
        low, high = self.fit.curve.limits
        free = self.points.usable & (self.predicted > low) & (self.predicted < high)
        signs = np.sign(self.error)[free][np.argsort(self.predicted[free], kind="stable")]
        if self.fit.noise < 0.004 or signs.size < _LEAST_POINTS:
            return False
        leanings = np.sort(signs[signs.size % 16 :].reshape(16, -1).mean(1))
        return bool(leanings[-3] - leanings[2] > 1)

    def _one_curve_fits_better(self) -> bool:
        """Predict each observed value from the two whose expected values are next to its own."""
        chosen = np.flatnonzero(self.points.usable)
        if self.points.axis is not None or chosen.size < _LEAST_POINTS:
            return False
        chosen = chosen[np.argsort(self.points.x[chosen], kind="stable")]
        x, y = self.points.x[chosen], self.observed[chosen]
        share = np.nan_to_num((x[1:-1] - x[:-2]) / (x[2:] - x[:-2]), nan=0.5)
        missed = y[1:-1] - y[:-2] * (1 - share) - y[2:] * share
        missed /= np.sqrt(1 + share**2 + (1 - share) ** 2)  # The neighbours have noise too.
        return self._size(missed, chosen[1:-1]) < 0.75 * self._size(self.error[chosen], chosen)

    def _size(self, error: Array, chosen: Array) -> float:
        least = np.maximum(self.rounding[chosen], 1e-3 * self.fit.spread)
        return float(np.maximum(np.abs(error).clip(max=self.fit.spread), least).mean())
