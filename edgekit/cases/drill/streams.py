"""Drill cases from lessons 01 and 02: a run of frames through the model of the cache."""

from collections.abc import Collection
from dataclasses import replace
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgekit.cases import incoherence
from edgekit.cases.drill.puzzle import NOISE, Evidence, Fault, Puzzle, draw
from edgekit.faults import frames

_FRAMES = 60
_FAULTS = {
    "lag": Fault(
        "lag", "synchronous", "Compare each output with earlier answers.", "01_async_staleness"
    ),
    "frozen": Fault(
        "frozen", "new-extractor", "Compare the outputs with each other.", "01_async_staleness"
    ),
    "stale-lines": Fault(
        "stale-lines",
        "sync-output",
        "In a bad frame, where does the damage start?",
        "02_cache_incoherence",
    ),
}
_FIXES = {
    "synchronous": "Clear the async flag",
    "new-extractor": "Make a new extractor for every frame",
    "sync-output": "Sync the output from the device before reading it",
    "memset": "Clear the output buffer before each run",
}
_CLASHES = [("frozen", "lag"), ("frozen", "stale-lines")]


def _board(chance: Random) -> incoherence.Settings:
    """One on which a missing sync damages a few frames, one as no torn frame could be."""
    while True:
        line_bytes, seed = chance.choice([32, 64, 128]), chance.randrange(2**31)
        board = incoherence.Settings(pressure_kb=56, line_bytes=line_bytes, seed=seed)
        bad = np.flatnonzero(incoherence.bad_frames(board, _FRAMES))
        if len(bad) >= 3 and bad[-1] < _FRAMES - 3 and np.diff(bad).min() > 3:
            damaged = (incoherence.run_frames(board, range(n - 1, n + 1))[1] for n in bad)
            lines = (frame.wrong.reshape(-1, line_bytes).any(axis=1) for frame in damaged)
            if any(np.count_nonzero(np.diff(stale)) > 1 for stale in lines):
                return board


def make(chance: Random, level: int) -> Puzzle:
    kinds, depth = draw(chance, level, list(_FAULTS), _CLASHES), chance.choice([1, 1, 2])
    board = _board(chance)

    def run(fixes: Collection[str]) -> tuple[NDArray[Any], NDArray[Any]]:
        left = {kind for kind in kinds if _FAULTS[kind].fix not in fixes}
        settings = replace(
            board, invalidate_output="stale-lines" not in left, memset_output="memset" in fixes
        )
        made = incoherence.run_frames(settings, range(_FRAMES))
        observed = np.array([frame.observed for frame in made])
        observed = frames.lag(observed, depth) if "lag" in left else observed
        observed = frames.freeze(observed) if "frozen" in left else observed
        return np.array([frame.expected for frame in made]), observed

    expected, observed = run([])
    if level == 3:  # The desktop's float arithmetic is not the board's.
        noise = np.random.RandomState(board.seed).randn(*expected.shape) * NOISE * expected.std()
        expected = (expected + noise).astype(np.float32)
    return Puzzle(
        f"A customer says that the video output looks wrong at times. `observed` holds {_FRAMES} "
        "int8 frames from the board, and `expected` the desktop's outputs for the same inputs.",
        Evidence(expected=expected, observed=observed),
        [_FAULTS[kind] for kind in kinds],
        [*_FAULTS, "dropped-frame", "nondeterminism"],
        _FIXES,
        lambda fixes: np.array_equal(*run(fixes)),
        "Compute one error figure for each frame. Are all of them bad, or a few?",
        "edgekit.audit(observed, expected)",
    )
