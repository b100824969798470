"""Runs a command for as long as the process that started us lives: `python end_with_parent.py COMMAND…`.

Nothing in a process can clean up after its own `kill -9`, so this small wrapper watches from outside. Its
standard input is a pipe that only its parent holds. It is run by path, and imports nothing of ours.
"""

import os
import select
import signal
import subprocess
import sys

_GRACE_S = 10


def end_with_parent(*command: str) -> list[str]:
    """The command line to start, with a pipe as its standard input."""
    return [sys.executable, "-I", "-S", __file__, *command]


def main(command: list[str]) -> int:
    parent = os.getppid()
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda received, _: stopping.append(received))
    # The child inherits the data directory's lock, which is thus held for exactly as long as it runs.
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, close_fds=False)
    # A fork of the parent would hold the pipe open too, hence the second test.
    while child.poll() is None and not stopping and os.getppid() == parent:
        if select.select([sys.stdin], [], [], 0.1)[0]:
            break
    child.terminate()
    try:
        return child.wait(_GRACE_S)
    except subprocess.TimeoutExpired:
        child.kill()
        return child.wait()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
