"""Learn a run's noise, then say of each frame that stands out what happened to it."""

from dataclasses import dataclass, field

import numpy as np

from edgekit.diagnose.audit.copies import copies
from edgekit.diagnose.audit.damage import Lines, Mend, Noise, Suspect, line_sizes
from edgekit.diagnose.audit.run import CELL, Floats, Indices, Mask, Run, cell_sums, errors, freedom
from edgekit.diagnose.audit.timing import Timing, align, changes
from edgekit.progress import track

_HIDING_NOISE = 0.015
_MOST_NOISE = 0.45
"""Of the signal's spread. Where a typical frame is further off, nothing in time can be judged."""


@dataclass
class Judgement:
    run: Run
    timing: Timing
    noise: Noise
    signal: Floats
    """What `errors` gives for a typical expected frame about its mean."""
    typical: Floats
    errors: Floats
    sources: Indices
    """The expected frame that each output turned out to be."""
    lines: list[Lines] = field(default_factory=list)
    mends: dict[int, Mend] = field(default_factory=dict)
    unexplained: list[int] = field(default_factory=list)
    is_cache_inferred: bool = False
    """No frame shows a line by itself; stale lines are only the one cause that fits them all."""

    @property
    def relative_noise(self) -> float:
        return float(np.sqrt(self.typical[0] / self.signal[0]))

    @property
    def matches(self) -> bool:
        return self.relative_noise <= _MOST_NOISE and self.typical[1] <= 0.25 * self.signal[1]

    def mended(self, *kinds: str) -> dict[int, Mend]:
        return {at: mend for at, mend in sorted(self.mends.items()) if mend.kind in kinds}

    def suspect(self, frame: int) -> Suspect:
        return Suspect(self.run, frame, int(self.timing.due[frame]), self.noise)


