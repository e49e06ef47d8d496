"""Timing helpers. Each `bench_*.py` beside this file has `run(folder)`, which yields `Row`s."""

import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

# A bare interpreter starts the command, because a child inherits its parent's peak memory.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.perf_counter()
done = subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
seconds = time.perf_counter() - start
print(seconds, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, done.returncode)
"""


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float | None = None


@dataclass(frozen=True)
class Row:
    """One measurement: a cost, with a peer's where there is one, or a result in words."""

    what: str
    cost: Cost | None = None
    peer: str = ""
    peer_cost: Cost | None = None
    result: str = ""


def program(name):
    return str(Path(sys.executable).with_name(name))


def command(*words, repeats=3, statuses=(0, 1)):
    """Median wall time and peak memory of a whole process."""
    runs = []
    for _ in range(repeats):
        printed = subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *map(str, words)])
        seconds, peak, status = printed.split()
        assert int(status) in statuses, f"{words} ended with status {int(status)}"
        runs.append((float(seconds), int(peak) / (2**20 if sys.platform == "darwin" else 2**10)))
    return Cost(statistics.median(run[0] for run in runs), max(run[1] for run in runs))


def call(function, repeats=3, clock=time.perf_counter):
    """Median time of a call in this process."""
    times = []
    for _ in range(repeats):
        start = clock()
        function()
        times.append(clock() - start)
    return Cost(statistics.median(times))
