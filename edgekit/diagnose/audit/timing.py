"""Which expected frame each output belongs to: the cheapest path through early and late."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from edgekit.diagnose.audit.repeats import stuck
from edgekit.diagnose.audit.run import CELL, REACH, Floats, Indices, Run, freedom
from edgekit.progress import track

# Costs are log-likelihoods. One odd frame costs less than a change of offset, and two cost more.
_ODD_FRAME = 20.0
_CHANGE = 30.0
_REPEATED_FRAME = 11.0
_OFF_THE_END = 6.0
_DEEPEST_QUEUE = 8
_BLOCK = 64
_BAND = np.arange(-REACH, REACH + 1)
# Inputs that cycle fit many offsets. The small terms choose the nearest, and late before early.
_STARTS = np.where(_BAND, _ODD_FRAME / 2, 0) + 0.01 * np.abs(_BAND + 0.25)
_CHANGES = _CHANGE + 0.01 * np.abs(_BAND - _BAND[:, None] - 0.25)
_SKETCH_VALUES = 2**22


@dataclass(frozen=True)
class Timing:
    due: Indices
    """The expected frame that each output stands for, given the run's lag and its gaps."""
    nearest: Indices
    """The expected frame that each output is most like."""
    seen: Floats
    wanted: Floats
    """Both runs, folded to a few columns that keep the distances between frames."""
    noise: float
    freedom: float

    def distance(self, frames: Indices, sources: Indices) -> Floats:
        return _squared(self.seen[frames] - self.wanted.take(sources, axis=0, mode="clip"))

    def owed_changes(self) -> Floats:
        """How far each output should be from the one before."""
        return changes(self.wanted.take(self.due, axis=0, mode="clip"))

    def could_show(self, lag: int) -> bool:
        """Whether the expected frames change enough for this lag to have been found."""
        wanted = self.wanted[: min(len(self.seen), 4096)]
        steps = wanted[lag:] - wanted[:-lag]
        if not steps.size:
            return False
        if np.any(_squared(self.wanted[lag:] - self.wanted[:-lag]) > self.noise * self.margin(1)):
            return True
        varied = _squared(steps - steps.mean(0)).sum()
        return bool(varied * self.freedom / (2 * self.noise) > 4 * _CHANGE)

    def margin(self, frames: int) -> float:
        """By what factor chance may raise the mean error of so many frames."""
        return float(2 + 30 / (self.freedom * frames**0.5))


def align(run: Run, fresh: Indices, floor: float) -> Timing:
    """`fresh` frames tell of the noise, and `floor` is the least variance to believe."""
    seen, wanted = _sketches(run)
    noise, spread = _first_noise(run, seen, wanted, fresh)
    noise, spread = max(noise, floor * run.size), min(spread, 64)
    offsets, nearest = _cheapest_path(seen, wanted, noise, spread)
    frames = np.arange(len(seen))
    timing = Timing(frames + offsets, nearest, seen, wanted, noise, spread)
    accepted, is_assumed = -_queue_depth(run, wanted), True
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(offsets)) + 1, len(seen)]):
        offset, stretch = int(offsets[start]), frames[start:stop]
        if offset != accepted and _is_better(timing, stretch, offset, accepted):
            # A lag that only the later frames could show was probably there from the start.
            if (
                is_assumed
                and offset < 0
                and not _is_better(timing, frames[:start], accepted, offset)
            ):
                stretch = frames[:stop]
            accepted, is_assumed = offset, False
        timing.due[stretch] = stretch + accepted
    return timing


def _queue_depth(run: Run, wanted: Floats) -> int:
    """A queue that is filling returns a blank buffer, or its first output again to the bit."""
    frames = np.arange(len(run.observed))
    first = frames[: _DEEPEST_QUEUE + 1]
    is_blank = (np.ptp(run.seen(first, run.columns), axis=1) == 0) & (run.size >= CELL)
    is_blank &= np.ptp(run.wanted(first, run.columns), axis=1) > 0
    shown = wanted.take(frames, axis=0, mode="clip")
    is_waiting = is_blank if is_blank[0] else stuck(run, changes(shown))[1:]
    depth = int(np.append(is_waiting, False).argmin())
    return depth if depth <= _DEEPEST_QUEUE else 0


def changes(rows: Floats) -> Floats:
    """The squared distance of each row from the one before."""
    return np.append(0, _squared(np.diff(rows, axis=0)))


def _squared(rows: Floats) -> Floats:
    return np.asarray(np.einsum("...i,...i->...", rows, rows))


