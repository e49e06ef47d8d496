"""What happened to each value: an activation, a straight line, rounding, clipping and noise."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from edgekit.diagnose.explain.placement import Pairs
from edgekit.diagnose.explain.sample import Array, Places
from edgekit.faults.values import logit, sigmoid, softmax

NOISE_REACH = 6.0
"""Standard deviations past which a difference is more than noise."""


@dataclass(frozen=True)
class Activation:
    name: str = ""
    missing: bool = False
    """The device left it out, rather than applying it once too often."""
    axis: int | None = None
    """The axis of a softmax."""
    resolution: float = 0.0
    """How far an expected probability may be off, which hides the logits of those near 0 or 1."""

    def sides(self, expected: Array, observed: Array, axis: int | None) -> tuple[Array, Array]:
        """Two arrays that differ by only a straight line. A softmax runs along their `axis`."""
        if not self.name:
            return expected, observed
        if axis is not None and not self.missing:
            return softmax(expected, axis), observed
        if not self.missing:
            return sigmoid(expected), observed
        known = expected.clip(*self.bounds)
        if axis is None:
            return logit(known) if self.name == "sigmoid" else known, observed
        # A softmax forgets a constant on each line, so measure both from the line's peak.
        peak = known.argmax(axis, keepdims=True)
        top, anchor = (np.take_along_axis(side, peak, axis) for side in (known, observed))
        return np.log(known / top), observed - anchor

    @property
    def bounds(self) -> tuple[float, float]:
        """Expected values beyond these say only that the device's value is beyond them too."""
        if not self.missing:
            return -math.inf, math.inf
        if self.name == "relu":
            return 0.0, math.inf
        low = min(max(1e-30, 100 * self.resolution), 0.05)
        return low, 1 - max(2e-3, low) if self.name == "sigmoid" else math.inf


@dataclass(frozen=True, eq=False)
class Curve:
    """observed = clip(gain x activation(expected) + offset), rounded to `step`, plus noise."""

    activation: Activation = Activation()
    gain: Any = 1.0
    offset: Any = 0.0
    axis: int | None = None
    """The axis along which `gain` and `offset` vary, if they do."""
    limits: tuple[float, float] = (-math.inf, math.inf)
    step: float = 0.0
    absolute: float = 0.0
    relative: float = 0.0
    """Rounding may move a value by `absolute` plus `relative` times its size."""
    noise: float = 0.0
    noise_share: float = 0.0
    noise_centre: float = 0.0
    """The deviation is `noise`, or where larger `noise_share` of the distance from this level."""

    @property
    def rescales(self) -> bool:
        return self.axis is not None or (self.gain, self.offset) != (1, 0)

    @property
    def clips(self) -> bool:
        return self.limits != (-math.inf, math.inf)

    def line_at(self, places: Places, real: Any = float) -> tuple[Any, Any]:
        if self.axis is None:
            return float(self.gain), float(self.offset)
        return self.gain.astype(real)[places[self.axis]], self.offset.astype(real)[
            places[self.axis]
        ]

    def compare(self, pairs: Pairs, axis: int | None) -> tuple[Array, Array]:
        """What the device should have given, and what it gave. A softmax runs along `axis`."""
        predicted, observed = self.activation.sides(pairs.expected, pairs.observed, axis)
        if self.rescales:
            gain, offset = self.line_at(pairs.places, predicted.dtype)
            predicted = predicted * gain
            predicted += offset
        if self.activation.missing:
            low, high = self.activation.bounds
            beyond = np.where(observed < predicted, pairs.expected <= low, pairs.expected >= high)
            observed = np.where(beyond & np.isfinite(observed), predicted, observed)
        return predicted.clip(*self.limits) if self.clips else predicted, observed

    def printing(self, pairs: Pairs) -> Array | float:
        """The difference that the last printed digit of each side allows."""
        if not np.any(pairs.expected_tolerance):
            return pairs.observed_tolerance
        gain: float | Array = abs(self.line_at(pairs.places)[0])
        return pairs.observed_tolerance + pairs.expected_tolerance * gain

    def rounding(self, predicted: Array, printing: Array | float) -> Array:
        return np.asarray(np.abs(predicted) * self.relative + (self.absolute + printing))

    def deviation(self, predicted: Array) -> Array:
        """The standard deviation of the noise at each value."""
        growing = np.abs(predicted - self.noise_centre) * float(self.noise_share)
        return np.asarray(np.maximum(growing, self.noise))

    def restore(self, observed: Array) -> Array:
        """A whole tensor in the expected one's units. What was clipped or lost stays so."""
        values, activation = observed, self.activation
        if self.rescales:
            values = observed.astype(np.result_type(observed, np.float32))
            gain, offset = self.line_at(np.ix_(*map(np.arange, values.shape)), values.dtype)
            values = (values - offset) / gain
        if activation.missing:
            if activation.name == "relu":
                return values.clip(0)
            forward = Activation(activation.name)
            return forward.sides(values, values, activation.axis)[0]
        if activation.name == "sigmoid":
            return logit(values.clip(1e-30, 1 - 1e-7))
        return np.log(values.clip(1e-30)) if activation.name == "softmax" else values
