"""Run the reference under sets of mistakes, and follow those that come nearest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from edgekit.diagnose.replay.feeds import Feed
from edgekit.diagnose.replay.mistakes import Mistake, applied, as_input
from edgekit.diagnose.replay.target import Target
from edgekit.faults.application import Array
from edgekit.progress import track

Mistakes = frozenset[Mistake]

EXACT = 2e-5
_MOST_MISTAKES = 4
_MOST_ROUNDS = 7


class Score(NamedTuple):
    error: float
    freedom: float = 1
    """How many values share that error."""
    is_rounding: bool = False


@dataclass(frozen=True)
class Trial:
    mistakes: Mistakes
    error: float
    freedom: float
    is_rounding: bool

    def __str__(self) -> str:
        parts = sorted(self.mistakes, key=lambda mistake: (mistake.stage, mistake.what))
        return "; ".join(f"{', '.join(m.inputs)}: {m.what}" for m in parts) or "no mistake"


def _kinds(mistakes: Mistakes) -> frozenset[tuple[str, tuple[str, ...]]]:
    return frozenset((mistake.kind, mistake.inputs) for mistake in mistakes)


class Search:
    """The trials of one reference model."""

    def __init__(
        self,
        session: Any,
        feeds: dict[str, Feed],
        targets: dict[str, Target],
        mistakes: list[Mistake],
    ) -> None:
        self.session, self.feeds, self.targets, self.catalogue = session, feeds, targets, mistakes
        self.may_be_int8 = all(target.may_be_int8 for target in targets.values())
        self.trials: dict[Mistakes, Trial] = {}
        self.scores: dict[bytes, Score] = {}
        self.limits = {name: feed.limits() for name, feed in feeds.items()}

    def run(self) -> list[Trial]:
        """Every trial, the nearest first."""
        nothing: Mistakes = frozenset()
        self._try([nothing, *self._neighbours(nothing)], "Trying single mistakes")
        if self._ranked()[0].error > EXACT:
            self._try(self._with_common(nothing), "Trying common combinations")
        followed = {nothing}
        for _ in range(_MOST_ROUNDS):
            best, *others = self._ranked()
            if best.mistakes in followed and self._is_settled(best):
                break
            if best.error <= EXACT and len(best.mistakes) < 2:
                break
            # Past the best, take a trial of other kinds: its near relations lead the same way.
            known = set(map(_kinds, followed))
            fresh = (trial for trial in others if _kinds(trial.mistakes) not in known)
            lead = next(fresh, best) if best.mistakes in followed else best
            followed.add(lead.mistakes)
            sets = [*self._neighbours(lead.mistakes), *self._with_common(lead.mistakes)]
            self._try(sets, f"Varying {lead}")
        return self._ranked()

    def least_error(self, trials: list[Trial]) -> float:
        """The nearest that this model comes under the mistakes of another's trials."""
        self._try([trial.mistakes for trial in trials], "Trying rounded weights")
        return min(trial.error for trial in self.trials.values())

    def distance_to(self, other: Any) -> float:
        """The relative error between this model and another session, on the correct inputs."""
        inputs = applied(self.feeds, frozenset())
        runs = (session.run(list(self.targets), inputs) for session in (self.session, other))
        triples = zip(self.targets.values(), *runs, strict=True)
        squares = [np.square(t.residual(one) - t.residual(two)).sum() for t, one, two in triples]
        return float(np.sqrt(np.mean(squares)))

    def _is_settled(self, best: Trial) -> bool:
        return best.error < (0.2 if self.may_be_int8 else 0.01)

    def _ranked(self) -> list[Trial]:
        # Each further mistake must earn its place.
        return sorted(
            self.trials.values(), key=lambda t: (t.error + EXACT / 4) * 1.1 ** len(t.mistakes)
        )

    def _neighbours(self, mistakes: Mistakes) -> Iterator[Mistakes]:
        """With one mistake fewer, one more, or one in place of its rivals."""
        yield from (mistakes - {mistake} for mistake in self.catalogue if mistake in mistakes)
        traits = {trait for mistake in mistakes for trait in mistake.traits}
        for new in self.catalogue:
            kept = frozenset(mistake for mistake in mistakes if not new.excludes(mistake))
            if len(kept) < _MOST_MISTAKES and (not new.is_detail or new.traits & traits):
                yield kept | {new}

    def _with_common(self, mistakes: Mistakes) -> Iterator[Mistakes]:
        """Scrambling mistakes hide each other, so no one of them alone looks promising."""
        rare = frozenset(mistake for mistake in mistakes if not mistake.is_common)
        groups: dict[tuple[str, ...], dict[str, list[Mistake | None]]] = {}
        for mistake in self.catalogue:
            if mistake.is_common and not any(map(mistake.excludes, rare)):
                kinds = groups.setdefault(mistake.inputs, {})
                kinds.setdefault(mistake.kind, [None]).append(mistake)
        for kinds in groups.values():
            yield from (rare.union(filter(None, chosen)) for chosen in product(*kinds.values()))

    def _try(self, sets: Iterable[Mistakes], doing: str) -> None:
        for mistakes in track(
            [one for one in dict.fromkeys(sets) if one not in self.trials], doing
        ):
            with np.errstate(all="ignore"):
                self.trials[mistakes] = Trial(mistakes, *self._best_score(mistakes))

    def _best_score(self, mistakes: Mistakes) -> Score:
        inputs = applied(self.feeds, mistakes)
        score = self._score(inputs)
        if not self.may_be_int8 or score.is_rounding:
            return score
        if self._is_faint(inputs):
            return Score(np.inf)
        return min(score, self._score(self._through_int8(inputs)))

    def _is_faint(self, inputs: dict[str, Array]) -> bool:
        """To int8 such an input is a blank one, whatever else was done to it."""
        for name, values in inputs.items():
            feed, (low, high) = self.feeds[name], self.limits[name]
            if feed.order and values.dtype.kind == "f":
                span = np.ptp(values, axis=feed.order[:-1]).max()
                if 0 < span < (high - low) / 128 < np.ptp(feed.tensor) / 16:
                    return True
        return False

    def _through_int8(self, inputs: dict[str, Array]) -> dict[str, Array]:
        """A quantised input clips what is too large for it, and rounds away what is too small."""
        quantised = dict(inputs)
        for name, values in inputs.items():
            low, high = self.limits[name]
            step = (high - low) / 255
            if values.dtype.kind == "f" and step:
                is_outside = values.min() < low - 16 * step or values.max() > high + 16 * step
                if is_outside or np.ptp(values) < 16 * step:
                    quantised[name] = as_input(
                        np.rint(values.clip(low, high) / step) * step, values
                    )
        return quantised

    def _score(self, inputs: dict[str, Array]) -> Score:
        key = blake2b(b"".join(values.tobytes() for values in inputs.values())).digest()
        if key not in self.scores:
            try:
                outputs = self.session.run(list(self.targets), inputs)
            except Exception:  # onnxruntime's errors share no base class.
                # The device did answer, so it cannot have had these inputs.
                self.scores[key] = Score(np.inf)
            else:
                self.scores[key] = self._compared(outputs)
        return self.scores[key]

    def _compared(self, outputs: list[Array]) -> Score:
        pairs = list(zip(self.targets.values(), outputs, strict=True))
        squares = np.concatenate([target.residual(output) for target, output in pairs]) ** 2
        error = float(np.sqrt(squares.sum() / len(pairs)))
        freedom = float(squares.sum() ** 2 / np.square(squares).sum()) if error > EXACT else 1
        is_rounding = error < 0.1 and all(target.is_rounding_of(made) for target, made in pairs)
        return Score(error, freedom, is_rounding)
