"""What repeats show: the same input should give the same output, and another input another."""

from hashlib import blake2b
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.diagnose.audit.run import Indices, Mask, Run
from edgekit.progress import track

_DEEPEST_LAG = 8
_COLUMNS = 256
_WINDOW = 2**14


def labels(frames: NDArray[Any]) -> Indices:
    """Equal frames get equal numbers, counted from 0 in order of appearance."""
    numbers: dict[bytes, int] = {}
    rows = frames.reshape(len(frames), -1)
    digests = (
        blake2b(rows[row].tobytes()).digest() for row in track(range(len(rows)), "Matching inputs")
    )
    return np.array([numbers.setdefault(digest, len(numbers)) for digest in digests])


def usual_outputs(observed: NDArray[Any], inputs: Indices) -> Indices:
    """For each input, the frame with its most usual output, at the lag that agrees best."""
    rows = observed.reshape(len(observed), -1)
    size = rows.shape[1]
    columns = np.sort(np.random.default_rng(0).choice(size, min(size, _COLUMNS), replace=False))
    sketch = _tamed(rows[:, columns])
    lag = _most_consistent_lag(sketch, inputs)
    is_new = np.append(True, (sketch[1:] != sketch[:-1]).any(1))
    usual = np.zeros(inputs.max() + 1, int)
    usual[inputs] = np.arange(len(inputs))
    order = np.argsort(inputs[: len(inputs) - lag], kind="stable")
    for group in np.split(order, np.flatnonzero(np.diff(inputs[order])) + 1):
        # Repeats do not vote, or a long freeze would become every input's usual output.
        members = group + lag
        members = members[is_new[members]] if is_new[members].any() else members
        members = members[:: max(1, len(members) // 15)]
        usual[inputs[group[0]]] = members[0] if len(members) < 3 else _central(rows, members)
    return usual


def _central(rows: NDArray[Any], members: Indices) -> int:
    """The member nearest to the others' median, so that a damaged one is not the standard."""
    distances = np.zeros(len(members))
    for at in range(0, rows.shape[1], _WINDOW):
        values = _tamed(rows[members, at : at + _WINDOW])
        distances += np.abs(values - np.median(values, axis=0)).sum(1)
    return int(members[distances.argmin()])


def _tamed(values: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(all="ignore"):
        return np.nan_to_num(values.astype(np.float32)).clip(-1e15, 1e15)


def _most_consistent_lag(sketch: NDArray[Any], inputs: Indices) -> int:
    order = np.argsort(inputs, kind="stable")
    pairs = np.stack([order[:-1], order[1:]])[:, np.diff(inputs[order]) == 0]
    pairs = pairs[:, :: max(1, pairs.shape[1] // 4096)]
    apart = float(np.abs(sketch - sketch[len(sketch) // 2]).sum(1).mean())
    scores = []
    for lag in range(min(_DEEPEST_LAG, len(inputs) - 2) + 1):
        # The frames before the queue has filled all answer the first input.
        start = np.stack([np.zeros(lag, int), np.arange(1, lag + 1)])
        first, second = np.hstack([pairs[:, pairs[1] + lag < len(inputs)] + lag, start])
        gaps = np.minimum(np.abs(sketch[first] - sketch[second]).sum(1), apart)
        gaps = gaps[: len(gaps) - lag] if len(gaps) > lag else gaps
        scores.append(float(gaps.mean()) if gaps.size else 0.0)
    good = [lag for lag, score in enumerate(scores) if score <= 1.5 * min(scores)]
    return good[0] if scores and scores[good[0]] < scores[0] / 2 else 0


def stuck(run: Run, change: NDArray[Any]) -> Mask:
    """Frames that repeat the one before to the bit, after a `change` that usually shows."""
    rows, moved = run.observed, run.moved
    moving = (moved > 0) & (change > 0)
    if not moving.any() or np.quantile(moved[moving], 0.25) < 24:
        return np.zeros(len(rows), bool)
    # A detector that sees nothing gives the same blank for any input.
    found: Mask = (moved == 0) & (change >= np.median(change[moving]) / 4)
    found[0] = False
    found[found] = [rows[frame].min() != rows[frame].max() for frame in np.flatnonzero(found)]
    return found
