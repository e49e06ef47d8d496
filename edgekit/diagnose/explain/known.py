"""Recognise a fitted line as the step from one well-known image normalisation to another."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from edgekit.diagnose.explain.sample import Array, Sample
from edgekit.diagnose.explain.score import Fit
from edgekit.faults.values import NORMALISATIONS, Normalisation


@dataclass(frozen=True)
class Renormalised:
    """observed = gain x (the pixels under `used`) + offset, where `wanted` was meant."""

    wanted: Normalisation
    used: Normalisation
    gain: float = 1.0
    offset: float = 0.0

    @property
    def only_reordered(self) -> bool:
        """The right figures were used, on channels that had already been swapped."""
        return self.wanted.name == self.used.name


def recognise(sample: Sample, fit: Fit, rescaled: bool) -> Renormalised | None:
    """`rescaled` allows one more scale and offset afterwards, as quantisation brings."""
    curve, places = fit.curve, sample.places
    if curve.activation.name or (curve.axis is not None and curve.gain.size != 3):
        return None
    x = sample.picked
    channel = np.zeros(x.size, int) if curve.axis is None else places[curve.axis]
    gain, offset = curve.line_at(places)
    fitted = gain * x + offset
    best, allowed = None, 0.3 * curve.noise + 0.15 * curve.step + 5e-4 * fit.spread
    for wanted, used in _pairs(x, channel, curve.axis is not None):
        if wanted.name == used.name and not fit.placement.channel_order:
            continue
        pixels = x * _each(wanted.std, channel) + _each(wanted.mean, channel)
        guess = (pixels - _each(used.mean, channel)) / _each(used.std, channel)
        line = np.polyfit(guess, fitted, 1) if rescaled and np.ptp(guess) else (1.0, 0.0)
        miss = float(np.sqrt(np.mean((line[0] * guess + line[1] - fitted) ** 2)))
        if miss < allowed:
            best, allowed = Renormalised(wanted, used, *map(float, line)), 0.5 * miss - 1e-9
    return best


def _pairs(x: Array, channel: Array, colour: bool) -> Iterator[tuple[Normalisation, Normalisation]]:
    """Those whose first member could have given `x`, the one using most of 0..255 first."""
    known = [n for n in NORMALISATIONS if colour or len(n.mean) == 1]
    known += [replace(n, mean=n.mean[::-1], std=n.std[::-1]) for n in known if len(n.mean) > 1]
    pixels = {n: x * _each(n.std, channel) + _each(n.mean, channel) for n in known}
    possible = [n for n in known if pixels[n].min() > -3 and pixels[n].max() < 258]
    whole = {n: np.abs(pixels[n] - np.rint(pixels[n])).mean() < 0.02 for n in known}
    possible.sort(key=lambda n: (not whole[n], -np.ptp(pixels[n])))
    # A tensor that is already normalised can be normalised again, as if it held pixels.
    return itertools.product([*possible, *known[:2]], known)


def _each(figures: tuple[float, ...], channel: Array) -> Array:
    return np.resize(figures, 3)[channel]
