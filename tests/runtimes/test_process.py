import os
import signal
import subprocess
import sys
import tempfile
import threading
import time

import psutil
import pytest

from edgekit import progress
from edgekit.runtimes.process import scratch, supervised

# Starts a grandchild, records the three process ids outside the scratch folder, and hangs.
FAMILY = """
import os, subprocess, sys, time
grandchild = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(100)"])
with open(sys.argv[1] + ".new", "w") as file:
    print(os.getppid(), os.getpid(), grandchild.pid, file=file)
os.rename(sys.argv[1] + ".new", sys.argv[1])
time.sleep(100)
"""
CALLER = """
import sys
from edgekit.runtimes.process import scratch, supervised
with scratch() as folder, supervised([sys.executable, "-c", *sys.argv[1:]], folder, 100):
    pass
"""


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    folder = tmp_path / "temporary files"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    return folder


def run(code, *arguments, timeout=30):
    command = [sys.executable, "-S", "-u", "-c", code, *map(str, arguments)]
    with scratch() as folder, supervised(command, folder, timeout) as ending:
        return ending


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


def family(record):
    return [int(word) for word in record.read_text().split()]


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_nothing_left(record, temporary):
    assert eventually(lambda: not any(map(alive, family(record))))
    assert eventually(lambda: not list(temporary.iterdir()))


def test_a_crash_gives_the_signal_and_what_c_code_printed():
    ending = run("import ctypes; ctypes.CDLL(None).puts(b'last words'); ctypes.string_at(0)")
    assert (ending.signal, ending.log.strip()) == ("SIGSEGV", "last words")
    assert str(ending) == "killed by SIGSEGV"


def test_an_exit_status_is_not_a_signal():
    ending = run("import sys; print('oops', file=sys.stderr); sys.exit(3)")
    assert (ending.status, ending.signal, ending.log) == (3, None, "oops\n")


def test_core_files_are_forbidden():
    assert run("import resource as r; print(r.getrlimit(r.RLIMIT_CORE))").log == "(0, 0)\n"


def test_a_hang_is_stopped(tmp_path, temporary):
    assert run(FAMILY, tmp_path / "pids", timeout=2).timed_out
    assert_nothing_left(tmp_path / "pids", temporary)


def test_cancelling_stops_the_child(tmp_path, temporary):
    def cancel_once_started(_):
        if (tmp_path / "pids").exists():
            raise progress.Cancelled

    with pytest.raises(progress.Cancelled), progress.listening(cancel_once_started):
        run(FAMILY, tmp_path / "pids")
    assert_nothing_left(tmp_path / "pids", temporary)


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_run_that_is_cancelled_at_once_prints_no_traceback(monkeypatch):
    def cancel(_):
        raise progress.Cancelled

    late = []
    monkeypatch.setattr(threading.Thread, "start", lambda thread: late.append(thread))
    with pytest.raises(progress.Cancelled), progress.listening(cancel):
        run("pass")
    monkeypatch.undo()
    (reader,) = late
    reader.start()
    reader.join()


@pytest.mark.parametrize("victim", [0, 1], ids=["supervisor", "command"])
def test_a_child_killed_from_outside_is_reported(victim, tmp_path, temporary):
    record, killed = tmp_path / "pids", []

    def kill_once_started(_):
        if record.exists() and not killed:
            killed.append(os.kill(family(record)[victim], signal.SIGKILL))

    with progress.listening(kill_once_started):
        assert run(FAMILY, record).signal == "SIGKILL"
    assert_nothing_left(record, temporary)
    assert run("print('next')").log == "next\n"


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_an_interrupted_or_killed_caller(how, tmp_path, temporary):
    record = tmp_path / "pids"
    caller = subprocess.Popen(
        [sys.executable, "-c", CALLER, FAMILY, record],
        stderr=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert eventually(record.exists)
    assert list(temporary.iterdir())
    caller.send_signal(how)
    caller.wait(20)
    assert_nothing_left(record, temporary)


def test_two_hundred_crashes_leak_nothing(temporary):
    this = psutil.Process()
    before = this.num_fds(), this.children()
    for _ in range(200):
        assert run("import posix; posix.abort()").signal == "SIGABRT"
    assert (this.num_fds(), this.children()) == before
    assert not list(temporary.iterdir())
