"""What an element type and a scale do to a tensor: clipping, rounding and lost detail."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.faults.storage import INTEGERS, Storage
from edgekit.progress import pulse
from edgekit.report import Finding, InputError

_FEWEST_STEPS = 16
"""A tensor that spans fewer steps of its integer type has lost most of its detail."""


def limits(storage: Storage) -> tuple[float, float]:
    """The least and the greatest real value that can be stored."""
    if storage.dtype in INTEGERS:
        low, high = float(np.iinfo(storage.dtype).min), float(np.iinfo(storage.dtype).max)
    else:
        high = float(np.finfo(storage.dtype.replace("bfloat16", "float32")).max)
        low = -high
    return (low - storage.zero_point) * storage.scale, (high - storage.zero_point) * storage.scale


def measure(values: NDArray[Any], storage: Storage) -> tuple[dict[str, Any], list[Finding]]:
    """Facts about the round trip, and a finding if it does more than round."""
    low, high = float(values.min()), float(values.max())
    integer = storage.dtype in INTEGERS
    if integer and not math.isfinite(high - low):
        raise InputError(f"the tensor has NaN or infinity, which {storage.dtype} cannot hold")
    clipped, worst = _round_trip(values, storage)
    facts = {
        "clipped": clipped,
        "max_error": worst,
        "range": [low, high],
        "limits": limits(storage),
    }
    held = "{:.4g}..{:.4g}".format(*limits(storage))
    if clipped:
        kind = "fp16-overflow" if storage.dtype == "float16" else "saturation"
        fate = "clipped" if integer else "made infinite"
        cause = f"{clipped:,} of {values.size:,} values lie outside {held} and are {fate}."
    elif integer and worst > (high - low or abs(high)) / (2 * _FEWEST_STEPS):
        kind = "quantisation"
        cause = f"The values span {low:.4g}..{high:.4g}, but one step is {storage.scale:.4g}."
    else:
        return facts, []
    fix = "Use float32, or scale the values down."
    if integer:
        factor, zero_point = fitting(low, high, storage.dtype)
        fix = f"Check the preprocessing, or use quant_factor={factor:.7g}, zero_point={zero_point}."
    evidence = {"scale": storage.scale, "zero_point": storage.zero_point, **facts}
    return facts, [Finding(kind, "proven", cause, evidence, fix)]


def fitting(low: float, high: float, dtype: str) -> tuple[float, int]:
    """A quant factor and zero point with which `dtype` covers low..high."""
    codes = np.iinfo(dtype)
    reach = max(-low, high) or 1.0
    reach = 1.0 if 0.25 < reach < 1 else reach  # Most likely one sample of data that reaches 1.
    if low >= 0 or codes.min < 0:
        return codes.max / reach, 0
    return codes.max // 2 / reach, codes.max // 2 + 1


def _round_trip(values: NDArray[Any], storage: Storage) -> tuple[int, float]:
    """How many values clip, and the largest error among finite ones."""
    lowest, highest = limits(storage)
    slack = storage.scale * 0.501
    clipped, worst = 0, 0.0
    for block in np.nditer(values, ["external_loop", "buffered"], buffersize=2**16):
        pulse()
        source = np.asarray(block)
        wide, back = source.astype(np.float64), storage.decode(storage.encode(source))
        if storage.dtype in INTEGERS:
            clipped += int(np.count_nonzero((wide < lowest - slack) | (wide > highest + slack)))
        else:
            clipped += int(np.count_nonzero(np.isinf(back) & np.isfinite(wide)))
        with np.errstate(invalid="ignore"):
            error = np.abs(wide - back)
        worst = max(worst, float(np.fmax.reduce(error, initial=0)))
    return clipped, worst
