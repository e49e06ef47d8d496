"""A placement as findings: element type, byte order, layout, packing, padding, flips and shifts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from edgekit.diagnose.explain.placement import Buffer, Placement
from edgekit.faults.storage import Storage, channel_axis
from edgekit.report import Finding


def describe_placement(placement: Placement, buffer: Buffer, wanted: str) -> list[Finding]:
    """In the order in which to undo them. `raw` is the buffer and `x` the tensor so far."""
    parts = (
        _encoding(placement, buffer, wanted),
        _arrangement(placement, buffer),
        _moves(placement),
    )
    return [finding for part in parts for finding in part]


def _encoding(placement: Placement, buffer: Buffer, wanted: str) -> Iterator[Finding]:
    storage, given = placement.storage, buffer.declared
    just_bytes = given is None or (given.dtype == "uint8" and len(buffer.shape) < 2)
    unsurprising = {wanted, "float32" if "float" in wanted else wanted} if just_bytes else set()
    if storage.dtype not in unsurprising and storage.dtype != (given and given.dtype):
        taken = "" if given is None or just_bytes else f", but were read as {given.dtype}"
        fix = f'x = np.frombuffer(raw, "{storage.element.str}")'
        if storage.dtype == "bfloat16":
            fix += "\nx = (x.astype(np.uint32) << 16).view(np.float32)"
        summary = f"The elements are {storage.dtype}{taken}."
        yield Finding("dtype", "proven", summary, {"dtype": storage.dtype}, fix)
    if storage.big_endian != bool(given and given.big_endian):
        order = {"byte_order": "big" if storage.big_endian else "little"}
        summary = "The bytes of each element are in the opposite order."
        yield Finding("byte-order", "proven", summary, order, "x = x.byteswap()")


def _arrangement(placement: Placement, buffer: Buffer) -> Iterator[Finding]:
    storage, shape = placement.storage, placement.shape
    order = storage.order or tuple(range(len(shape)))
    if storage.block and _is_padded_axis(placement, buffer):
        axis = placement.channel_axis
        order = (*(a for a in order if a != axis), axis)
        summary = f"Axis {axis} is padded from {shape[axis]} to {storage.block} elements."
        fix = f"x = x.reshape(-1, {storage.block})[:, :{shape[axis]}]"
        yield Finding("padding", "proven", summary, {"channel_stride": storage.block}, fix)
    else:
        if padding := _padding(placement, buffer):
            yield padding
        if storage.block:
            yield _packing(placement, order)
    if placement.stored_as and storage.order:
        _, rows, columns = mistaken = placement.stored_as
        summary = f"The values were transposed as if they were {rows} rows of {columns}."
        fix = f"x = x.reshape(-1, {columns}, {rows}).transpose(0, 2, 1).reshape({shape})"
        yield Finding("layout", "proven", summary, {"mistaken_shape": mistaken}, fix)
    elif (moved := [axis for axis in order if shape[axis] > 1]) != sorted(moved):
        yield _layout(shape, order)


def _is_padded_axis(placement: Placement, buffer: Buffer) -> bool:
    """A single pack is also channels-last with padded channels; which name fits better?"""
    storage, shape, axis = placement.storage, placement.shape, placement.channel_axis
    if storage.block < shape[axis] or len(buffer.shape) > len(shape):
        return False
    already_last = (storage.order or range(len(shape)))[-1] == axis
    return (
        already_last or storage.block not in (4, 8, 16, 32) or len(buffer.shape) == len(shape) > 2
    )


def _layout(shape: tuple[int, ...], order: tuple[int, ...]) -> Finding:
    last = channel_axis(shape) == len(shape) - 1
    letters = {3: ("CHW", "HWC"), 4: ("NCHW", "NHWC")}.get(len(shape), ("", ""))[last]
    stored = tuple(shape[axis] for axis in order)
    summary = f"The axes are stored in the order {order}, as shape {stored}."
    evidence: dict[str, object] = {"order": order}
    if letters and (len(shape) == 4 or shape[0] > 1):
        evidence["layout"] = name = "".join(letters[axis] for axis in order)
        summary = f"The tensor is stored as {name} rather than {letters}."
        if name == "NHWC" and shape[1] in (4, 8, 16, 32):
            summary += f" With {shape[1]} channels, NC{shape[1]}HW{shape[1]} is the same layout."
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
    summary += " One pack is the same as channels last, padded." * (packs == 1)
    return Finding("channel-packing", "proven", summary, {"block": block, "axis": axis}, fix)


def _padding(placement: Placement, buffer: Buffer) -> Finding | None:
    storage, shape = placement.storage, placement.shape
    spare = buffer.elements(storage).size - placement.extent - max(placement.offset, 0)
    stated = buffer.declared and buffer.elements(buffer.declared).size
    parts, fixes, evidence = [], [], {}
    if spare > 0 and stated != placement.extent:
        parts.append(f"{spare:,} spare elements follow the tensor")
        fixes.append(f"x = x.ravel()[:{placement.extent}]")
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
    summary = "; ".join(parts).capitalize() + "."
    return Finding("padding", "proven", summary, evidence, "\n".join(fixes)) if parts else None


def _strides(storage: Storage, shape: tuple[int, ...]) -> list[tuple[str, int, int]]:
    strides = (storage.row_stride, storage.plane_stride)
    named = zip(("row", "plane"), storage.padded_axes(shape), strides, strict=False)
    return [(name, axis, stride) for name, axis, stride in named if stride][::-1]


def _length(placement: Placement, axis: int) -> int:
    block = placement.storage.block if axis == placement.channel_axis else 0
    return -(-(placement.stored_as or placement.shape)[axis] // (block or 1))


def _moves(placement: Placement) -> Iterator[Finding]:
    if placement.offset or placement.shifts:
        yield _shift(placement)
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


def _shift(placement: Placement) -> Finding:
    moved = {axis: steps for axis, steps in enumerate(placement.shifts) if steps}
    parts = [f"{steps:+} along axis {axis}" for axis, steps in moved.items()]
    fixes = [f"x = np.roll(x, {-steps}, axis={axis})" for axis, steps in moved.items()]
    if placement.offset:
        parts.append(f"{placement.offset:+} elements in the buffer")
        fixes.insert(0, f"x = np.roll(x, {-placement.offset})  # on the flat buffer, first")
    evidence = {"shifts": placement.shifts, "offset": placement.offset}
    summary = f"The values are shifted by {' and '.join(parts)}."
    return Finding("shift", "proven", summary, evidence, "\n".join(fixes))
