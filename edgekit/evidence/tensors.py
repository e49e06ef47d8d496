"""Read a tensor from an array, a file, bytes or a paste."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.evidence.sources import as_path, parse_shape, read_text
from edgekit.evidence.tensor import Tensor, type_name

__all__ = ["Tensor", "load", "read", "read_all"]


def load(source: Any, shape: Any = None, dtype: Any = None) -> NDArray[Any]:
    return read(source, shape, dtype).values


def read(source: Any, shape: Any = None, dtype: Any = None) -> Tensor:
    tensor = next(iter(read_all(source).values()))
    if dtype is not None and not tensor.typed:
        tensor = replace(tensor, values=tensor.values.view(type_name(dtype)), typed=True)
    lengths = parse_shape(shape)
    return tensor.fit(lengths) if lengths and tensor.typed else tensor


def read_all(source: Any) -> dict[str, Tensor]:
    if isinstance(source, Tensor):
        return {source.name: source}
    path = as_path(source)
    if path and path.suffix == ".npy":
        return {path.stem: Tensor(np.asarray(np.load(path, mmap_mode="r")), path.stem)}
    if path and path.suffix == ".npz":
        return {name: Tensor(values, name) for name, values in np.load(path).items()}
    if isinstance(source, bytes) or (path and path.suffix != ".txt"):
        raw = np.frombuffer(path.read_bytes() if path else source, np.uint8)
        return {"": Tensor(raw, typed=False, shaped=False)}
    if path or isinstance(source, str):
        return {
            "": Tensor(np.array(read_text(source).replace(",", " ").split(), float), shaped=False)
        }
    return {"": Tensor(np.asarray(source))}