def judge(run: Run, itemsize: int, informative: Mask) -> Judgement:
    """`informative` frames are those whose error says something about the noise."""
    frames = np.arange(len(run.observed))
    fresh = next(
        frames[m] for m in (informative & (run.moved > 0), informative, frames >= 0) if m.any()
    )
    probes = run.sample(fresh)
    wanted = run.wanted(probes, run.columns)
    sizes = np.abs(wanted[:, :: max(1, wanted.shape[1] // 4096)])
    floor = max(1e-5 * float(np.median(sizes[sizes > 0]) if sizes.any() else 1), 1e-15) ** 2
    timing = align(run, fresh, floor)
    signal = _signal(wanted, floor) * [run.size / len(run.columns), 1]
    measured = run.errors(frames, timing.due)
    probes = run.sample(_moving(timing, fresh))
    healthy, spread = _healthy_errors(run, timing, probes, measured[probes], itemsize, floor)
    floors = floor * np.array([run.size, min(run.size, CELL)])
    typical, limits = _limits(healthy, floors, spread, signal)
    noise, sources = Noise(typical[0] / run.size, limits), timing.due.clip(0, len(run.rows) - 1)
    result = Judgement(run, timing, noise, signal, typical, measured, sources)
    if result.matches:
        suspects = (measured > limits).any(1) & (timing.due < len(run.rows))
        _mend(result, _place(result, frames[suspects]), itemsize)
        _blame_the_cache(result, itemsize)
        if result.relative_noise > _HIDING_NOISE and run.size >= 4 * CELL:
            _add_copies(result, itemsize)
    return result


def _moving(timing: Timing, frames: Indices) -> Indices:
    """Those that are not frozen. Under noise, a frozen frame is not equal to the last one."""
    moving = frames[4 * changes(timing.seen)[frames] >= timing.owed_changes()[frames]]
    return moving if moving.size and timing.freedom >= 4 else frames  # Few values pause by chance.


def _signal(wanted: Floats, floor: float) -> Floats:
    size = wanted.shape[1]
    signal: Floats = np.mean(errors(wanted - (wanted.mean() if size >= 8 else 0)), axis=0)
    return signal if signal[0] > floor * size else errors(np.ones(size, "f4"))


def _healthy_errors(
    run: Run, timing: Timing, probes: Indices, measured: Floats, itemsize: int, floor: float
) -> tuple[Floats, float]:
    """Errors of which most, at least, are noise alone, and how many values share them."""
    sources = timing.due[probes]
    nearest = timing.nearest[probes]
    # Most of the run may be frozen, and so far from its sources.
    is_better = timing.distance(probes, sources) > timing.distance(probes, nearest) * timing.margin(
        1
    )
    if timing.freedom >= 4 or is_better.mean() > 0.75:
        sources = np.where(is_better, nearest, sources)
        measured[is_better] = run.errors(probes[is_better], sources[is_better])
    left = run.seen(probes, run.columns) - run.wanted(sources, run.columns)
    typical, spread = np.median(measured, axis=0), freedom(left)
    # Most frames may be damaged. Mend some, on the guess that their quiet cells are healthy.
    cells = np.maximum(cell_sums(np.square(left)), floor * CELL)
    quiet = float(min(np.quantile(cells, 0.75, method="lower"), 100 * np.quantile(cells, 0.3)))
    if run.size >= 2 * CELL and typical[1] > max(100 * floor, 4 * quiet):
        guess = Noise(quiet / CELL, np.array([np.inf, 8 * quiet]))
        pairs = [*zip(probes, sources, strict=True)][:: -(-len(probes) // 9)]
        suspects = [Suspect(run, frame, source, guess) for frame, source in pairs]
        lines = line_sizes(suspects[1::2] or suspects, itemsize)[0]
        mended = np.array([suspect.mend(lines).left for suspect in suspects])
        if (np.median(mended, axis=0) / typical).min() < (0.4 if spread >= 3 else 1e-4):
            return mended, max(spread, run.size / CELL)
    return measured, spread


def _limits(
    healthy: Floats, floors: Floats, spread: float, signal: Floats
) -> tuple[Floats, Floats]:
    """The typical errors and the most. Both come from the quieter frames, which faults spare."""
    low, typical, high = np.quantile(np.maximum(healthy, floors), [0.16, 0.5, 0.9], axis=0)
    by_chance = 1.1 + 6 / spread**0.5 + 40 / spread**2
    factors = np.maximum(np.minimum((typical / low) ** 5, 30), [by_chance, max(by_chance, 2.5)])
    # The noise of a few probabilities differs by orders of magnitude from frame to frame.
    is_uneven = spread < 4 and typical[0] > floors[0]
    uneven = np.minimum(0.04 * signal, 3 * high * (high / typical) ** 2) * is_uneven
    return typical, np.maximum(typical * factors, uneven)


def _place(result: Judgement, suspects: Indices) -> Indices:
    """Find the suspects that are some other frame, whole. Returns the rest."""
    run, limits, sources = result.run, result.noise.limits, result.sources
    is_open = np.isin(np.arange(len(sources)), suspects)
    for attempt in ("held", "nearest", "held"):
        last_known = np.maximum.accumulate(np.arange(len(sources)) * ~is_open)
        rivals = sources[last_known] if attempt == "held" else result.timing.nearest
        frames = np.flatnonzero(is_open & (rivals != sources))
        left = run.errors(frames, rivals[frames])
        # It must fit the other frame, and by the measure that made it suspect, far better.
        is_better = (result.errors[frames] > np.maximum(1.5 * left, limits)).any(1)
        frames = frames[is_better & (left <= limits).all(1)]
        sources[frames], is_open[frames] = rivals[frames], False
    for frame in suspects[run.moved[suspects] == 0]:
        if not is_open[frame - 1] and result.timing.due[frame] > 0:
            sources[frame], is_open[frame] = sources[frame - 1], False
    # A lone frame between two gaps is in order, though too short a stretch to have been aligned.
    due, rises = result.timing.due, np.diff(sources) > 0
    lone = 1 + np.flatnonzero(rises[:-1] & rises[1:] & (sources == due)[:-2] & (sources == due)[2:])
    due[lone] = sources[lone]
    return np.flatnonzero(is_open & (due >= 0))


def _mend(result: Judgement, suspects: Indices, itemsize: int) -> None:
    run, noise = result.run, result.noise
    if suspects.size:
        result.lines = line_sizes([*map(result.suspect, run.sample(suspects, 24))], itemsize)
    for frame in track(suspects.tolist(), "Examining frames"):
        # Noise grows with the signal, so a frame stronger than most is allowed more.
        wanted = run.wanted(result.sources[frame], run.columns)
        slack = max(1.0, float((errors(wanted - wanted.mean()) / result.signal).min()))
        error = result.errors[frame]
        is_far = (error > np.maximum(4 * slack * noise.limits, 1e-8 * result.signal)).any()
        # A few noisy values are like some other few by chance.
        if run.size >= 8 and (result.timing.freedom >= 4 or is_far):
            mend = result.suspect(frame).mend(result.lines[0])
            gain = error / np.maximum(mend.left, noise.variance)
            odds = error[0] / (2 * noise.variance) - noise.cost(mend)
            if noise.allows(mend, slack) and gain.max() > 1.5 and odds > 10:
                result.mends[frame] = mend
                continue
        if is_far:
            result.unexplained.append(frame)


def _blame_the_cache(result: Judgement, itemsize: int) -> None:
    """Where long runs of lines go stale, some reach an end of the buffer and some fill it."""
    due = result.timing.due
    runs = [mend.run_length for mend in result.mended("stale-lines").values()]

    def as_lines(frame: int, lines: Lines) -> Mend | None:
        mend = result.suspect(frame).as_lines(lines)
        return mend if result.noise.allows(mend) and not mend.foreign else None

    for frame, mend in result.mended("truncated").items() if runs else ():
        result.mends[frame] = as_lines(frame, result.lines[0]) or mend
    cut = result.mended("torn-frame", "truncated")
    older = np.flatnonzero(result.sources < due.clip(max=len(result.run.rows) - 1))
    whole = [*result.mended("blank"), *older.tolist()]
    has_cuts = len({mend.cut for mend in cut.values()}) > 1
    if max(runs, default=0) < 3 and not (has_cuts and (whole or runs)):
        return
    # Every cut must be on the edge of a line. Few of them are no reason to believe in long lines.
    longest = result.lines[0].width if runs else (128 if len(cut) > 3 else 64) // itemsize
    sizes = [Lines(longest >> halved) for halved in range(4) if longest * itemsize >> halved >= 32]
    if lines := next((one for one in sizes if all(as_lines(at, one) for at in [*cut][:32])), None):
        result.lines, result.is_cache_inferred = [lines], not runs
        for frame in track([*cut, *whole, *result.unexplained], "Examining lines"):
            if mended := as_lines(frame, lines):
                result.mends[frame], result.sources[frame] = mended, due[frame]


def _add_copies(result: Judgement, itemsize: int) -> None:
    run, frames = result.run, np.arange(len(result.sources))
    due, is_open = result.timing.due, (run.moved > 0) & (result.timing.due >= 0)
    is_open[list(result.mends)] = False
    # A repeated output shows the scene of its first appearance, whatever was due.
    shown = due[np.maximum.accumulate(frames * (run.moved > 0))]
    mends, lines = copies(run, frames[is_open], shown, result.noise.variance**0.5, itemsize)
    result.lines = result.lines if result.mended("stale-lines") else [lines]
    result.mends |= mends
    result.sources[list(mends)] = due[list(mends)]
