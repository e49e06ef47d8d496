"""Where in the device's buffer each expected value went, and as which type."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, cast

import numpy as np

from edgekit.diagnose.explain.sample import Array, Places, Sample, Tile, places_of
from edgekit.faults.storage import Storage

_strides = lru_cache(4096)(Storage.strides)


@dataclass(frozen=True, eq=False)
class Buffer:
    """What the device gave."""

    raw: Array
    declared: Storage | None = None
    """The type that it came as; None for bare bytes."""
    shape: tuple[int, ...] = ()
    tolerance: float | Array = 0.0
    trusted: int = sys.maxsize
    """Bytes from the start that are read at all. The rest may never have been written."""

    def elements(self, storage: Storage) -> Array:
        width = storage.element.itemsize
        return self.raw[: self.raw.size // width * width].view(storage.element)


@dataclass(frozen=True)
class Placement:
    """Values are reordered across channels, flipped, shifted, and then stored."""

    shape: tuple[int, ...]
    storage: Storage = field(default_factory=Storage)
    stored_as: tuple[int, ...] = ()
    """The shape that the values were mistaken for before they were stored."""
    channel_order: tuple[int, ...] = ()
    """Where each channel went."""
    flips: frozenset[int] = frozenset()
    shifts: tuple[int, ...] = ()
    offset: int = 0
    """Elements by which the whole buffer is late."""
    margin: int = 0
    """Padding ahead of the first value."""
    oddity: float = field(default=0.0, compare=False)
    """How unusual the storage is: roughly its number of faults."""

    @cached_property
    def channel_axis(self) -> int:
        return self.storage.channel_axis(self.shape)

    @cached_property
    def extent(self) -> int:
        """Elements in the buffer, padding included."""
        return _strides(self.storage, self.stored_as or self.shape)[1]

    @property
    def steps(self) -> list[int]:
        return _strides(self.storage, self.stored_as or self.shape)[0]

    @property
    def complexity(self) -> float:
        return self.oddity + self.moves

    @property
    def moves(self) -> float:
        """Roughly the number of flips, shifts and changes of channel order."""
        order = self.channel_order
        shuffled = len(order) > 4 and order != tuple(range(len(order)))[::-1]
        moves = bool(order) + 1.5 * shuffled + 1.1 * len(self.flips) + 1.3 * bool(self.offset)
        return moves + 1.2 * sum(map(bool, self.shifts))

    def index(self, places: Places, count: int) -> Array:
        """Element numbers in a buffer of `count` elements. They exceed it if it is too short."""
        moved = list(places)
        if self.channel_order:
            moved[self.channel_axis] = np.array(self.channel_order)[moved[self.channel_axis]]
        for axis in self.flips:
            moved[axis] = self.shape[axis] - 1 - moved[axis]
        for axis, steps in enumerate(self.shifts):
            if steps:
                moved[axis] = (moved[axis] + steps) % self.shape[axis]
        if self.stored_as:
            moved = list(np.unravel_index(np.ravel_multi_index(moved, self.shape), self.stored_as))
        index: Any = self.margin + self.offset
        for axis, (place, step) in enumerate(zip(moved, self.steps, strict=True)):
            if self.storage.block and axis == self.channel_axis:
                index = index + (place // self.storage.block * step + place % self.storage.block)
            else:
                index = index + (place if step == 1 else place * step)
        return np.asarray(index % max(count, self.extent) if self.offset else index)

    def holds(self, index: Array) -> Array:
        """Which elements of the buffer hold a value, rather than padding."""
        left, held = index - self.margin - self.offset, np.ones(index.shape, bool)
        axes = zip(self.steps, self.stored_as or self.shape, range(len(self.steps)), strict=True)
        block, channel = self.storage.block, np.zeros_like(index)
        for step, length, axis in sorted((a for a in axes if a[1] > 1), reverse=True):
            place, left = np.divmod(left, step)
            held &= place < length
            channel = place * block if axis == self.channel_axis else channel
        held &= channel + left < self.shape[self.channel_axis] if block else left == 0
        return held

    @property
    def offset_as_shifts(self) -> tuple[int, ...]:
        """The shifts along axes that differ from the offset only at the edges."""
        shifts, left = [0] * len(self.shape), self.offset
        for axis in (
            sorted(range(len(shifts)), key=lambda axis: -self.steps[axis])
            if not self.stored_as
            else ()
        ):
            if self.shape[axis] > 4:
                shifts[axis] = round(left / self.steps[axis])
                left -= shifts[axis] * self.steps[axis]
        return tuple(shifts)

    def wrapped(self, places: Places) -> Array:
        """Which places a shift pushed over an edge. They may be lost rather than wrapped round."""
        over = np.zeros(np.broadcast(*places).shape, bool)
        for axis, steps in enumerate(self.offset_as_shifts if self.offset else self.shifts):
            if steps:
                length = self.shape[axis]
                moved = (length - 1 - places[axis] if axis in self.flips else places[axis]) + steps
                over |= (moved < 0) | (moved >= length)
        return over


@dataclass(frozen=True, eq=False)
class Pairs:
    """Expected values, and what a placement reads for them."""

    places: Places
    expected: Array
    observed: Array
    absent: Array | None
    """True past the end of a short buffer, where `observed` is NaN."""
    expected_tolerance: float | Array
    observed_tolerance: float | Array


def read(buffer: Buffer, placement: Placement, places: Places) -> tuple[Array, Array | None]:
    """The stored numbers for `places`, and which of them lie past the end of the buffer."""
    elements = buffer.elements(placement.storage)
    index = placement.index(places, elements.size)
    values = placement.storage.decode(elements.take(index, mode="clip"))
    end = min(elements.size, buffer.trusted // elements.itemsize)
    if placement.extent <= end:
        return values, None
    return np.where(index >= end, np.nan, values), index >= end


def pair(sample: Sample, buffer: Buffer, placement: Placement, where: Places | Tile) -> Pairs:
    """Sampled places are paired in double precision; a tile in single, where that is exact."""
    tiled = isinstance(where[0], slice)
    places = places_of(cast("Tile", where)) if tiled else cast("Places", where)
    if tiled and (view := _view(buffer, placement)) is not None:
        observed, absent = placement.storage.decode(view[where]), None
    else:
        observed, absent = read(buffer, placement, places)
    expected = sample.values[where]
    real = np.result_type(expected, observed, np.float32) if tiled else np.dtype(float)
    ours, theirs = sample.tolerance, buffer.tolerance
    if isinstance(ours, np.ndarray):
        ours = ours[where]
    if isinstance(theirs, np.ndarray):
        theirs = theirs.take(placement.index(places, theirs.size), mode="clip")
    expected, observed = np.ascontiguousarray(expected, real), np.ascontiguousarray(observed, real)
    return Pairs(places, expected, observed, absent, ours, theirs)


def _view(buffer: Buffer, placement: Placement) -> Array | None:
    """The whole observed tensor, where strides alone can show it. That is faster than indexing."""
    storage, order = placement.storage, placement.channel_order
    plain = Placement(placement.shape, storage, flips=placement.flips, channel_order=order)
    backward = order == tuple(reversed(range(len(order))))
    short = placement.extent * storage.element.itemsize > min(buffer.raw.size, buffer.trusted)
    if placement != plain or storage.block or short or not backward:
        return None
    view = storage.gather(buffer.elements(storage), placement.shape)
    return np.flip(view, (*placement.flips, *[placement.channel_axis] * bool(order)))
