"""`rdzv relay`: a relay for the ranks that a command starts, or one in the foreground."""

import asyncio
import errno
import hashlib
import os
import shutil
import signal
import socket

import click

from rdzv_proto import variables
from rdzv_proto.text import quoted

_TRIES = 3  # A relay may end between our finding its name taken and our connecting to it.
# A shell that exits, so that the command has no child that it did not start.
_DETACH = ("sh", "-c", '"$@" &', "rdzv-relay")


class _CannotRun(click.ClickException):
    exit_code = 127  # As from a shell.


def _name_of_launch() -> str:
    """The same for the tasks that one launcher starts on this host."""
    marks = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PMIX_NAMESPACE")
    launch = [os.environ.get(mark, "") for mark in marks]
    text = repr(launch if any(launch[1:]) else os.getppid())
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@click.command(context_settings={"allow_interspersed_args": False, "max_content_width": 100})
@click.option("--name", metavar="NAME", help="Commands with one name share a relay.")
@click.argument("command", nargs=-1, type=click.UNPROCESSED)
def relay(name: str | None, command: tuple[str, ...]) -> None:
    """Run a command whose ranks share one connection a node.

    \b
        srun rdzv relay python train.py

    The first on each host starts the relay, which ends when the last has. The command then takes
    this process's place, with RDZV_RELAY set. The relay needs no settings: ranks bring their own.

    With no command it serves in the foreground, for processes that have RDZV_RELAY=NAME.
    """
    from rdzv import RendezvousError
    from rdzv._config.settings import relay_name

    if command and not shutil.which(command[0]):
        raise _cannot_run(command[0])
    given = name or variables.read("RDZV_RELAY") or (_name_of_launch() if command else "default")
    try:
        name = relay_name(given.strip())
    except RendezvousError as error:
        raise click.UsageError(str(error)) from None
    if command:
        _run(name, command)
    elif name:
        _serve_in_foreground(name)
    else:
        raise click.ClickException("Relays are off here: by RDZV_RELAY, or this is not Linux.")


def _cannot_run(word: str) -> click.ClickException:
    why = "there is no such program"
    if os.path.isfile(word):
        why = "it is no executable on the PATH. If it is a script, put `python` before it"
    elif "=" in word:
        why = "variables go before `rdzv relay`"
    return _CannotRun(f"Cannot run {quoted(word)}: {why}.")


def _run(name: str, command: tuple[str, ...]) -> None:
    try:
        if name:
            held = _hold(name)
            held.set_inheritable(True)  # The relay stays for as long as the command has it.
            os.environ["RDZV_RELAY"] = name
    except OSError as error:
        click.echo(f"rdzv: running without a relay: {error.strerror or error}.", err=True)
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # By Python, and the command would inherit it.
        signal.signal(ignored, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        raise click.ClickException(f"Cannot run {quoted(command[0])}: {error.strerror}.") from None


def _hold(name: str, tries: int = _TRIES) -> socket.socket:
    from rdzv import _relay

    try:
        with _relay.bind(name) as listening:
            held = _relay.connect(name)
            _relay.background.start(serve_detached, listening, through=_DETACH).wait()
            return held
    except OSError as error:
        if error.errno != errno.EADDRINUSE:
            raise
    try:
        return _relay.connect(name)
    except OSError:
        if not tries:
            raise
        return _hold(name, tries - 1)


def serve_detached(descriptor: int) -> None:
    from rdzv import _relay

    _relay.background.ignore_signals()
    _serve(socket.socket(fileno=descriptor), until_idle=True)


def _serve_in_foreground(name: str) -> None:
    from rdzv import _relay

    try:
        listening = _relay.bind(name)
    except OSError as error:
        taken = error.errno == errno.EADDRINUSE
        why = "another has that name. Use that one, or give a --name" if taken else error.strerror
        raise click.ClickException(f"Cannot start the relay {quoted(name)}: {why}.") from None
    _serve(listening, until_idle=False, ready=f"rdzv relay ready: RDZV_RELAY={name}")


def _serve(listening: socket.socket, until_idle: bool, ready: str = "") -> None:
    from rdzv import _relay

    async def serve() -> None:
        watchdog = _relay.WatchdogHandle()
        server = _relay.Relay(listening, reports_exits=True, on_loop=True, watchdog=watchdog)
        over = server.idle if until_idle else asyncio.Event()
        if not until_idle:
            for number in (signal.SIGTERM, signal.SIGINT):
                server.loop.add_signal_handler(number, over.set)
            click.echo(ready)
        await over.wait()
        await server.flushed()
        if server.idle.is_set():
            watchdog.stop()
        os._exit(0)  # An orderly exit would wait for a thread that is stuck on a name server.

    asyncio.run(serve())
