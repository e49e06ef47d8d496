import sys

from edgekit.runtimes.process import scratch, supervised

BOTH = """
import ctypes, pathlib, time
from edgekit.runtimes.workers import job

def work(name):
    time.sleep(0.1)
    pathlib.Path(name).touch()
    print("from the copy")
    {ending}

with job.beside(work, "done"):
    print("from the block")
print(pathlib.Path("done").exists())
"""


def run(ending):
    command = [sys.executable, "-u", "-c", BOTH.format(ending=ending)]
    with scratch() as folder, supervised(command, folder, 30) as result:
        return result.status, result.log.splitlines()


def test_work_beside_a_block_is_silent_and_is_waited_for():
    assert run("") == (0, ["from the block", "True"])


def test_its_crash_or_error_is_not_the_workers():
    assert run("ctypes.string_at(0)") == run("raise ValueError") == (0, ["from the block", "True"])
