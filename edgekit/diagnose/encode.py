"""Write the raw file that a device expects, and say what the encoding costs."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.diagnose.encode_loss import limits, measure
from edgekit.diagnose.encode_target import Target, as_planes, from_rknn, from_tidl
from edgekit.evidence import tidl
from edgekit.evidence.sources import read_text
from edgekit.evidence.tensor import Tensor, type_name
from edgekit.evidence.tensors import load, read
from edgekit.faults.storage import INTEGERS, Storage
from edgekit.faults.values import Normalisation
from edgekit.files import write_new
from edgekit.report import Images, InputError, Report

MOST_BYTES = 2**32


@dataclass(kw_only=True, repr=False, eq=False)
class Encoded(Report):
    data: bytes


def encode(
    tensor: Any,
    out: Any = None,
    *,
    dtype: Any = None,
    scale: Any = None,
    quant_factor: Any = None,
    zero_point: Any = None,
    layout: str | None = None,
    block: Any = None,
    row_stride: Any = None,
    channel_order: str | None = None,
    mean: Any = None,
    std: Any = None,
    config: Any = None,
    attributes: Any = None,
    shape: Any = None,
    source_dtype: Any = None,
    source_layout: str | None = None,
    overwrite: bool = False,
) -> Encoded:
    """Encode `tensor`, the values that the network should see, and write them to `out` if given.

    code = round(((x - mean) / std) / scale) + zero_point, where `quant_factor` is 1 / `scale`.
    A TIDL `config` or an RKNN `attributes` line supplies whatever is not given here.
    `shape`, `source_dtype` and `source_layout` describe the source where it does not say.
    """
    source = _source(tensor, shape, source_dtype)
    notes: list[str] = []
    target = _device(source, config, attributes, notes)
    target = _with_quantisation(target, dtype, scale, quant_factor, zero_point)
    target = _with_layout(target, layout, block, row_stride)
    swap = _swaps_channels(channel_order, target.bgr and source.is_image)
    own = (
        None
        if mean is None and std is None
        else Normalisation("own", _figures(mean, "mean", 0), _figures(std, "std", 1))
    )
    values = source.values
    if swap or target.layout or target.row_stride or (own and len(own.mean + own.std) > 2):
        values, came_in = as_planes(source, target.shape, _layout_name(source_layout))
        target = replace(target, layout=target.layout or came_in)
    pixels = own is None and _holds_pixels(values)
    storage = _storage(target, "uint8" if own is None and values.dtype == np.uint8 else "float32")
    values = _prepared(values, own, swap)
    if pixels and target.shape and np.allclose(limits(storage), (0, 1), atol=0.01):
        values = values / np.float32(255)
        notes.append("The device's range is 0..1, so the pixels were divided by 255.")
    elif target.normalisation and not pixels:
        values = _per_channel(target.normalisation, values).undo(values, 1)
        notes.append(
            "TIDL applies inMean and inScale itself, so the file holds the values before them."
        )
    report = _encoded(values, storage, target.float_file, notes)
    report.sources = {"tensor": tensor, "config": config, "attributes": attributes}
    if out is not None:
        report.facts["file"] = str(write_new(out, report.data, overwrite=overwrite))
    return report


def _source(tensor: Any, shape: Any, dtype: Any) -> Tensor:
    source = read(tensor, shape, dtype)
    if source.elided:
        raise InputError("the print leaves values out ('...'); encode needs them all")
    values = source.real() if source.typed else load(source, shape)
    return replace(
        source, values=np.atleast_1d(values.view(np.uint8) if values.dtype == bool else values)
    )


def _device(source: Tensor, config: Any, attributes: Any, notes: list[str]) -> Target:
    if config is not None and attributes is not None:
        raise InputError("give a TIDL config or an RKNN attribute line, not both")
    if config is not None:
        parsed = config if isinstance(config, tidl.Config) else tidl.parse_config(read_text(config))
        notes += [f"Config line {slip.line}: {slip.cause}." for slip in parsed.slips]
        return from_tidl(parsed, source)
    if attributes is None:
        return Target()
    target = from_rknn(attributes, source)
    notes.append("This is the model's own encoding: pass it with pass_through = 1.")
    return target


def _with_quantisation(
    target: Target, dtype: Any, scale: Any, factor: Any, zero_point: Any
) -> Target:
    if scale is not None and factor is not None:
        raise InputError("give a scale or a quant factor, not both; one is the other's reciprocal")
    if dtype is not None:
        target = replace(target, dtype=type_name(dtype), float_file=False)
        if target.dtype not in INTEGERS:
            target = replace(target, scale=1.0, zero_point=0)
    if factor is not None:
        target = replace(target, scale=1 / _positive(factor, "quant factor"))
    if scale is not None:
        target = replace(target, scale=_positive(scale, "scale"))
    if zero_point is not None:
        target = replace(target, zero_point=_whole(zero_point, "zero point"))
    if target.dtype is None and (target.scale, target.zero_point) != (1, 0):
        raise InputError("a scale or zero point needs a dtype, such as uint8")
    return target


def _with_layout(target: Target, layout: str | None, block: Any, row_stride: Any) -> Target:
    name = _layout_name(layout) or target.layout
    if packed := re.fullmatch(r"NC(\d{1,4})HW\1", name or ""):
        name, block = "NC1HWC2", packed[1]
    block = target.block if block is None else _whole(block, "block")
    if name not in (None, "NCHW", "NHWC", "NC1HWC2"):
        raise InputError(f"the layout is NCHW, NHWC, NC4HW4 or NC1HWC2, not {layout!r}")
    if (name == "NC1HWC2" and block < 1) or (name == "NHWC" and block):
        raise InputError("NC1HWC2 needs a block, the channels in each pack, and NHWC takes none")
    stride = target.row_stride if row_stride is None else _whole(row_stride, "row stride")
    return replace(target, layout="NC1HWC2" if block else name, block=block, row_stride=stride)


def _layout_name(layout: str | None) -> str | None:
    name = None if layout is None else str(layout).upper()
    return f"N{name}" if name in ("CHW", "HWC") else name


def _swaps_channels(order: str | None, default: bool) -> bool:
    if order is not None and str(order).upper() not in ("RGB", "BGR"):
        raise InputError(f"the channel order is RGB or BGR, not {order!r}")
    return default if order is None else order.upper() == "BGR"


def _figures(given: Any, what: str, default: float = 0) -> tuple[float, ...]:
    """Numbers from a number, a sequence, or text such as "0.5,0.5,0.5" or "1/255"."""
    if given is None:
        return (default,)
    words = given.replace(",", " ").split() if isinstance(given, str) else np.ravel(given)
    try:
        fractions = [
            str(word).partition("/") if isinstance(word, str) else (word, "", "") for word in words
        ]
        figures = tuple(float(top) / float(bottom or 1) for top, _, bottom in fractions)
    except (ValueError, TypeError, ZeroDivisionError):
        figures = ()
    if not figures or not all(abs(figure) < 1e30 for figure in figures):
        raise InputError(f"the {what} must be a finite number, not {given!r:.40}")
    return figures


def _positive(given: Any, what: str) -> float:
    figure, *others = _figures(given, what)
    if others or figure < 1e-30:
        raise InputError(f"the {what} must be one positive number, not {given!r:.40}")
    return figure


def _whole(given: Any, what: str) -> int:
    figure, *others = _figures(given, what)
    if others or not figure.is_integer():
        raise InputError(f"the {what} must be one whole number, not {given!r:.40}")
    return int(figure)


def _holds_pixels(values: NDArray[Any]) -> bool:
    if values.dtype == np.uint8:
        return True
    return bool(16 < values.max() <= 255 and values.min() >= 0 and (values % 1 == 0).all())


def _storage(target: Target, default_dtype: str) -> Storage:
    return Storage(
        target.dtype or default_dtype,
        order=(0, 2, 3, 1) if target.layout == "NHWC" else None,
        block=target.block,
        row_stride=target.row_stride,
        scale=target.scale,
        zero_point=target.zero_point,
        channels=1 if target.layout else 0,
    )


def _prepared(values: NDArray[Any], own: Normalisation | None, swap: bool) -> NDArray[Any]:
    if own:
        if 0 in own.std:
            raise InputError("the std cannot be 0")
        values = _per_channel(own, values).apply(values, min(1, values.ndim - 1))
    if swap and values.shape[1] != 3:
        raise InputError(f"BGR needs 3 channels, and there are {values.shape[1]}")
    return values[:, ::-1] if swap else values


def _per_channel(normalisation: Normalisation, values: NDArray[Any]) -> Normalisation:
    for count in {len(normalisation.mean), len(normalisation.std)} - {1}:
        if count != values.shape[1]:
            raise InputError(f"there are {count} means or scales for {values.shape[1]} channels")
    return normalisation


def _encoded(values: NDArray[Any], storage: Storage, float_file: bool, notes: list[str]) -> Encoded:
    in_file = replace(storage, dtype="float32", scale=1.0, zero_point=0) if float_file else storage
    if (size := in_file.size(values.shape)) > MOST_BYTES:
        raise InputError(f"the file would be {size:,} bytes; the limit is {MOST_BYTES >> 30} GB")
    facts, findings = measure(values, storage)
    data = in_file.pack(values).tobytes()
    facts |= {
        "bytes": size,
        "dtype": storage.dtype,
        "shape": values.shape,
        "storage": vars(in_file),
    }

    def pictures() -> list[Images]:
        plane = values[(0,) * (values.ndim - 2)]
        back = storage.decode(storage.encode(plane))
        return [Images({"source": plane, "read back": back})] if plane.ndim == 2 else []

    return Encoded(
        tool="encode",
        verdict="fault" if findings else "clean",
        summary=f"{size:,} bytes of {in_file.dtype}, starting {data[:4].hex(' ').upper()}; "
        f"{facts['clipped']:,} values clipped, largest round-trip error {facts['max_error']:.3g}.",
        findings=findings,
        notes=notes,
        facts=facts,
        pictures=pictures,
        data=data,
    )
