"""Run one command, and clean up after it as soon as standard input closes.

The caller holds the other end of that pipe, so the command and its folder go even when the
caller is killed. A byte sent through it closes the command's own standard input, which tells a
worker that its job is there.

Usage: supervisor.py FOLDER COMMAND...; prints the command's exit status.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
from contextlib import suppress


def report_status(command: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError):
        os.write(1, b"%d\n" % command.wait())


def main(folder: str, words: list[str]) -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    command = subprocess.Popen(words, cwd=folder, stdin=subprocess.PIPE, stdout=2)
    threading.Thread(target=report_status, args=[command], daemon=True).start()
    if sys.stdin.buffer.read(1) and command.stdin:
        command.stdin.close()
        sys.stdin.buffer.read()
    if sys.platform != "win32":
        # The command's own children must stop writing before the folder can go.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        os.killpg(0, signal.SIGTERM)
    command.kill()
    command.wait()
    shutil.rmtree(folder, ignore_errors=True)
    if sys.platform != "win32":
        os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
