"""How far one tensor is from another, in the terms that rounding can be judged by."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Gap:
    rms: float
    peak: float
    """The difference's root mean square and largest size; infinite for a wrong shape or NaN."""
    signal_rms: float
    signal_peak: float
    gain: float = 0.0
    """The share of the signal that the difference repeats. Noise has next to none."""

    @property
    def relative(self) -> float:
        return self.rms / self.signal_rms if self.signal_rms else float(self.rms > 0)


NO_GAP = Gap(0.0, 0.0, 0.0, 0.0)


def flat_pair(expected: Array, observed: Array) -> tuple[Array, Array]:
    """Both as flat floats, with zero where they agree on an infinity or a NaN."""
    first, second = _flat_floats(expected, observed)
    if not math.isfinite(peak(first)):
        agreed = ~np.isfinite(first) & ((first == second) | (np.isnan(first) & np.isnan(second)))
        # An infinite mask is often stored as the largest finite number.
        agreed |= np.isinf(first) & (second * np.sign(first) > 1e38)
        first, second = np.where(agreed, 0, first), np.where(agreed, 0, second)
    return first, second


def _flat_floats(expected: Array, observed: Array) -> tuple[Array, Array]:
    real = np.result_type(expected.dtype, observed.dtype, np.float32)
    return np.asarray(expected, real).ravel(), np.asarray(observed, real).ravel()


def peak(values: Array) -> float:
    return max(float(values.max(initial=0)), -float(values.min(initial=0)))


def is_halved(expected: Array, observed: Array) -> bool:
    """Whether `observed` is what half precision makes of `expected`, to its two smallest steps."""
    if expected.dtype.kind != "f" or expected.shape != observed.shape:
        return False
    fits = np.array_equal(observed.astype(np.float16), observed)
    return fits and np.allclose(observed, expected.astype(np.float16).astype(float), 0, 2**-23)


def holds_indices(tensor: Array) -> bool:
    return tensor.dtype.kind == "b" or (tensor.dtype.kind != "f" and tensor.itemsize > 2)


def sample(tensor: Array, count: int = 4096) -> Array:
    """Evenly spaced values. The stride is odd, so that it does not keep to one column."""
    return np.asarray(tensor.flat[:: tensor.size // count | 1])


def _sizes(values: Array) -> tuple[float, float]:
    largest = peak(values)
    if not math.isfinite(largest):
        return math.inf, math.inf
    if not largest:
        return 0.0, 0.0
    scale = 1.0 if 1e-12 < largest < 1e12 else largest  # Squares must stay within float32.
    scaled = values if scale == 1 else values / scale
    return scale * math.sqrt(float(np.einsum("i,i", scaled, scaled)) / values.size), largest


def gap(expected: Array, observed: Array) -> Gap:
    if expected.shape != observed.shape:
        return Gap(math.inf, math.inf, 1.0, 1.0)
    first, second = _flat_floats(expected, observed)
    if math.isinf((signal := _sizes(first))[0]):
        first, second = flat_pair(first, second)
        signal = _sizes(first)
    if math.isinf(signal[0]):
        return Gap(math.inf, math.inf, 1.0, 1.0)
    difference = second - first
    along = float(np.einsum("i,i", difference, first)) / (first.size * signal[0] ** 2 or math.inf)
    return Gap(*_sizes(difference), *signal, along)


def conformed(observed: Array, expected: Array) -> Array:
    """A runtime's output in the expected shape and type, as far as it fits them."""
    if observed.size == expected.size:
        observed = observed.reshape(expected.shape)
    if observed.dtype == expected.dtype:
        return observed
    converted = observed.astype(expected.dtype)
    if expected.dtype.kind in "fb" or np.array_equal(converted, observed):
        return converted
    return observed
