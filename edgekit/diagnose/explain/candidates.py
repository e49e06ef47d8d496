"""The element types and arrangements that could account for a buffer's size."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from edgekit.diagnose.explain.placement import Buffer, Placement
from edgekit.diagnose.explain.sample import scattered
from edgekit.faults.storage import DTYPES, INTEGERS, Storage, channel_axis

_BLOCKS = (4, 8, 16, 32, 64)
_ALIGNMENTS = (2, 4, 8, 16, 32, 64, 128, 256)
_RARITY = {"float32": 0.0, "float16": 0.5, "int8": 0.5, "uint8": 0.6, "bfloat16": 0.7}


class Candidates:
    def __init__(self, shape: tuple[int, ...], buffer: Buffer) -> None:
        self.shape, self.buffer = shape, buffer

    def as_given(self) -> Placement:
        """Dense, in the stated type, or else in the one that the buffer's size suggests."""
        width = self.buffer.raw.size / math.prod(self.shape)
        fitting = (s for s in self._readings if s.element.itemsize == width)
        storage = self.buffer.declared or next(fitting, None) or next(iter(self._readings))
        return self._typed(Placement(self.shape), storage)

    @cached_property
    def credible(self) -> bool:
        """Whether the buffer is what it seems: plausible floats, and as many as expected."""
        stated = self.buffer.declared or Storage()
        if stated.dtype in INTEGERS:
            return False
        as_many = self.buffer.elements(stated).size == math.prod(self.shape)
        return as_many and _plausible(self.buffer, stated)

    def groups(self, thorough: bool) -> Iterator[list[Placement]]:
        """Likeliest first: those that fill the buffer in its stated type, then the others."""
        stated = [s for s in self._readings if s == self.buffer.declared]
        others = [s for s in self._readings if s not in stated]
        every = itertools.product((True, False), (stated, others))
        for fills, types in every if thorough else [(True, stated)]:
            if group := [p for storage in types for p in self._placements(storage, fills)]:
                yield group

    def retyped(self, placement: Placement) -> Iterator[Placement]:
        """As each other type of the same width."""
        own = Storage(placement.storage.dtype, placement.storage.big_endian)
        base = replace(placement, oddity=placement.oddity - self._oddity(placement, own))
        for storage in self._readings:
            if storage.element.itemsize == own.element.itemsize and storage != own:
                yield self._typed(base, storage)

    def _placements(self, storage: Storage, fills: bool) -> Iterator[Placement]:
        count = self.buffer.elements(storage).size
        if count < math.prod(self.shape) / (1 if fills else 64):
            return
        for base in _arrangements(self.shape, self.buffer.shape, count):
            oddity = base.oddity + self._readings.get(storage, 2)
            usual = oddity < (3 if base.extent < 1.5 * count else 2.2) and count <= 16 * base.extent
            exotic = not fills or (self.credible and storage != (self.buffer.declared or Storage()))
            if (base.extent == count) == fills and (usual or not exotic):
                yield self._typed(base, storage)

    def _typed(self, base: Placement, reading: Storage) -> Placement:
        storage = replace(base.storage, dtype=reading.dtype, big_endian=reading.big_endian)
        return replace(base, storage=storage, oddity=base.oddity + self._oddity(base, reading))

    def _oddity(self, base: Placement, reading: Storage) -> float:
        ragged = 1.2 * (base.extent != self.buffer.elements(reading).size)
        return ragged + (0 if reading == self.buffer.declared else self._readings.get(reading, 2))

    @cached_property
    def _readings(self) -> dict[Storage, float]:
        """Element types under which the bytes look like numbers, each with its oddity."""
        declared, found = self.buffer.declared, {}
        if declared and np.any(self.buffer.tolerance):
            return {declared: 0}  # The bytes behind printed numbers are ours, not the device's.
        for dtype, swapped in itertools.product(DTYPES, (False, True)):
            storage = Storage(dtype, swapped)
            if (storage.element.itemsize > 1 or not swapped) and _plausible(self.buffer, storage):
                oddity = _RARITY.get(dtype, 0.9 if dtype.startswith("u") else 0.8) + bool(declared)
                found[storage] = swapped + oddity * (not declared or dtype != declared.dtype)
        if declared and (declared in found or not any(s.dtype == declared.dtype for s in found)):
            found[declared] = 0
        return dict(sorted(found.items(), key=lambda item: item[1]))


