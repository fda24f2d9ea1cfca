"""Processes that work beside a job, and must not get in its way."""

import signal
import socket
import subprocess
import sys
from collections.abc import Callable, Sequence


def start(
    function: Callable[[int], None], own: socket.socket, through: Sequence[str] = ()
) -> subprocess.Popen[bytes]:
    """Calls the function with that socket's descriptor, in a new Python with our module path.

    It has none of our pipes, whose readers would wait for it, and Ctrl-Z does not stop it with us.
    """
    module, name, nothing = function.__module__, function.__name__, subprocess.DEVNULL
    code = f"import sys; sys.path[:] = sys.argv[1:]; from {module} import {name}; "
    return subprocess.Popen(
        [*through, sys.executable, "-c", f"{code}{name}({own.fileno()})", *sys.path],
        stdin=nothing,
        stdout=nothing,
        stderr=nothing,
        pass_fds=[own.fileno()],
        start_new_session=True,
    )


def ignore_signals() -> None:
    """A scheduler sends these to every process of a job, and the ranks need us to stop well."""
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2):
        signal.signal(number, signal.SIG_IGN)
