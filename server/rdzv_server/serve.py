"""Starts the parts of a server, and stops them on a signal."""

import asyncio
import contextlib
import errno
import gc
import logging
import signal
import socket
from dataclasses import dataclass

from rdzv_proto.address import Address
from rdzv_server import memory
from rdzv_server.access import Guard, Tls
from rdzv_server.core import Limits, Timing
from rdzv_server.diagnosis import Saver
from rdzv_server.engine import Engine
from rdzv_server.journal import open_journal
from rdzv_server.metrics import Metrics
from rdzv_server.rpc import server as rpc
from rdzv_server.rpc.files import Files
from rdzv_server.web import server as web

log = logging.getLogger("rdzv")


class StartError(Exception):
    """The server cannot start. The message says why, and what to do."""


@dataclass(frozen=True)
class Settings:
    listen: Address
    http: Address
    state: str
    timing: Timing
    limits: Limits
    guard: Guard
    tls: Tls | None


def _claim(address: Address, flag: str) -> None:
    """gRPC does not say why it cannot bind, so try it first."""
    try:
        family, _, _, _, where = socket.getaddrinfo(*address, type=socket.SOCK_STREAM)[0]
        socket.create_server(where, family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            reason = "the port is in use. Stop what listens there, or"
        elif isinstance(error, socket.gaierror) or error.errno == errno.EADDRNOTAVAIL:
            reason = "that is no address of this machine. Check it, or"
        else:
            reason = f"{errno.errorcode.get(error.errno or 0, error)}. Mend that, or"
        raise StartError(f"Cannot listen on {address}: {reason} pass another {flag}.") from None


async def serve(settings: Settings) -> None:
    files, guard, tls = Files(), settings.guard, settings.tls
    _claim(settings.listen, "--listen")
    _claim(settings.http, "--http")
    metrics = Metrics()
    engine = Engine(open_journal(settings.state), settings.timing, settings.limits, metrics)
    metrics.watch(engine)
    async with contextlib.AsyncExitStack() as stack:
        # First, so that probes are answered during a long replay.
        site = web.Site(engine, metrics, guard)
        page = site.listen(settings.http, tls.context if tls else None)
        stack.callback(page.close)
        for work in (guard.watch(), files.watch(), Saver(engine).run()):
            stack.callback(asyncio.create_task(work).cancel)
        running = asyncio.create_task(engine.run())
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        try:
            settled = asyncio.create_task(engine.settled.wait())
            await asyncio.wait([running, settled], return_when=asyncio.FIRST_COMPLETED)
            if not running.done():
                _claim(settings.listen, "--listen")  # It may have been taken meanwhile.
                server, port = await rpc.start(engine, settings.listen, guard, tls, files)
                stack.push_async_callback(server.stop, None)
                listen = site.endpoint = settings.listen._replace(port=port)
                http = settings.http._replace(port=page.number)
                memory.log_total(settings.limits.total_bytes)
                print(f"rdzv-server listening on {listen}, http on {http}", flush=True)
                # A full collection walks every member's objects. By default one runs ever more
                # often while a large job connects, which makes its start quadratic.
                gc.freeze()
                gc.set_threshold(20_000, 4, 50)
                await asyncio.wait([running])
        finally:
            running.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                await running
    log.info("Stopped.")
