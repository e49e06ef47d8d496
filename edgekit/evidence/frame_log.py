"""Pick each frame's outputs and inputs out of an application's log."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.evidence.logcat import strip_prefixes
from edgekit.report import InputError

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|nan|inf)"
# A label, then nothing but numbers. The label ends at the last "=" or ":", or at its last word.
_LABEL = re.compile(r".*[=:：]|(?:.*[^\W\d](?<![\d.]e)(?<!nan)(?<!inf)\d*(?=[ \t]))?", re.I)
_VALUES = re.compile(rf"[\s\[(]*+{_NUMBER}(?:[\s,;\[\]()]++{_NUMBER})*+[\s,;\])]*+", re.I)
_SEPARATORS = str.maketrans(",;[]()", "      ")
_INTEGER = re.compile(r"\d+")
_OUTPUT = re.compile(r"out(?!er)|result|score|prob|logit|pred|\by\b|输出|輸出|结果|結果", re.I)
_INPUT = re.compile(r"input|\b(?:in|x)\b|输入|輸入", re.I)
_NOT_DATA = re.compile(
    r"(?<![a-z])(?:ret|rc|status|code|err\w*|time\w*|ms|us|fps|cost|latency|elapsed|size|shape"
    r"|dims?|num|count|index|zp|scale|stride|id)(?![a-z])[^a-z]*$",
    re.I,
)


@dataclass
class _Series:
    """The lines that one print statement wrote."""

    lines: list[int] = field(default_factory=list)
    indices: list[tuple[int, ...]] = field(default_factory=list)
    values: list[list[str]] = field(default_factory=list)


def read_log(text: str) -> tuple[NDArray[Any] | None, NDArray[Any] | None]:
    """Outputs and inputs, a row for each frame. None where no label names them."""
    series = _series(text)
    inputs = [label for label in series if _INPUT.search(label) and not _OUTPUT.search(label)]
    outputs = [label for label in series if _OUTPUT.search(label)]
    if not outputs and not inputs:
        # Bare rows are a table; one label on many lines can only be the data.
        outputs = [label for label in series if label and len(series[label].lines) > 1]
        if len(outputs) != 1 or "" in series:
            return None, None
    elif "" in series and not outputs:
        outputs = [""]
    given = _joined([_frames(label, series[label]) for label in outputs])
    try:
        return given, _joined([_frames(label, series[label]) for label in inputs])
    except InputError:
        if given is None:
            raise
        return given, None


def _series(text: str) -> dict[str, _Series]:
    series: dict[str, _Series] = defaultdict(_Series)
    for number, line in enumerate(strip_prefixes(text).split("\n"), 1):
        label = match[0] if (match := _LABEL.match(line)) else ""
        if _VALUES.fullmatch(line, len(label)) and not _NOT_DATA.search(label):
            one = series[" ".join(_INTEGER.sub("#", label).split())]
            one.lines.append(number)
            one.indices.append(tuple(map(int, _INTEGER.findall(label[:200])[:8])))
            one.values.append(line[len(label) :].translate(_SEPARATORS).split())
    return series


def _frames(label: str, series: _Series) -> NDArray[Any]:
    starts = _starts(series)
    counts = np.add.reduceat([len(values) for values in series.values], starts)
    if (odd := np.flatnonzero(counts != counts[0])).size:
        line, count = series.lines[starts[odd[0]]], counts[odd[0]]
        raise InputError(
            f"line {line}: the frame printed as {label!r:.60} has {count} values, "
            f"but the first has {counts[0]}; remove frames that were cut short"
        )
    values = [value for line in series.values for value in line]
    return np.array(values, float).reshape(len(starts), -1)


def _starts(series: _Series) -> list[int]:
    """Which lines begin a frame: where an index starts again, or after other lines."""
    columns = zip(*series.indices, strict=False)
    cycling = [column for column in columns if any(a > b for a, b in pairwise(column))]
    if cycling:
        keys = list(zip(*cycling, strict=True))
        return [line for line, key in enumerate(keys) if key == keys[0]]
    runs = np.flatnonzero(np.diff(series.lines, prepend=-1) > 1)
    lengths = np.diff(runs, append=len(series.lines))
    counted = len(set(series.indices)) == len(series.indices)
    regular = len(runs) > 1 and np.mean(lengths == lengths[0]) >= 2 / 3 and not counted
    return runs.tolist() if regular else list(range(len(series.lines)))


def _joined(tables: list[NDArray[Any]]) -> NDArray[Any] | None:
    """Side by side, leaving out one-off lines and values that were printed twice."""
    kept: list[NDArray[Any]] = []
    most = max(map(len, tables), default=0)
    for table in (table for table in tables if len(table) > most / 2):
        if len(table) == most and not any(_same(table, other) for other in kept):
            kept.append(table)
    return np.hstack(kept) if kept else None


def _same(one: NDArray[Any], other: NDArray[Any]) -> bool:
    return one.shape == other.shape and np.allclose(one, other, 1e-3, 1e-3, equal_nan=True)
