"""Read a run of frames: an array, a list, a folder of numbered files, a raw file or a log."""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.evidence.frame_log import read_log
from edgekit.evidence.sources import as_path, read_text
from edgekit.evidence.tensors import Tensor, read, read_all
from edgekit.progress import track
from edgekit.report import InputError, brief

MOST_GATHERED_BYTES = 4 * 2**30
_LOG_SUFFIXES = ("", ".txt", ".log", ".logcat", ".out")
_DIGITS = re.compile(r"(\d+)")


@dataclass(frozen=True)
class Frames:
    values: NDArray[Any]
    """The frame axis is first."""
    typed: bool = True
    """False for bare bytes."""
    printed: bool = False
    """Read from text, so the element type says nothing about the device's."""
    inputs: NDArray[Any] | None = None
    """The inputs that a log printed beside its outputs."""


def read_frames(source: Any, shape: tuple[int, ...] | None = None, dtype: Any = None) -> Frames:
    """`shape` is that of one frame, or of the whole run."""
    path = as_path(source)
    if path and path.is_dir():
        return _gathered(_numbered_files(path), shape, dtype)
    if isinstance(source, list | tuple) and source and not _is_number(source[0]):
        return _gathered(source, shape, dtype)
    if path.suffix.lower() in _LOG_SUFFIXES and _is_text(path) if path else _is_paste(source):
        source = read_text(source)
        outputs, inputs = read_log(source)
        if (values := inputs if outputs is None else outputs) is not None:
            return Frames(_framed(values, shape), printed=True, inputs=inputs)
    elif isinstance(source, str) and source == "-":
        return read_frames(_standard_input(), shape, dtype)
    tensors = read_all(source)
    if len(tensors) > 1:
        return _gathered([tensors[name] for name in _in_order(list(tensors))], shape, dtype)
    tensor = _whole(read(next(iter(tensors.values())), dtype=dtype))
    values = _framed(tensor.values, shape) if tensor.typed else tensor.values
    return Frames(values, tensor.typed, isinstance(source, str) and not as_path(source))


def raw_type(raw: NDArray[Any], width: int, like: np.dtype[Any]) -> str:
    """The type of bytes that hold a value in every `width`, where the reference's is `like`."""
    if width == like.itemsize and like.kind != "f":
        return str(like.name)
    if width > 1:
        return f"float{8 * width}"
    # Read with the wrong sign, codes jump between the two ends of their range.
    codes = raw.ravel()[: 2**20]
    return "int8" if codes.view(np.int8).std() < codes.std() else "uint8"


def _is_number(item: object) -> bool:
    return isinstance(item, int | float | np.number | np.bool_)


def _is_paste(source: object) -> bool:
    return isinstance(source, str) and source != "-"


def _is_text(path: Path) -> bool:
    with path.open("rb") as file:
        return b"\0" not in file.read(4096)


def _standard_input() -> str | bytes:
    from edgekit.evidence.sources import read_bytes

    content = read_bytes(None)
    return content if b"\0" in content[:4096] else read_text(content) + "\n"


def _whole(tensor: Tensor) -> Tensor:
    if tensor.known is not None:
        raise InputError("a frame has values left out ('...'); print or save all of them")
    return tensor


def _framed(values: NDArray[Any], shape: tuple[int, ...] | None) -> NDArray[Any]:
    if not values.size:
        raise InputError("the run has no values")
    if shape is None:
        return np.atleast_1d(values)
    size = abs(math.prod(shape))
    if values.size % size:
        raise InputError(f"{values.size:,} values are not whole frames of shape {shape}")
    is_whole_run = -1 in shape or (size == values.size and len(shape) > 1)
    return values.reshape(shape if is_whole_run else (-1, *shape))


def _numbered_files(folder: Path) -> list[Path]:
    """The folder's one series of numbered files. Notes and hidden files are passed over."""
    series: dict[str, list[str]] = {}
    try:
        with os.scandir(folder) as entries:
            for entry in entries:
                stem = entry.name.rpartition(".")[0] or entry.name
                if entry.is_file() and _DIGITS.search(stem) and not entry.name.startswith("."):
                    series.setdefault(_DIGITS.sub("#", entry.name.lower()), []).append(entry.name)
    except OSError as error:
        raise InputError(f"cannot read {folder}: {error.strerror}") from None
    several = {name: files for name, files in series.items() if len(files) > 1} or series
    if len(several) != 1:
        found = brief(sorted(several)) if several else "none"
        raise InputError(f"{folder} must hold one series of numbered files, but has {found}")
    return [folder / name for name in _in_order(*several.values())]


def _in_order(names: list[str]) -> list[str]:
    """frame2 comes before frame10."""
    return sorted(names, key=lambda name: [int(digits[:30]) for digits in _DIGITS.findall(name)])


def _gathered(sources: Sequence[Any], shape: tuple[int, ...] | None, dtype: Any) -> Frames:
    """One source for each frame."""
    first = read(sources[0], dtype=dtype)
    if not first.values.size:
        raise InputError("the first frame has no values")
    if first.values.nbytes * len(sources) > MOST_GATHERED_BYTES:
        limit = MOST_GATHERED_BYTES >> 30
        raise InputError(f"separate frames are limited to {limit} GB; join them in one raw file")
    run = np.empty((len(sources), *first.values.shape), first.values.dtype)
    for index, source in enumerate(track(sources, "Reading frames")):
        values = _whole(read(source, dtype=dtype)).values
        if values.shape != first.values.shape:
            name = source.name if isinstance(source, Path) else f"frame {index}"
            raise InputError(f"{name} has shape {values.shape}, but the first has {run.shape[1:]}")
        if not np.can_cast(values.dtype, run.dtype):
            run = run.astype(np.result_type(run, values))
        run[index] = values
    if shape and first.typed:
        run = Tensor(run).fit(shape if run.size == math.prod(shape) else (len(run), *shape)).values
    return Frames(run, first.typed, bool(np.any(first.tolerance)))
