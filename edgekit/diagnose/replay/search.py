"""Run the reference under sets of mistakes, and follow those that come nearest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import combinations
from typing import Any

import numpy as np

from edgekit.diagnose.replay.feeds import Feed
from edgekit.diagnose.replay.mistakes import Mistake, applied
from edgekit.diagnose.replay.target import Target
from edgekit.faults.application import Array
from edgekit.progress import track

Mistakes = frozenset[Mistake]

EXACT = 2e-5
NO_MISTAKE: Mistakes = frozenset()
_MOST_MISTAKES = 4
_MOST_LEADS = 5


@dataclass(frozen=True)
class Trial:
    error: float = np.inf
    freedom: float = 1
    """How many values share that error."""
    is_rounding: bool = False
    mistakes: Mistakes = NO_MISTAKE

    def __str__(self) -> str:
        parts = sorted(self.mistakes, key=lambda mistake: (mistake.stage, mistake.what))
        return "; ".join(f"{', '.join(m.inputs)}: {m.what}" for m in parts) or "no mistake"


@dataclass
class Bench:
    """One reference model, and how near each set of mistakes brings it to the device."""

    session: Any
    feeds: dict[str, Feed]
    targets: dict[str, Target]
    known: dict[int, Trial] = field(default_factory=dict)
    """By the hash of the inputs, which different mistakes may share."""

    @property
    def may_be_int8(self) -> bool:
        return all(target.may_be_int8 for target in self.targets.values())

    def trials(self, sets: Iterable[Mistakes], doing: str) -> dict[Mistakes, Trial]:
        with np.errstate(all="ignore"):
            return {one: replace(self._trial(one), mistakes=one) for one in track([*sets], doing)}

    def _trial(self, mistakes: Mistakes) -> Trial:
        inputs = applied(self.feeds, mistakes)
        trial = self._run(inputs)
        if trial.is_rounding:
            return trial
        if self.may_be_int8:
            clipped = {name: feed.through_int8(inputs[name]) for name, feed in self.feeds.items()}
            trial = min(trial, self._run(clipped), key=lambda trial: trial.error)
        # Under noise a faint input is a blank one, whatever was done to it, and that is simpler.
        is_faint = any(feed.is_faint(inputs[name]) for name, feed in self.feeds.items())
        return Trial(2 * trial.error + 0.01, trial.freedom) if is_faint else trial

    def _run(self, inputs: dict[str, Array]) -> Trial:
        key = hash(tuple(values.tobytes() for values in inputs.values()))
        if key not in self.known:
            try:
                outputs = self.session.run(list(self.targets), inputs)
            except Exception:  # onnxruntime's errors share no base class.
                return Trial()  # The device did answer, so it cannot have had these inputs.
            self.known[key] = self._compared(list(zip(self.targets.values(), outputs, strict=True)))
        return self.known[key]

    @staticmethod
    def _compared(pairs: list[tuple[Target, Array]]) -> Trial:
        squares = np.concatenate([target.residual(output) for target, output in pairs]) ** 2
        error = float(np.sqrt(squares.sum() / len(pairs)))
        freedom = float(squares.sum() ** 2 / np.square(squares).sum()) if error > EXACT else 1
        is_rounding = error < 0.1 and all(target.is_rounding_of(made) for target, made in pairs)
        return Trial(error, freedom, is_rounding)


def search(bench: Bench, catalogue: list[Mistake], enough: float) -> dict[Mistakes, Trial]:
    """Vary the nearest trial until no change helps; while that is not near `enough`, others too."""
    trials: dict[Mistakes, Trial] = {}

    def attempt(sets: Iterable[Mistakes], doing: str) -> list[Trial]:
        trials.update(
            bench.trials((one for one in dict.fromkeys(sets) if one not in trials), doing)
        )
        return ranked(trials)

    lead = Trial()
    followed: list[Mistakes] = []
    while len(followed) <= _MOST_LEADS:
        followed.append(lead.mistakes)
        best, *others = attempt(_neighbours(lead.mistakes, catalogue), f"Varying [{lead}]")
        if best.error > enough:
            best, *others = attempt(_with_pairs(lead.mistakes, catalogue), "Trying common pairs")
        is_varied = best.mistakes in followed
        if (is_varied and best.error <= enough) or (best.error <= EXACT and len(best.mistakes) < 2):
            break
        # Past the best, take a trial of other kinds: its near relations lead the same way.
        fresh = (trial for trial in others if _kinds(trial.mistakes) not in map(_kinds, followed))
        lead = next(fresh, best) if is_varied else best
    return trials


def ranked(trials: dict[Mistakes, Trial]) -> list[Trial]:
    """The nearest first. Each further mistake must earn its place."""
    return sorted(trials.values(), key=lambda t: (t.error + EXACT / 4) * 1.1 ** len(t.mistakes))


def _kinds(mistakes: Mistakes) -> set[tuple[str, tuple[str, ...]]]:
    return {(mistake.kind, mistake.inputs) for mistake in mistakes}


def _neighbours(mistakes: Mistakes, catalogue: list[Mistake]) -> Iterator[Mistakes]:
    """These, and with one mistake fewer, one more, or one in place of its rivals."""
    yield from (mistakes - {mistake} for mistake in catalogue)
    traits = {trait for mistake in mistakes for trait in mistake.traits}
    for new in catalogue:
        kept = frozenset(mistake for mistake in mistakes if not new.excludes(mistake))
        if len(kept) < _MOST_MISTAKES and (not new.is_detail or new.traits & traits):
            yield kept | {new}


def _with_pairs(mistakes: Mistakes, catalogue: list[Mistake]) -> Iterator[Mistakes]:
    """Large mistakes hide each other, so that neither looks promising alone."""
    rare = frozenset(mistake for mistake in mistakes if not mistake.is_common)
    common = [m for m in catalogue if m.is_common and not any(map(m.excludes, rare))]
    for one, other in combinations(common, 2):
        if one.inputs == other.inputs and not one.excludes(other):
            yield rare | {one, other}
