"""Practice cases from a seed.

Each family (`dumps`, `streams`, `raw_files`, `crashes`) makes a `Puzzle`: hidden faults, the
evidence that they leave, and a way to try a fix. A `Ticket` is the learner's side of one puzzle.
"""

from edgekit.cases.drill.course import Drill
from edgekit.cases.drill.ticket import Ticket

__all__ = ["Drill", "Ticket"]
