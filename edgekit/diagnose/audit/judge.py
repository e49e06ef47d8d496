"""Learn a run's noise, then say of each frame that stands out what happened to it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.diagnose.audit.copies import copied_spans, described
from edgekit.diagnose.audit.damage import Lines, Mend, Noise, line_sizes, mend_lines, mend_tear
from edgekit.diagnose.audit.run import CELL, Floats, Indices, Mask, Run, cell_sums, errors, freedom
from edgekit.diagnose.audit.timing import Timing, align
from edgekit.progress import track

_HIDING_NOISE = 0.015
MOST_NOISE = 0.45
"""Of the signal's spread. A typical frame that is further off does not match at all."""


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
    mends: dict[int, tuple[str, dict[str, Any]]] = field(default_factory=dict)
    unexplained: list[int] = field(default_factory=list)
    is_cache_inferred: bool = False
    """No frame shows a line by itself; stale lines are only the one cause that fits them all."""

    @property
    def relative_noise(self) -> float:
        return float(np.sqrt(self.typical[0] / self.signal[0]))

    @property
    def matches(self) -> bool:
        return self.relative_noise <= MOST_NOISE and self.typical[1] <= 0.25 * self.signal[1]


def judge(run: Run, itemsize: int, informative: Mask) -> Judgement:
    """`informative` frames are those whose error says something about the noise."""
    frames = np.arange(len(run.observed))
    fresh = frames[informative & (run.moved > 0)]
    fresh = fresh if fresh.size else frames[informative] if informative.any() else frames
    probes = run.sample(fresh)
    wanted = run.wanted(probes)
    sizes = np.abs(wanted[:, :: max(1, run.size // 4096)])
    floor = max(1e-5 * float(np.median(sizes[sizes > 0]) if sizes.any() else 1), 1e-15) ** 2
    timing = align(run, fresh, floor)
    signal = np.mean(errors(wanted - (wanted.mean() if run.size >= 8 else 0)), axis=0)
    signal = signal if signal[0] > floor * run.size else errors(np.ones(run.size, "f4"))
    left = _healthy_errors(run, timing, probes, itemsize, floor)
    noise, typical = _noise_of(left, floor, signal)
    measured = np.empty((len(frames), 2))
    for block in run.blocks(frames, "Comparing frames"):
        measured[block] = errors(run.seen(block) - run.wanted(timing.due[block]))
    sources = timing.due.clip(0, len(run.rows) - 1)
    result = Judgement(run, timing, noise, signal, typical, measured, sources)
    if result.matches:
        suspects = (measured > noise.limits).any(1) & (timing.due < len(run.rows))
        _mend(result, _place(result, frames[suspects]), itemsize)
        _blame_the_cache(result, itemsize)
        if result.relative_noise > _HIDING_NOISE and run.size >= 4 * CELL:
            _add_copies(result, itemsize)
    return result


def _blame_the_cache(result: Judgement, itemsize: int) -> None:
    """Where long runs of lines go stale, some reach an end of the buffer and some fill it."""
    run, due, noise = result.run, result.timing.due, result.noise
    runs = [one["run_length"] for kind, one in result.mends.values() if kind == "stale-lines"]
    kinds = {frame: kind for frame, (kind, _) in result.mends.items()}
    cut = [frame for frame, kind in kinds.items() if kind in ("torn-frame", "truncated")]
    whole = [at for at, kind in kinds.items() if kind == "blank"]
    whole += np.flatnonzero(result.sources < due.clip(max=len(run.rows) - 1)).tolist()
    has_cuts = len({result.mends[at][1]["at"] for at in cut}) > 1
    if max(runs, default=0) < 3 and not (has_cuts and (whole or runs)):
        return

    def as_lines(frame: int, lines: Lines) -> Mend | None:
        mend = mend_lines(run, run.seen(frame), due[frame], noise, lines)
        return mend if noise.allows(mend) and not mend.detail["foreign"] else None

    # Every cut must be on the edge of a line. Few of them are no reason to believe in long lines.
    longest = result.lines[0].width if runs else (128 if len(cut) > 3 else 64) // itemsize
    sizes = [Lines(longest >> halved) for halved in range(4) if longest * itemsize >> halved >= 32]
    if lines := next((one for one in sizes if all(as_lines(at, one) for at in cut[:32])), None):
        result.lines = [lines]
        for frame in track([*cut, *whole, *result.unexplained], "Examining lines"):
            if mend := as_lines(frame, lines):
                result.mends[frame], result.sources[frame] = (mend.kind, mend.detail), due[frame]
        result.mends = dict(sorted(result.mends.items()))
        result.is_cache_inferred = not runs


def _add_copies(result: Judgement, itemsize: int) -> None:
    run = result.run
    is_open = (run.moved > 0) & (result.sources == result.timing.due)
    is_open[list(result.mends)] = False
    noise = result.noise.variance**0.5
    copies = copied_spans(run, np.flatnonzero(is_open), result.sources, noise)
    has_lines = any(kind == "stale-lines" for kind, _ in result.mends.values())
    mends, result.lines = described(copies, run.size, itemsize, result.lines * has_lines)
    result.mends = dict(sorted((result.mends | mends).items()))


def _healthy_errors(
    run: Run, timing: Timing, probes: Indices, itemsize: int, floor: float
) -> Floats:
    """Differences of which most, at least, are noise alone."""
    seen, sources = run.seen(probes), timing.due[probes]
    # If most of the run is frozen, its middle frame is, and may be far from its source.
    middle = timing.seen[len(timing.seen) // 2]
    held = np.square(timing.wanted - middle).sum(1).argmin()
    for rival in (timing.nearest[probes], np.full(len(probes), held)):
        own, other = timing.distance(probes, sources), timing.distance(probes, rival)
        is_better = own > other * timing.margin(1)
        if timing.freedom >= 4 or is_better.mean() > 0.75:
            sources = np.where(is_better, rival, sources)
    left = seen - run.wanted(sources)
    typical = np.median(errors(left), axis=0)
    if run.size >= 2 * CELL and typical[1] > 100 * floor:
        mended = _if_most_are_damaged(run, probes[:12], sources[:12], left[:12], itemsize, floor)
        shrink = (np.median(errors(mended), axis=0) / typical).min()
        if shrink < (0.4 if freedom(left) >= 3 else 1e-4):
            return mended
    return left


def _noise_of(left: Floats, floor: float, signal: Floats) -> tuple[Noise, Floats]:
    """Limits come from the quieter half of the frames, where faults do not reach."""
    size, spread = left.shape[1], freedom(left)
    floors = floor * np.array([size, min(size, CELL)])
    low, typical, high = np.maximum(np.quantile(errors(left), [0.16, 0.5, 0.9], axis=0), floors)
    by_chance = 1.1 + 6 / spread**0.5 + 40 / spread**2
    factors = np.maximum(np.minimum((typical / low) ** 5, 30), [by_chance, max(by_chance, 2.5)])
    limits = typical * factors
    if spread < 4:
        # The noise of a few probabilities differs by orders of magnitude from frame to frame.
        limits = np.maximum(limits, np.minimum(0.04 * signal, 3 * high * (high / typical) ** 2))
    return Noise(float(typical[0] / size), limits), typical


def _if_most_are_damaged(
    run: Run, frames: Indices, sources: Indices, left: Floats, itemsize: int, floor: float
) -> Floats:
    """What is left once tears and lines are mended, on the guess that quiet cells are healthy."""
    quiet = float(np.quantile(cell_sums(np.square(left)), 0.75, method="lower"))
    quiet = max(quiet, floor * CELL)
    noise = Noise(quiet / CELL, np.array([np.inf, 8 * quiet]), is_guess=True)
    lines = line_sizes(run, frames[:3], sources[:3], noise, itemsize)[0]
    pairs = zip(run.seen(frames), sources, strict=True)
    return np.stack([_best_mend(run, seen, source, noise, lines).left for seen, source in pairs])


def _best_mend(run: Run, seen: Floats, source: int, noise: Noise, lines: Lines) -> Mend:
    options = mend_lines(run, seen, source, noise, lines), mend_tear(run, seen, source, noise)
    return min(options, key=lambda mend: mend.cost)


def _place(result: Judgement, suspects: Indices) -> Indices:
    """Find the suspects that are some other frame, whole. Returns the rest."""
    run, sources, rest = result.run, result.sources, []
    placed = -2
    for frame in track(suspects.tolist(), "Placing frames"):
        if placed == frame - 1 and np.array_equal(*run.observed[placed : frame + 1]):
            sources[frame], placed = sources[placed], frame
            continue
        seen = run.seen(frame)
        for source in (sources[max(frame - 1, 0)], result.timing.nearest[frame]):
            error = errors(seen - run.wanted(source))
            # It must fit the other frame, and by the measure that made it suspect, far better.
            is_better = (result.errors[frame] > np.maximum(1.5 * error, result.noise.limits)).any()
            if is_better and (error <= result.noise.limits).all():
                sources[frame], placed = source, frame
                break
        else:
            rest.append(frame)
    return np.array(rest, int)


def _mend(result: Judgement, suspects: Indices, itemsize: int) -> None:
    run, noise = result.run, result.noise
    suspects = suspects[result.timing.due[suspects] >= 0]
    if not suspects.size:
        return
    probes = run.sample(suspects, 24)
    result.lines = line_sizes(run, probes, result.sources[probes], noise, itemsize)
    for frame in track(suspects.tolist(), "Examining frames"):
        seen, source = run.seen(frame), int(result.sources[frame])
        # Noise grows with the signal, so a frame stronger than most is allowed more.
        slack = max(1.0, float((errors(run.wanted(source) - seen.mean()) / result.signal).min()))
        far = np.maximum(4 * slack * noise.limits, 1e-8 * result.signal)
        is_far = (result.errors[frame] > far).any()
        # A few noisy values are like some other few by chance.
        if run.size >= 8 and (result.timing.freedom >= 4 or is_far):
            mend = _best_mend(run, seen, source, noise, result.lines[0])
            gain = result.errors[frame] / np.maximum(errors(mend.left), noise.variance)
            odds = result.errors[frame, 0] / (2 * noise.variance) - mend.cost
            if noise.allows(mend, slack) and gain.max() > 1.5 and odds > 10:
                result.mends[frame] = mend.kind, mend.detail
                continue
        if is_far:
            result.unexplained.append(frame)
