"""Run the reference under sets of mistakes, and follow those that come nearest."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from typing import Any

import numpy as np

from edgekit.diagnose.replay.feeds import Feed
from edgekit.diagnose.replay.mistakes import Mistake, applied, as_input
from edgekit.diagnose.replay.target import Target
from edgekit.faults.application import Array
from edgekit.progress import track

Mistakes = frozenset[Mistake]

EXACT = 2e-5
_MOST_MISTAKES = 4
_MOST_ROUNDS = 6


@dataclass(frozen=True)
class Trial:
    mistakes: Mistakes
    error: float
    freedom: float = 1
    """How many values share that error."""
    is_rounding: bool = False

    def __str__(self) -> str:
        parts = sorted(self.mistakes, key=lambda mistake: (mistake.stage, mistake.what))
        return "; ".join(f"{', '.join(m.inputs)}: {m.what}" for m in parts) or "no mistake"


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
        self.scores: dict[bytes, tuple[float, float, bool]] = {}
        self.limits = {name: feed.limits() for name, feed in feeds.items()}

    def run(self) -> list[Trial]:
        """Every trial, the nearest first."""
        nothing: Mistakes = frozenset()
        self._try([nothing, *self._neighbours(nothing)], "Trying single mistakes")
        if self._ranked()[0].error > EXACT:
            self._try(self._common_sets(), "Trying common combinations")
        followed = {nothing}
        for _ in range(_MOST_ROUNDS):
            best, *others = self._ranked()
            if best.mistakes in followed and self._is_settled(best):
                break
            if best.error <= EXACT and len(best.mistakes) < 2:
                break
            lead = next((t for t in (best, *others) if t.mistakes not in followed), best)
            followed.add(lead.mistakes)
            self._try(self._neighbours(lead.mistakes), f"Varying {lead}")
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
        for new in self.catalogue:
            kept = frozenset(mistake for mistake in mistakes if not new.excludes(mistake))
            if len(kept) < _MOST_MISTAKES:
                yield kept | {new}

    def _common_sets(self) -> Iterator[Mistakes]:
        """Scrambling mistakes hide each other, so no one of them alone looks promising."""
        groups: dict[tuple[str, ...], dict[str, list[Mistake | None]]] = {}
        for mistake in self.catalogue:
            if mistake.is_common:
                kinds = groups.setdefault(mistake.inputs, {})
                kinds.setdefault(mistake.kind, [None]).append(mistake)
        for kinds in groups.values():
            yield from (frozenset(filter(None, chosen)) for chosen in product(*kinds.values()))

    def _try(self, sets: Iterable[Mistakes], doing: str) -> None:
        for mistakes in track([one for one in sets if one not in self.trials], doing):
            with np.errstate(all="ignore"):
                inputs = applied(self.feeds, mistakes)
                variants = [inputs, self._through_int8(inputs)] if self.may_be_int8 else [inputs]
                self.trials[mistakes] = Trial(mistakes, *min(map(self._score, variants)))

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

    def _score(self, inputs: dict[str, Array]) -> tuple[float, float, bool]:
        key = blake2b(b"".join(values.tobytes() for values in inputs.values())).digest()
        if key not in self.scores:
            try:
                outputs = self.session.run(list(self.targets), inputs)
            except Exception:  # onnxruntime's errors share no base class.
                # The device did answer, so it cannot have had these inputs.
                self.scores[key] = np.inf, 1, False
            else:
                self.scores[key] = self._compared(outputs)
        return self.scores[key]

    def _compared(self, outputs: list[Array]) -> tuple[float, float, bool]:
        pairs = list(zip(self.targets.values(), outputs, strict=True))
        squares = np.concatenate([target.residual(output) for target, output in pairs]) ** 2
        error = float(np.sqrt(squares.sum() / len(pairs)))
        freedom = float(squares.sum() ** 2 / np.square(squares).sum()) if error > EXACT else 1
        return error, freedom, error < 0.1 and all(t.is_rounding_of(output) for t, output in pairs)