def _plausible(buffer: Buffer, storage: Storage) -> bool:
    elements = buffer.elements(storage)
    if not elements.size or storage.dtype in INTEGERS:
        return bool(elements.size)
    start = elements[: max(elements.size // 4, 16)]  # The rest may never have been written.
    size = np.abs(storage.decode(start[scattered(start.size, 512)]).astype(float))
    size = size[(size != 0) & ~np.isinf(size)]
    return bool(((size > 1e-14) & (size < 1e10)).sum() >= 0.7 * size.size)


@lru_cache(8)
def _arrangements(shape: tuple[int, ...], hint: tuple[int, ...], count: int) -> list[Placement]:
    """Ways to keep `shape` in about `count` elements, the simplest of each distinct way."""
    found: dict[object, Placement] = {}
    dense = list(_dense(shape, hint, count))
    padded = [wider for base in dense if base.oddity < 2 for wider in _padded(base, count)]
    probes = np.unravel_index(scattered(math.prod(shape), 64), shape)
    for placement in sorted(dense + padded, key=lambda placement: placement.oddity):
        found.setdefault((placement.extent, placement.index(probes, count).tobytes()), placement)
    return list(found.values())


def _dense(shape: tuple[int, ...], hint: tuple[int, ...], count: int) -> Iterator[Placement]:
    for order, oddity in _orders(shape):
        yield Placement(shape, Storage(order=order), oddity=oddity)
        if len(shape) > 1 and (oddity < 1.5 or sum(n > 1 for n in shape) < 4):
            yield from _packed(shape, order, oddity, count)
    for mistaken, order in _mistaken_shapes(shape, hint):
        yield Placement(shape, Storage(order=order), mistaken, oddity=1.4)
    for axis in range(1, len(shape) - 2):  # Padding after whole volumes, as in a batch.
        rows, length = math.prod(shape[:axis]), math.prod(shape[axis:])
        if rows > 1 and count % rows == 0 and count // rows > length:
            yield Placement(shape, Storage(row_stride=count // rows), (rows, length), oddity=1.3)


def _orders(shape: tuple[int, ...]) -> Iterator[tuple[tuple[int, ...] | None, float]]:
    """Axis orders. Axes of length 1 stay where they are."""
    axes = [axis for axis, length in enumerate(shape) if length > 1]
    channels = channel_axis(shape)
    rest = [axis for axis in axes if axis != channels]
    usual = [axes[1:] + axes[:1], axes[-1:] + axes[:-1], axes[:-2] + axes[:-3:-1]]
    if channels in axes:
        usual += [[*rest, channels], [*rest[:-2], channels, *rest[-2:]]]
    yield None, 0.0
    for order in map(list, itertools.permutations(axes)) if len(axes) < 6 else usual:
        if order != axes:
            moved = dict(zip(axes, order, strict=True))
            yield tuple(moved.get(a, a) for a in range(len(shape))), 1.0 if order in usual else 1.5


def _packed(
    shape: tuple[int, ...], order: tuple[int, ...] | None, oddity: float, count: int
) -> Iterator[Placement]:
    usual = channel_axis(shape)
    stored = order or tuple(range(len(shape)))
    for axis in {usual, stored[1], stored[0], len(shape) - 1}:
        if (shape[axis] == 1 and axis != usual) or shape[axis] == math.prod(shape):
            continue
        lanes, left = divmod(count, math.prod(shape) // shape[axis])
        solved = [lanes] if not left and shape[axis] < lanes < 2 * shape[axis] + 64 else []
        for block in [*_BLOCKS, *solved, *[2] * (axis == usual and shape[axis] > 2)]:
            if axis == stored[-1] and (block < shape[axis] or axis != usual or len(shape) < 3):
                continue  # That is a padded row.
            storage = Storage(order=order, block=block, channels=None if axis == usual else axis)
            rare = 0.9 * (axis != usual) + 0.2 * (block not in _BLOCKS[:4])
            yield Placement(shape, storage, oddity=oddity + 1.05 + rare)


def _mistaken_shapes(
    shape: tuple[int, ...], hint: tuple[int, ...]
) -> Iterator[tuple[tuple[int, ...], tuple[int, ...]]]:
    """A transposition meant for another shape, as when planar data is taken for interleaved."""
    size, lengths = math.prod(shape), [n for n in shape if n > 1]
    sides = {*lengths, *hint}
    if len(lengths) < 2:
        sides |= set(range(2, 129))
    for batch in {1, shape[0]} if len(shape) > 3 else {1}:
        for side in sorted(sides):
            if size // batch > side > 1 and size // batch % side == 0:
                yield (batch, size // batch // side, side), (0, 2, 1)
                yield (batch, side, size // batch // side), (0, 2, 1)


def _padded(base: Placement, count: int) -> Iterator[Placement]:
    """`base` with longer rows and planes: aligned ones, and those that fill `count` exactly."""
    if base.stored_as or len(base.shape) < 2 or base.extent > count:
        return
    along, down = base.storage.padded_axes(base.shape)
    steps, height = base.steps, base.shape[down]
    pixel, row = steps[along], steps[along] * base.shape[along]
    if base.extent % (row * height) or row == base.extent:
        return
    planes = base.extent // (row * height)
    aligned = {_round_up(row, n * unit) for n in _ALIGNMENTS for unit in (1, pixel)}
    wider = np.arange(row, min(count // (planes * height), row + 4096) + 1)
    solved = {*wider[count // planes % wider == 0][:24].tolist(), count // (planes * height)}
    for stride in sorted(aligned | solved):
        plane = stride * height
        if planes * plane > count and count != base.extent:
            continue
        pitches = {plane, _round_up(plane, 4), _round_up(plane, 8), _round_up(plane, 16)}
        for pitch in {count // planes, *(pitches if stride == row and planes > 1 else {plane})}:
            fills = pitch * planes == count
            if pitch < plane or pitch == row * height or not (fills or stride in aligned):
                continue
            if pitch not in pitches and not fills:
                continue
            strides = (stride if stride > row else None, pitch if pitch > plane else None)
            storage = replace(base.storage, row_stride=strides[0], plane_stride=strides[1])
            oddity = base.oddity + 1.1 + 0.3 * all(strides) + 0.1 * (stride not in aligned)
            yield replace(base, storage=storage, oddity=oddity)
            top, left = (pitch // stride - height) // 2, (stride - row) // pixel // 2
            if fills and pitch % stride == 0 and (margin := top * stride + left * pixel):
                yield replace(base, storage=storage, margin=margin, oddity=oddity + 0.3)


def _round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple
