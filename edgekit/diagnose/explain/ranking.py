"""A quick order of merit for many placements, before any curve is fitted."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np

from edgekit.diagnose.explain.placement import Buffer, Placement, read
from edgekit.diagnose.explain.sample import Array, Sample, scattered


def rank(
    sample: Sample, buffer: Buffer, placements: Iterable[Placement], count: int, least: float = 0
) -> list[Placement]:
    """Best first, by rank correlation on `count` places: no scale or activation disturbs that.

    Those below `least` times the best correlation are left out.
    """
    group = list(dict.fromkeys(placements))
    if len(group) < 2:
        return group
    places = tuple(place[:count] for place in sample.places)
    x = _ranks(sample.picked[None, :count])[0]
    y = np.array([read(buffer, placement, places)[0] for placement in group], float)
    types = np.array([hash((p.storage.dtype, p.storage.big_endian)) for p in group])
    for one in set(types.tolist()):
        y[types == one] = _ranks(y[types == one])
    likeness = np.abs(_correlation(x, y))
    merit = np.arctanh(likeness.clip(0, 0.9999)) - [0.01 * p.complexity for p in group]
    order = np.argsort(-merit, kind="stable")
    return [group[i] for i in order if likeness[i] >= least * likeness.max()]


def _ranks(rows: Array) -> Array:
    """Each value's place among all of them. What is absent stays NaN."""
    knots = rows.ravel()[scattered(rows.size, 512)]
    knots = np.unique(knots[~np.isnan(knots)], return_counts=True)[0]
    return np.where(np.isnan(rows), np.nan, np.searchsorted(knots, rows))


def _correlation(x: Array, rows: Array) -> Array:
    """Of `x` with each row. It is lower for a row that lacks values."""
    known = ~np.isnan(rows)
    present = known.sum(1)
    sides = known * x, np.where(known, rows, 0)
    x, y = ((side - (side.sum(1) / np.maximum(present, 1))[:, None]) * known for side in sides)
    scale = np.sqrt((x * x).sum(1) * (y * y).sum(1)) + 1e-9
    return np.asarray((x * y).sum(1) / scale * np.sqrt(present / (present.max() + 1e-9)))
