"""The simplest curve that turns the expected values into those that a placement reads."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgekit.diagnose.explain.curve import Activation, Curve
from edgekit.diagnose.explain.placement import Buffer, Pairs, Placement, pair
from edgekit.diagnose.explain.regression import exact_gain, fit_lines
from edgekit.diagnose.explain.sample import Array, Sample, informative, median
from edgekit.diagnose.explain.score import Fit, Points, score

_LONGEST_SOFTMAX = 300_000
_MOST_CHANNELS = 8192


@dataclass(frozen=True)
class Fitter:
    sample: Sample
    buffer: Buffer
    placement: Placement

    def best(self) -> Fit:
        """Try curves from the simplest on, and stop at one that leaves only rounding."""
        pairs = self._pair(self.sample.places())
        fits: list[Fit] = []
        for activation in self._activations(pairs):
            for fit in self._ladder(self._points(activation, pairs)):
                if fit.perfect:
                    return fit
                fits.append(fit)
        return min(fits, key=lambda fit: fit.cost)

    def _ladder(self, points: Points) -> Iterator[Fit]:
        plain = score(points, Curve(points.activation))
        yield plain
        if points.activation.name == "relu" and not points.activation.missing:
            return
        line = score(points, _line(points))
        if line.curve.rescales and (points.integer or _matters(points, line, plain)):
            yield line
        if points.activation.name:
            return
        simpler = min(plain, line, key=lambda fit: fit.cost)
        for axis in self._uneven_axes(points, line):
            each = score(points, self._line_each(axis, line.curve, points))
            if _matters(points, each, simpler):
                yield each

    def _activations(self, pairs: Pairs) -> Iterator[Activation]:
        yield Activation()
        low, high = pairs.expected.min(), pairs.expected.max()
        resolution = float(np.max(self.sample.tolerance)) + 3e-8 * (self.sample.values.itemsize < 4)
        probable = 0 <= low < high <= 1
        if low < 0 < high and not (pairs.observed < 0).any():
            yield Activation("relu")
        yield Activation("sigmoid")
        if probable:
            yield Activation("sigmoid", True, None, resolution)
        if low == 0 and (pairs.expected == 0).mean() > 0.02:
            yield Activation("relu", True)
        for axis, length in enumerate(self.sample.shape):
            if 1 < length <= _LONGEST_SOFTMAX:
                lines = self._pair(self.sample.lines(axis, max(1, min(16, 4096 // length))))
                if probable and np.allclose(lines.expected.sum(0), 1, atol=0.02):
                    yield Activation("softmax", True, axis, resolution)
                sums = lines.observed.sum(0)
                scatter = np.abs(sums - median(sums)) / lines.observed.std() / math.sqrt(length)
                if sums.size < 4 or median(scatter) < 0.15 or abs(median(sums) - 1) < 0.1:
                    yield Activation("softmax", False, axis)

    def _points(self, activation: Activation, pairs: Pairs) -> Points:
        chosen: Array | slice = slice(None)
        if activation.axis is not None:
            most = max(2, 8192 // self.sample.shape[activation.axis])
            pairs = self._pair(self.sample.lines(activation.axis, most))
            x = activation.sides(pairs.expected, pairs.observed, 0)[0].ravel()
            chosen = np.flatnonzero(np.isfinite(x))[informative(x[np.isfinite(x)])]
        return Points(self.sample, self.buffer, self.placement, activation, pairs, chosen)

    def _uneven_axes(self, points: Points, line: Fit) -> list[int]:
        """The axis, if any, along which one line errs the same way within each slice."""
        error = np.sign(points.y - line.curve.gain * points.x - line.curve.offset)
        signs = np.array([error, error * np.sign(points.x - median(points.x))])[:, points.usable]
        agreement = {}
        for axis, length in enumerate(self.sample.shape):
            if 1 < length <= min(_MOST_CHANNELS, self.sample.values.size // 8):
                slices = points.pairs.places[axis][points.usable]
                counts = np.bincount(slices)
                same = max((np.bincount(slices, sign) ** 2).sum() for sign in signs)
                agreement[axis] = (same - counts.sum()) / max((counts * (counts - 1)).sum(), 1)
        usual = self.placement.channel_axis
        axis = max(agreement, key=lambda a: agreement[a] * (1 + (a == usual)), default=usual)
        # Rounding to integers can hide the pattern, in which case the error is simply too large.
        suspect = agreement.get(axis, 0) > 0.04 or (axis in agreement and line.cost > -0.5)
        return [axis] if suspect else []

    def _line_each(self, axis: int, overall: Curve, points: Points) -> Curve:
        lines = self._pair(self.sample.lines(axis, max(48, 2**15 // self.sample.shape[axis])))
        flat = np.isin(lines.observed, points.plateaus)
        gain, offset = fit_lines(lines.expected, np.where(flat, np.nan, lines.observed))
        unknown = ~np.isfinite(gain + offset)
        if unknown.mean() > 0.5:
            return overall
        gain[unknown] = median(gain[~unknown])
        left = np.sort(lines.observed - gain[:, None] * lines.expected, axis=1)
        offset[unknown] = np.nan_to_num(left[unknown, left.shape[1] // 2])
        # A slice that varies, but was flattened, is damage rather than a line of its own.
        offset[unknown & (np.ptp(lines.expected, axis=1) > 0)] = median(offset[~unknown])
        return Curve(gain=gain, offset=offset, axis=axis)

    def _pair(self, places: tuple[Array, ...]) -> Pairs:
        return pair(self.sample, self.buffer, self.placement, places)


def _line(points: Points) -> Curve:
    x, y = points.x[points.usable], points.y[points.usable]
    if x.size < 3:
        return Curve(points.activation)
    gain, offset = (float(figure[0]) for figure in fit_lines(x[None], y[None]))
    if not math.isfinite(gain + offset) or (points.activation.name and gain < 0):
        return Curve(points.activation)
    line = Curve(points.activation, gain, offset)
    return _snapped(line, x, y, points.grid) if points.grid else line


def _snapped(line: Curve, x: Array, y: Array, step: float) -> Curve:
    """A line that gives the very codes with a whole zero point, rounding to nearest or down."""
    origin = median(y)
    codes, zero = (y - origin) / step, (line.offset - origin) / step
    share = (np.abs(line.gain * x + line.offset - y) <= 0.53 * step).mean()
    if share < 0.7:
        return line
    for whole in (round(zero), round(zero) - 1, round(zero) + 1, math.floor(zero) + 0.5):
        gain, exact = exact_gain(x, codes, whole)
        if exact >= share - 0.004:
            return replace(line, gain=gain * step, offset=origin + whole * step)
    return line


def _matters(points: Points, richer: Fit, simpler: Fit) -> bool:
    """Real noise has a little bias, which must not be called a fault."""
    change = (points.compare(richer.curve)[0] - points.compare(simpler.curve)[0])[points.usable]
    if not change.size:
        return False
    effect = math.sqrt(np.mean(change**2)) / richer.spread
    return not richer.curve.noise or effect > max(0.04, 1.2 * richer.noise)
