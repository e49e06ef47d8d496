"""A command that may crash or hang, in a scratch folder, with nothing left behind."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from edgekit import progress

_SUPERVISOR = str(Path(__file__).with_name("supervisor.py"))
_WINDOWS_FAULTS = {0xC0000005: "SIGSEGV", 0xC000001D: "SIGILL", 0xC0000409: "SIGABRT"}


@dataclass(frozen=True)
class Ending:
    """How a command ended, and everything that it printed."""

    status: int | None
    """None after a timeout."""
    log: str
    seconds: float

    @property
    def timed_out(self) -> bool:
        return self.status is None

    @property
    def signal(self) -> str | None:
        if self.status is not None and self.status < 0:
            return signal.Signals(-self.status).name
        return _WINDOWS_FAULTS.get(self.status or 0)

    def __str__(self) -> str:
        if self.timed_out:
            return f"stopped after {self.seconds:.0f} s without an answer"
        return f"killed by {self.signal}" if self.signal else f"exit status {self.status}"


@contextmanager
def scratch(parent: Path | None = None) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="edgekit-", dir=parent))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@dataclass
class Child:
    """A command that is running, with its standard input held open."""

    folder: Path
    supervisor: "subprocess.Popen[bytes]"
    log: IO[bytes]
    takes_more: bool = False
    """Whether it has outlasted a job, and waits for another."""

    def finish(self, timeout: float, line: str = "") -> Ending:
        """Send it a line, and wait for its end, or for that of the job which the line names."""
        assert self.supervisor.stdin is not None
        start, self.takes_more = time.monotonic(), False
        with suppress(OSError):  # Its supervisor has been killed, which the status will say.
            self.supervisor.stdin.write(f"{line}\n".encode())
        status, self.takes_more = _status(self.supervisor, start + timeout)
        self.log.seek(0)
        printed = self.log.read().decode(errors="replace")
        self.log.truncate(self.log.seek(0))
        return Ending(status, printed, time.monotonic() - start)


@contextmanager
def started(
    command: Sequence[str | Path], folder: Path, variables: Mapping[str, str] | None = None
) -> Iterator[Child]:
    """Start `command` in `folder`. Read its files inside the block: the folder goes with it."""
    with (
        tempfile.TemporaryFile(buffering=0) as log,
        subprocess.Popen(
            [sys.executable, "-I", "-S", _SUPERVISOR, folder, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            bufsize=0,
            env={**os.environ, "TMPDIR": str(folder), **(variables or {})},
            start_new_session=True,
        ) as supervisor,
    ):
        try:
            yield Child(folder, supervisor, log)
        finally:
            _stop(supervisor)


@contextmanager
def supervised(
    command: Sequence[str | Path],
    folder: Path,
    timeout: float,
    variables: Mapping[str, str] | None = None,
) -> Iterator[Ending]:
    """Like `started`, once the command has ended or run out of time."""
    with started(command, folder, variables) as child:
        yield child.finish(timeout)


def _status(supervisor: "subprocess.Popen[bytes]", deadline: float) -> tuple[int | None, bool]:
    """The exit status, and whether it is only that of a job."""
    lines: list[bytes] = []
    pipe = supervisor.stdout
    assert pipe is not None

    def read() -> None:
        with suppress(ValueError):  # The run was cancelled, and the pipe closed meanwhile.
            lines.append(pipe.readline())

    # A thread, because Windows cannot wait on a pipe with a timeout.
    reader = threading.Thread(target=read, daemon=True)
    reader.start()
    while not lines and supervisor.poll() is None and time.monotonic() < deadline:
        progress.pulse()
        reader.join(0.05)
    if not lines:
        return supervisor.poll(), False
    status, _, more = lines[0].partition(b" ")
    return int(status or supervisor.wait()), bool(more)


def _stop(supervisor: "subprocess.Popen[bytes]") -> None:
    assert supervisor.stdin is not None
    supervisor.stdin.close()
    try:
        with suppress(subprocess.TimeoutExpired):
            supervisor.wait(timeout=10)
    finally:
        # Covers a supervisor that was itself killed and left its command running.
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(supervisor.pid, signal.SIGKILL)
