"""Numbers as they were read, with what is known about them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.report import InputError

MOST_ELIDED_VALUES = 2**27
_ALIASES = {"float": "float32", "int": "int32", "bf16": "bfloat16"}
_ALIASES |= {f"{short}{bits}": f"float{bits}" for short in ("f", "fp") for bits in (16, 32, 64)}
_ALIASES |= {
    f"{short}{bits}": f"{kind}{bits}"
    for short, kind in (("u", "uint"), ("s", "int"), ("i", "int"))
    for bits in (8, 16, 32, 64)
}


@dataclass(frozen=True, eq=False)
class Tensor:
    values: NDArray[Any]
    name: str = ""
    typed: bool = True
    """False for bare bytes, which `values` holds flat as uint8."""
    shaped: bool = True
    """False where the source states no shape: `values` is flat, or broken as its lines were."""
    known: NDArray[np.bool_] | None = None
    """False where a print left values out. Those are NaN in `values`."""
    elided: tuple[tuple[int, int] | None, ...] = ()
    """For each printed axis, how many entries come before and after its "...", if it has one."""
    tolerance: float | NDArray[Any] = 0.0
    """Half of the last printed digit."""
    scale: float | None = None
    zero_point: int | None = None

    def fit(self, shape: tuple[int, ...]) -> Tensor:
        """The same values in `shape`. The ends of an elided print move to their true places."""
        if self.elided:
            return self._spread(shape)
        try:
            values = self.values.reshape(shape)
        except (ValueError, OverflowError):
            count = f"{self.values.size:,} {self.values.dtype.name} values"
            raise InputError(f"{count} do not fill the shape {shape}") from None
        tolerance = np.reshape(self.tolerance, shape) if np.ndim(self.tolerance) else self.tolerance
        return replace(self, values=values, tolerance=tolerance, shaped=True)

    def _spread(self, shape: tuple[int, ...]) -> Tensor:
        if not 0 < math.prod(shape) <= MOST_ELIDED_VALUES:
            raise InputError(
                f"a print with '...' needs a shape of 1 to {MOST_ELIDED_VALUES:,} values"
            )
        printed = self._printed_shape()
        full = _aligned(printed, self.elided, shape)
        source, target = (np.ix_(*map(_ends, lengths, self.elided)) for lengths in (printed, full))

        def moved(array: Any, fill: float) -> NDArray[Any]:
            result = np.full(full, fill)
            result[target] = np.broadcast_to(array, self.values.shape).reshape(printed)[source]
            return result.reshape(shape)

        tolerance = moved(self.tolerance, 0.0) if np.ndim(self.tolerance) else self.tolerance
        values, known = moved(self.values, np.nan), moved(True, False)
        return replace(self, values=values, known=known, tolerance=tolerance, shaped=True)

    def _printed_shape(self) -> tuple[int, ...]:
        """The shape of `values` with the axes of the print, which an earlier `fit` may have changed."""
        if self.values.ndim == len(self.elided) or len(self.elided) > 1:
            return self.values.shape
        return (self.values.size,)


def _ends(length: int, gap: tuple[int, int] | None) -> NDArray[np.intp]:
    index = np.arange(length)
    return index if gap is None else index[(index < gap[0]) | (index >= length - gap[1])]


def _aligned(
    printed: tuple[int, ...], gaps: tuple[tuple[int, int] | None, ...], shape: tuple[int, ...]
) -> tuple[int, ...]:
    """`shape` with the axes of the print. They may differ in axes of length 1."""
    lengths = [math.prod(shape)] if len(printed) == 1 else [n for n in shape if n > 1]
    full = []
    for shown, gap in zip(printed, gaps, strict=True):
        full.append(lengths.pop(0) if lengths and (shown > 1 or gap) else 1)
        if full[-1] < sum(gap) if gap else full[-1] != shown:
            break
    else:
        if not lengths:
            return tuple(full)
    raise InputError(f"the print with '...' cannot be of a tensor of shape {shape}")


def type_name(dtype: Any) -> str:
    """NumPy's name for an element type, or "bfloat16". "u8" and "f16" count bits, as in C."""
    if isinstance(dtype, str):
        dtype = _ALIASES.get(dtype.lower(), dtype.lower())
        if dtype == "bfloat16":
            return "bfloat16"
    try:
        found = np.dtype(dtype)
    except (TypeError, ValueError, SyntaxError):
        found = np.dtype(object)
    if found.kind not in "biuf":
        raise InputError(f"{dtype!r:.40} is not an element type such as int8, uint16 or float32")
    return str(found.name if found.isnative else found.str)
