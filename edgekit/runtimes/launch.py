"""Start a worker. Nothing here loads NumPy, so a child can start before its parent has."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from edgekit.runtimes.environments import Environment
from edgekit.runtimes.process import Child, scratch, started
from edgekit.runtimes.standby import Standby

DEFAULT_TIMEOUT = 60.0
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}
"""No child does linear algebra in NumPy, whose threads would only spin."""
# Page faults are half of a large model's run, unless glibc keeps what is freed, in huge pages.
# Not for ncnn: what its out-of-bounds reads find depends on the heap.
_MALLOC = {"mmap_threshold": 2**25, "trim_threshold": 2**30, "hugetlb": 1}
_WORKERS = Path(__file__).with_name("workers")


def onnx_worker(where: Environment) -> str:
    """The worker that takes an ONNX model for a runtime."""
    return "run_pnnx" if where.runtime == "ncnn" else f"run_{where.runtime}"


def _tunables(malloc: Mapping[str, int]) -> dict[str, str]:
    """The user's own settings come last, so they win."""
    settings = [f"glibc.malloc.{name}={value}" for name, value in malloc.items()]
    return {"GLIBC_TUNABLES": ":".join([*settings, os.environ.get("GLIBC_TUNABLES", "")])}


@contextmanager
def launched(
    worker: str,
    where: Environment,
    variables: Mapping[str, str] | None = None,
    *,
    again: bool = False,
) -> Iterator[Child]:
    """With `again`, the worker does each job in a fork of itself, and then takes another."""
    # Unbuffered, or a crash would take the runtime's last words with it.
    command = [where.python, "-u", "-B", str(_WORKERS / f"{worker}.py"), *["again"] * again]
    heap = _tunables(_MALLOC) if where.runtime in ("mnn", "onnxruntime") else {}
    variables = {**ONE_THREAD, **heap, **where.variables, **(variables or {})}
    with scratch() as folder, started(command, folder, variables) as child:
        yield child


@contextmanager
def standing_by(where: Environment) -> Iterator[Environment]:
    """`where`, for ONNX models only, with a child that is started ahead of its jobs."""
    # macOS's frameworks do not survive a fork, and the user's own Python may be a wrapper.
    lasts = sys.platform == "linux" and where.python == sys.executable
    start = partial(launched, onnx_worker(where), where, again=lasts)
    with closing(Standby(start, lasts=lasts)) as standby:
        yield replace(where, standby=standby)
