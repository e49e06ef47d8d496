"""What every family of drill cases supplies."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, NamedTuple

NOISE = 0.015
"""At level 3, as a share of the data's standard deviation."""
_DECOYS = 0.25


class Evidence(NamedTuple):
    """What a ticket holds. None where the reporter had nothing."""

    expected: Any = None
    observed: Any = None
    model: Any = None
    inputs: Any = None
    config: str | None = None
    log: str | None = None


@dataclass(frozen=True)
class Fault:
    kind: str
    fix: str
    clue: str
    """The second hint: where to look."""
    lesson: str


@dataclass(frozen=True)
class Puzzle:
    symptom: str
    evidence: Evidence
    faults: Sequence[Fault]
    causes: Sequence[str]
    fixes: Mapping[str, str]
    """The changes on offer, by name."""
    works: Callable[[Collection[str]], bool]
    """Runs the application with the named changes."""
    first_step: str
    """The first hint: how to begin with any case of this family."""
    route: str
    """The fastest way to the answer, as Python on the evidence."""
    reader_works: Callable[[Callable[[bytes], Any]], bool] | None = None
    """Runs a learner's own function on a capture that they have not seen."""


def draw(
    chance: Random, level: int, kinds: Sequence[str], clashes: Collection[Collection[str]] = ()
) -> list[str]:
    """One fault; two or three; or one or two, unless it is a healthy decoy."""
    if level == 3 and chance.random() < _DECOYS:
        return []
    while True:
        count = chance.choice({1: [1], 2: [2, 3], 3: [1, 2]}[level])
        drawn = set(chance.sample(kinds, count))
        if not any(drawn >= set(clash) for clash in clashes):
            return [kind for kind in kinds if kind in drawn]
