"""A placement as findings: element type, byte order, layout, packing, padding, flips and shifts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from edgekit.diagnose.explain.placement import Buffer, Placement
from edgekit.faults.storage import Storage, channel_axis
from edgekit.report import Certainty, Finding

_USUAL_BLOCKS = (4, 8, 16)


def describe_placement(placement: Placement, buffer: Buffer, wanted: str) -> list[Finding]:
    """In the order in which to undo them. `raw` is the buffer and `x` the tensor so far."""
    stored = [*_encoding(placement, buffer, wanted), *_offset(placement)]
    stored += _arrangement(placement, buffer)
    if stored and stored[-1].kind not in ("layout", "channel-packing"):
        reshape = f"x = x.ravel()[:{math.prod(placement.shape)}].reshape({placement.shape})"
        stored[-1] = replace(stored[-1], fix=f"{stored[-1].fix}\n{reshape}")
    return [*stored, *_moves(placement)]


def _encoding(placement: Placement, buffer: Buffer, wanted: str) -> Iterator[Finding]:
    storage, given = placement.storage, buffer.declared
    just_bytes = given is None or (given.dtype == "uint8" and len(buffer.shape) < 2)
    unsurprising = {wanted, "float32" if "float" in wanted else wanted} if just_bytes else set()
    fix = f'x = np.frombuffer(raw, "{storage.element.str}")'
    if storage.dtype == "bfloat16":
        fix += "\nx = (x.astype(np.uint32) << 16).view(np.float32)"
    if storage.dtype not in unsurprising and storage.dtype != (given and given.dtype):
        taken = "" if given is None or just_bytes else f", but were read as {given.dtype}"
        summary = f"The elements are {storage.dtype}{taken}."
        yield Finding("dtype", "proven", summary, {"dtype": storage.dtype}, fix)
    if storage.big_endian != bool(given and given.big_endian):
        order = "big" if storage.big_endian else "little"
        summary = f"The elements are {order}-endian."
        yield Finding("byte-order", "proven", summary, {"byte_order": order}, fix)


def _offset(placement: Placement) -> Iterator[Finding]:
    if offset := placement.offset:
        summary = (
            f"The whole buffer is {abs(offset):,} elements {'late' if offset > 0 else 'early'}."
        )
        yield Finding("shift", "proven", summary, {"offset": offset}, f"x = np.roll(x, {-offset})")


def _arrangement(placement: Placement, buffer: Buffer) -> Iterator[Finding]:
    storage, shape, axis = placement.storage, placement.shape, placement.channel_axis
    order = storage.order or tuple(range(len(shape)))
    if order[-1] == axis != len(shape) - 1 and buffer.shape[len(shape) :] == (shape[axis],):
        order, storage = tuple(sorted(order)), replace(storage, block=shape[axis])  # One pack.
    yield from _padding(placement, buffer)
    certainty: Certainty = "proven"
    if storage.block:
        finding = _packing(replace(placement, storage=storage), order)
        if storage.block >= shape[axis] and len(buffer.shape) <= len(shape):
            finding = _single_pack(finding, placement, buffer)
        if finding.kind == "padding":
            order = (*(a for a in order if a != axis), axis)
        yield finding
        certainty = finding.certainty
    if placement.stored_as and storage.order:
        _, rows, columns = mistaken = placement.stored_as
        summary = f"The values were transposed as if they were {rows} rows of {columns}."
        fix = f"x = x.reshape(-1, {columns}, {rows}).transpose(0, 2, 1).reshape({shape})"
        yield Finding("layout", "proven", summary, {"mistaken_shape": mistaken}, fix)
    elif (moved := [axis for axis in order if shape[axis] > 1]) != sorted(moved):
        yield replace(_layout(shape, order), certainty=certainty)


def _single_pack(packing: Finding, placement: Placement, buffer: Buffer) -> Finding:
    """One pack is byte for byte a padded last axis, so only a stated shape tells them apart."""
    block, shape, axis = placement.storage.block, placement.shape, placement.channel_axis
    summary = f"Axis {axis} is padded from {shape[axis]} to {block} elements."
    fix = f"x = x.reshape(-1, {block})[:, :{shape[axis]}]"
    padding = Finding("padding", "proven", summary, {"channel_stride": block}, fix)
    already_last = (placement.storage.order or range(len(shape)))[-1] == axis
    if already_last or len(buffer.shape) == len(shape) or block not in (*_USUAL_BLOCKS, 32, 64):
        return padding
    if block in _USUAL_BLOCKS and sum(n > 1 for n in shape) > 2:
        same = " Channels last, padded, would give the same bytes."
        return replace(packing, certainty="likely", summary=packing.summary + same)
    same = f" One pack of {block} channels would give the same bytes."
    return replace(padding, certainty="likely", summary=summary + same)


def _layout(shape: tuple[int, ...], order: tuple[int, ...]) -> Finding:
    last = channel_axis(shape) == len(shape) - 1
    letters = {3: ("CHW", "HWC"), 4: ("NCHW", "NHWC")}.get(len(shape), ("", ""))[last]
    stored = tuple(shape[axis] for axis in order)
    summary = f"The axes are stored in the order {order}, as shape {stored}."
    evidence: dict[str, object] = {"order": order}
    if letters and (len(shape) == 4 or shape[0] > 1):
        evidence["layout"] = name = "".join(letters[axis] for axis in order)
        summary = f"The tensor is stored as {name} rather than {letters}."
        if name == "NHWC" and shape[1] in _USUAL_BLOCKS:
            summary += (
                f" With {shape[1]} channels, NC{shape[1]}HW{shape[1]} is another name for it."
            )
    undo = tuple(order.index(axis) for axis in range(len(shape)))
    return Finding("layout", "proven", summary, evidence, f"x = x.reshape{stored}.transpose{undo}")


def _packing(placement: Placement, order: tuple[int, ...]) -> Finding:
    shape, block, axis = placement.shape, placement.storage.block, placement.channel_axis
    stored, place = [shape[a] for a in order], order.index(axis)
    packs = -(-shape[axis] // block)
    split = (*stored[:place], packs, *stored[place + 1 :], block)
    merged = (*stored[:place], packs * block, *stored[place + 1 :])
    fix = f"x = np.moveaxis(x.reshape{split}, -1, {place + 1}).reshape{merged}"
    fix += f"[{':, ' * place}:{shape[axis]}]" * (packs * block > shape[axis])
    summary = f"Channels are packed in blocks of {block} (NC{block}HW{block}, or NC1HWC2)."
    return Finding("channel-packing", "proven", summary, {"block": block, "axis": axis}, fix)


def _padding(placement: Placement, buffer: Buffer) -> Iterator[Finding]:
    storage, shape = placement.storage, placement.shape
    spare = buffer.elements(storage).size - placement.extent
    stated = buffer.declared and buffer.elements(buffer.declared).size
    parts, fixes, evidence = [], [f"x = x.ravel()[:{placement.extent}]"] * (spare > 0), {}
    if spare > max(placement.offset, 0) and stated != placement.extent:
        parts.append(f"{spare:,} spare elements follow the tensor")
        evidence["trailing"] = spare
    if placement.margin:
        parts.append(f"{placement.margin:,} elements come before the first value")
        fixes.append(f"x = np.roll(x, {-placement.margin})")
        evidence["margin"] = placement.margin
    for name, axis, stride in _strides(storage, placement.stored_as or shape):
        used = placement.steps[axis] * _length(placement, axis)
        parts.append(f"each {name} of {used:,} elements is padded to {stride:,}")
        fixes.append(f"x = x.reshape(-1, {stride})[:, :{used}]")
        evidence[f"{name}_stride"] = stride
    if parts:
        summary = "; ".join(parts).capitalize() + "."
        yield Finding("padding", "proven", summary, evidence, "\n".join(fixes))


def _strides(storage: Storage, shape: tuple[int, ...]) -> list[tuple[str, int, int]]:
    strides = (storage.row_stride, storage.plane_stride)
    named = zip(("row", "plane"), storage.padded_axes(shape), strides, strict=False)
    return [(name, axis, stride) for name, axis, stride in named if stride][::-1]


def _length(placement: Placement, axis: int) -> int:
    block = placement.storage.block if axis == placement.channel_axis else 0
    return -(-(placement.stored_as or placement.shape)[axis] // (block or 1))


def _moves(placement: Placement) -> Iterator[Finding]:
    if shifts := placement.shifts:
        moved = " and ".join(f"{n:+} along axis {axis}" for axis, n in enumerate(shifts) if n)
        fix = f"x = np.roll(x, {tuple(-n for n in shifts)}, axis={tuple(range(len(shifts)))})"
        yield Finding(
            "shift", "proven", f"The values are shifted by {moved}.", {"shifts": shifts}, fix
        )
    if axes := tuple(sorted(placement.flips)):
        summary = f"The tensor is reversed along axis {' and '.join(map(str, axes))}."
        yield Finding("flip", "proven", summary, {"axes": axes}, f"x = np.flip(x, {axes})")
    if order := list(placement.channel_order):
        axis = placement.channel_axis
        fix = f"x = x.take({order}, axis={axis})"
        finding = Finding("channel-order", "proven", "", {"order": order, "axis": axis}, fix)
        if order in ([2, 1, 0], [2, 1, 0, 3]):
            yield replace(finding, summary="Red and blue are swapped: RGB against BGR.")
        elif order == sorted(order, reverse=True):
            fix = f"x = np.flip(x, {axis})"
            yield replace(finding, summary="The channels are in reverse order.", fix=fix)
        else:
            yield replace(finding, summary="The channels are in another order.")
