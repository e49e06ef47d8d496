"""Learn a run's noise, then say of each frame that stands out what happened to it."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from edgekit.diagnose.audit.damage import Lines, Mend, Noise, line_sizes, mend_lines, mend_tear
from edgekit.diagnose.audit.run import CELL, Floats, Indices, Mask, Run, cell_sums, errors, freedom
from edgekit.diagnose.audit.timing import Timing, align
from edgekit.progress import track

MOST_NOISE = 0.25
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

    @property
    def relative_noise(self) -> float:
        return float(np.sqrt(self.typical[0] / self.signal[0]))

    @property
    def matches(self) -> bool:
        return self.relative_noise <= MOST_NOISE and self.typical[1] <= 0.15 * self.signal[1]

    def fits(self, difference: Floats, slack: float = 1) -> bool:
        return bool((errors(difference) <= self.noise.limits * slack).all())


def judge(run: Run, itemsize: int, informative: Mask) -> Judgement:
    """`informative` frames are those whose error says something about the noise."""
    frames = np.arange(len(run.observed))
    probes = run.sample(frames[informative] if informative.any() else frames)
    wanted = run.wanted(probes)
    sizes = np.abs(wanted[:, :: max(1, run.size // 4096)])
    floor = max(1e-5 * float(np.median(sizes[sizes > 0]) if sizes.any() else 1), 1e-15) ** 2
    timing = align(run, floor)
    signal = np.mean(errors(wanted - (wanted.mean() if run.size >= 8 else 0)), axis=0)
    signal = signal if signal[0] > floor * run.size else errors(np.ones(run.size, "f4"))
    noise, typical = _learn_noise(run, timing, probes, itemsize, floor, signal)
    measured = np.empty((len(frames), 2))
    for block in run.blocks(frames, "Comparing frames"):
        measured[block] = errors(run.seen(block) - run.wanted(timing.due[block]))
    sources = timing.due.clip(0, len(run.rows) - 1)
    result = Judgement(run, timing, noise, signal, typical, measured, sources)
    if result.matches:
        suspects = (measured > noise.limits).any(1) & (timing.due < len(run.rows))
        _mend(result, _place(result, frames[suspects]), itemsize)
    return result


def _learn_noise(
    run: Run, timing: Timing, probes: Indices, itemsize: int, floor: float, signal: Floats
) -> tuple[Noise, Floats]:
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
    noise, typical = _noise_of(left, floor, signal)
    if run.size >= 2 * CELL and typical[1] > 100 * floor:
        mended = _if_most_are_damaged(run, probes[:12], sources[:12], left[:12], itemsize, floor)
        shrink = (np.median(errors(mended), axis=0) / typical).min()
        if shrink < (0.4 if freedom(left) >= 3 else 1e-4):
            return _noise_of(mended, floor, signal)
    return noise, typical


def _noise_of(left: Floats, floor: float, signal: Floats) -> tuple[Noise, Floats]:
    """Limits come from the quieter half of the frames, where faults do not reach."""
    size, spread = left.shape[1], freedom(left)
    floors = floor * np.array([size, min(size, CELL)])
    low, typical = np.maximum(np.quantile(errors(left), [0.16, 0.5], axis=0), floors)
    by_chance = 1.1 + 6 / spread**0.5 + 40 / spread**2
    factors = np.maximum(np.minimum((typical / low) ** 5, 30), [by_chance, max(by_chance, 2.5)])
    limits = typical * factors
    if spread < 4 and typical[0] > 1e-8 * signal[0]:
        # The noise of a few probabilities differs by orders of magnitude from frame to frame.
        limits = np.maximum(limits, 0.01 * signal)
    return Noise(float(typical[0] / size), limits), typical


def _if_most_are_damaged(
    run: Run, frames: Indices, sources: Indices, left: Floats, itemsize: int, floor: float
) -> Floats:
    """What is left once tears and lines are mended, on the guess that quiet cells are healthy."""
    quiet = max(float(np.median(cell_sums(np.square(left)))), floor * CELL)
    noise = Noise(quiet / CELL, np.array([np.inf, 8 * quiet]))
    lines = line_sizes(run, frames[:3], sources[:3], noise, itemsize)[0]
    mended = left.copy()
    for row, (frame, source) in enumerate(zip(frames, sources, strict=True)):
        mend = _best_mend(run, run.seen(frame), source, noise, lines)
        if not mend.detail.get("foreign"):
            mended[row] = mend.left
    return mended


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
        if run.size > 1:
            mend = _best_mend(run, seen, source, noise, result.lines[0])
            gain = result.errors[frame] / np.maximum(errors(mend.left), result.typical)
            odds = result.errors[frame, 0] / (2 * noise.variance) - mend.cost
            if result.fits(mend.left, 1.5 * slack) and gain.max() > 1.5 and odds > 10:
                result.mends[frame] = mend.kind, mend.detail
                continue
        if (
            result.errors[frame] > np.maximum(4 * slack * noise.limits, 1e-8 * result.signal)
        ).any():
            result.unexplained.append(frame)
