"""Read one plane of a tensor straight from its buffer, at a cost that does not grow with it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from edgekit.diagnose.explain import gather
from edgekit.evidence.sources import parse_shape
from edgekit.evidence.tensors import read
from edgekit.faults.storage import Storage, channel_axis

MOST_SAMPLES = 256
"""Along each side: about the pixels that a plane gets on the screen."""


def plane_axes(shape: tuple[int, ...]) -> list[int]:
    """The last two axes that are longer than 1 and are not a photograph's channels."""
    channels_last = len(shape) > 2 and channel_axis(shape) == len(shape) - 1
    return [axis for axis in range(len(shape) - channels_last) if shape[axis] > 1][-2:]


@dataclass(frozen=True)
class Plane:
    values: NDArray[Any]
    """NaN where the buffer is too short."""
    size: tuple[int, int]
    """Before thinning."""
    first_byte: int


@dataclass(frozen=True)
class Buffer:
    raw: NDArray[np.uint8]
    storage: Storage
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: NDArray[Any]) -> Self:
        array = np.ascontiguousarray(array.view(np.uint8) if array.dtype == bool else array)
        return cls(array.reshape(-1).view(np.uint8), Storage(array.dtype.name), array.shape)

    @property
    def planes(self) -> int:
        return math.prod(self._outer_shape())

    def plane(self, number: int) -> Plane:
        shape, axes = self.shape, plane_axes(self.shape)
        index: list[Any] = list(np.unravel_index(number % self.planes, self._outer_shape()))
        for axis, across in zip(reversed(axes), [(1, -1), (-1, 1)], strict=False):
            count = min(shape[axis], MOST_SAMPLES)
            index[axis] = (np.arange(count) * shape[axis] // count).reshape(across)
        offsets = np.atleast_2d(self._offsets(index))
        element = self.storage.element
        codes = self.raw[: self.raw.size - self.raw.size % element.itemsize].view(element)
        values = np.full(offsets.shape, np.nan)
        if codes.size:
            with np.errstate(all="ignore"):
                found = self.storage.decode(codes.take(offsets, mode="clip"))
                np.copyto(values, found, where=offsets < codes.size)
        rows, columns = [1, 1, *(shape[axis] for axis in axes)][-2:]
        return Plane(values, (rows, columns), int(offsets[0, 0]) * element.itemsize)

    def _outer_shape(self) -> list[int]:
        axes = plane_axes(self.shape)
        return [1 if axis in axes else length for axis, length in enumerate(self.shape)]

    def _offsets(self, index: list[Any]) -> Any:
        steps, block, lane = self.storage.strides(self.shape)[0], self.storage.block, 0
        if block:
            axis = self.storage.channel_axis(self.shape)
            index[axis], lane = divmod(index[axis], block)
        return sum((place * step for place, step in zip(index, steps, strict=True)), lane)


def sides(given: Mapping[str, Any]) -> tuple[Buffer | None, Buffer]:
    """The two tensors as `explain` read them from its arguments, before any decoding."""
    shape, dtype = given.get("shape"), given.get("dtype")
    observed = read(given["observed"], dtype=dtype, attributes=given.get("attributes"))
    if "expected" not in given:
        alone = Buffer.of(observed.real())
        return None, Buffer(alone.raw, alone.storage, parse_shape(shape) or alone.shape)
    read_in = gather(given["expected"], observed, shape, dtype)
    device, expected = read_in.buffer, Buffer.of(read_in.expected)
    storage = device.declared or Storage("uint8")
    return expected, Buffer(device.raw, storage, device.shape or expected.shape)
