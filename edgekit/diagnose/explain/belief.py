"""Whether to believe the best hypothesis at all, and how far."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from edgekit.diagnose.explain.placement import Buffer, pair
from edgekit.diagnose.explain.points import Points
from edgekit.diagnose.explain.sample import Sample, median, middle_tile, tile_shape
from edgekit.diagnose.explain.score import Fit
from edgekit.report import Certainty, Finding

LITTLE_NOISE = 0.13
"""The share of the spread up to which any residue counts as a device's noise."""


def believable(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    curve, claims = fit.curve, fit.claims
    if fit.outliers + fit.lost > 0.99 or fit.margin < 8 * bool(claims or curve.step):
        return fit.perfect and not (claims or curve.step)
    if fit.noise < (LITTLE_NOISE if claims < 4 and fit.outliers < 0.05 else LITTLE_NOISE / 2):
        return True
    # A storage is recognisable through much noise; anything subtler needs noise without a pattern.
    subtle = fit.placement.moves or curve.activation.name or curve.axis is not None or curve.clips
    if not subtle and (curve.step == 1 or not curve.rescales) and fit.noise < 0.4:
        return True
    simple = fit.evidence > 150 and fit.placement.complexity <= 3 and curve.activation.axis is None
    return simple and fit.noise < 1.2 and _is_white(sample, buffer, fit)


def earned(sample: Sample, fit: Fit) -> Certainty:
    """The most that the amount of data allows."""
    power = np.sort((sample.picked - median(sample.picked)) ** 2)
    moved = fit.placement.moves or fit.placement.stored_as
    if moved and not fit.perfect and power[-3:].sum() > 0.8 * power.sum():
        return "possible"  # Some move brings any one peak onto any other.
    if fit.margin > 45 and sample.flat.size >= 8:
        return "proven"
    return "likely" if fit.margin > 12 else "possible"


def at_most(finding: Finding, ceiling: Certainty) -> Finding:
    order = ("possible", "likely", "proven")
    return replace(finding, certainty=min(finding.certainty, ceiling, key=order.index))


def is_rival(other: Fit, best: Fit) -> bool:
    """Whether another hypothesis reproduces the sample as well, and is about as simple."""
    exact = not other.curve.noise and other.outliers + other.lost <= best.outliers + best.lost
    simple = other.placement.complexity < best.placement.complexity + 0.55
    return other is not best and exact and simple and other.cost < best.cost + 0.12


def is_bent(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    """Whether the residue's sign depends on the value, which noise's would not."""
    if fit.noise < 0.004:
        return False
    points = Points(sample, buffer, fit.placement, fit.curve.activation)
    predicted, observed = points.compare(fit.curve)
    free = points.usable & (predicted > fit.curve.limits[0]) & (predicted < fit.curve.limits[1])
    signs = np.sign(observed - predicted)[free][np.argsort(predicted[free], kind="stable")]
    if signs.size < 320:
        return False
    leanings = np.sort(signs[signs.size % 16 :].reshape(16, -1).mean(1))
    return bool(leanings[-3] - leanings[2] > 1)


def _is_white(sample: Sample, buffer: Buffer, fit: Fit) -> bool:
    """Whether the residue is unrelated from one value to the next along every axis."""
    window = middle_tile(sample.shape, tile_shape(sample.shape, 2**14))
    predicted, observed = fit.curve.compare(pair(sample, buffer, fit.placement, window), None)
    residue = np.nan_to_num((observed - predicted) / fit.curve.noise).clip(-3, 3).squeeze()
    lines = [np.moveaxis(residue, axis, 0) for axis in range(residue.ndim)]
    likeness = max(abs(float((line[1:] * line[:-1]).mean())) for line in lines)
    return likeness < (0.1 + 3 / math.sqrt(residue.size)) * float((residue**2).mean())