def _sketches(run: Run) -> list[Floats]:
    width = min(run.size, int(np.clip(_SKETCH_VALUES // len(run.observed), 96, 4096)))
    window = run.windows[0].stop
    sketches = []
    for read, count in ((run.seen, len(run.observed)), (run.wanted, len(run.rows))):
        signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), window)
        sketch = np.zeros((count, width), np.float32)
        for block, columns in run.blocks(count, "Reading frames"):
            values = read(np.arange(block.start, block.stop), columns)
            values *= signs[: values.shape[1]]
            # Each window is turned, or those of a plain picture would add up alike.
            whole, turn = values.shape[1] // width * width, columns.start // window
            folded = values[:, :whole].reshape(len(values), -1, width).sum(1)
            folded[:, : values.shape[1] - whole] += values[:, whole:]
            sketch[block] += np.roll(folded, turn, 1) if turn else folded
        sketches.append(sketch)
    return sketches


def _distances(seen: Floats, wanted: Floats, frames: Indices, centre: int) -> Floats:
    """From each of consecutive `frames` to the expected frames in the band around it."""
    first = frames[0] + centre - REACH
    window = wanted.take(np.arange(first, first + len(frames) + 2 * REACH), axis=0, mode="clip")
    ours, theirs = seen[frames].astype(float), window.astype(float)
    every = _squared(ours)[:, None] + _squared(theirs) - 2 * ours @ theirs.T
    band = np.arange(len(frames))[:, None] + np.arange(len(_BAND))
    return np.take_along_axis(np.maximum(every, 0), band, axis=1)


def _first_noise(run: Run, seen: Floats, wanted: Floats, fresh: Indices) -> tuple[float, float]:
    """A frame's squared error and its degrees of freedom, before the lag is known."""
    frames = fresh[:256]
    distances = np.stack(
        [_squared(seen[frames] - wanted.take(frames + at, 0, mode="clip")) for at in _BAND], axis=1
    )
    probes = run.sample(frames, 16)
    nearest = probes + _BAND[distances[np.searchsorted(frames, probes)].argmin(1)]
    spread = freedom(run.seen(probes, run.columns) - run.wanted(nearest, run.columns))
    # A frame of few values is like some other by chance; several in a row are not.
    stretches = np.array_split(distances, max(1, int(len(frames) * min(1, spread / 8))))
    least = [np.quantile(stretch, 0.7, axis=0, method="lower").min() for stretch in stretches]
    return float(np.median(least)), spread


def _cheapest_path(
    seen: Floats, wanted: Floats, noise: float, spread: float
) -> tuple[Indices, Indices]:
    """Viterbi's algorithm on a band of offsets that follows the best one."""
    count, centre = len(seen), 0
    total = _STARTS.copy()
    since = np.zeros(len(_BAND), int)
    best, best_since, nearest = np.zeros((3, count), int)
    for start in track(range(0, count, _BLOCK), "Aligning frames"):
        frames = np.arange(start, min(start + _BLOCK, count))
        sources = frames[:, None] + centre + _BAND
        distances = _distances(seen, wanted, frames, centre)
        nearest[frames] = frames + centre + _BAND[distances.argmin(1)]
        least = distances.min(1, keepdims=True)
        costs = (distances - least) * spread / (2 * np.maximum(least, noise))
        is_repeat = (seen[frames] == seen[frames - 1]).all(1, keepdims=True)
        most = np.where(is_repeat, _REPEATED_FRAME, _ODD_FRAME)
        costs = np.minimum(costs, np.where(sources < 0, _OFF_THE_END, most))
        costs[sources >= len(wanted)] = _OFF_THE_END
        costs[(sources < 0) & (least > 50 * noise)] = 0  # The queue has returned nothing yet.
        state = total.argmin()
        for frame, cost in enumerate(costs, start):
            changed = total[state] + _CHANGES[state]
            since[total > changed] = frame
            np.minimum(total, changed, out=total)
            total += cost
            state = total.argmin()
            best[frame], best_since[frame] = centre + state - REACH, since[state]
        shift = int(_BAND[state])
        centre, total, since = centre + shift, np.roll(total, -shift), np.roll(since, -shift)
        total[np.abs(_BAND + shift) > REACH] = np.inf
    stop = count
    while stop:
        start = best_since[stop - 1]
        best[start:stop], stop = best[stop - 1], start
    return best, nearest.clip(0, len(wanted) - 1)


def _is_better(timing: Timing, frames: Indices, offset: int, rival: int) -> bool:
    """On slow video a steady int8 bias can look like a small lag, so ask for more than that."""
    frames = _without_freezes(timing, frames[frames + offset < len(timing.wanted)][:4096], offset)
    ours, theirs = (
        timing.seen[frames] - timing.wanted.take(frames + shift, axis=0, mode="clip")
        for shift in (offset, rival)
    )
    ready = frames + offset >= 0
    if not ready.any() or _is_still(timing, frames[ready], offset):
        return False
    new, old = (np.maximum(_squared(left), timing.noise) for left in (ours, theirs))
    differ = np.maximum(old / new, new / old)[ready] > 1.5
    ours, theirs = ours[ready], theirs[ready]
    steps = [_squared(np.diff(left, axis=0)) for left in (ours, theirs)]
    # An error that carries over from frame to frame does not average away.
    is_steady = len(ours) > 3 and np.median(steps[0]) < 1.2 * np.median(_squared(ours))
    is_white = timing.freedom >= 8 and not is_steady
    margin = timing.margin(max(1, differ.sum())) if is_white else 2 * timing.margin(1)
    wins, losses = (old > new * margin)[ready].sum(), (new > old * margin).sum()
    if wins > max(2 * losses, differ.sum() / (2 if is_white else 4)):
        return True
    gains = steps[1] - steps[0]
    return len(gains) >= 8 and bool(gains.mean() > 4 * gains.std() / len(gains) ** 0.5)


def _without_freezes(timing: Timing, frames: Indices, offset: int) -> Indices:
    """Leave out each run of equal outputs that this offset does not wholly account for."""
    is_new = (timing.seen[frames] != timing.seen[frames - 1]).any(1)
    repeat = is_new.cumsum()
    is_wrong = timing.distance(frames, frames + offset) > timing.noise * timing.margin(1)
    return np.compress(is_new | ~np.isin(repeat, repeat[is_wrong]), frames)


def _is_still(timing: Timing, frames: Indices, offset: int) -> bool:
    """A frozen output agrees with every offset once."""
    seen, wanted = timing.seen[frames], timing.wanted[frames + offset]
    return bool(_squared(np.ptp(seen, axis=0)) <= _squared(np.ptp(wanted, axis=0)) / 4)
