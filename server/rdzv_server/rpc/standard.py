"""gRPC's own services, health and reflection, where the `server` extra has installed them.

Members' presence calls come as the health service's Watch, which is therefore always there.
"""

import asyncio
import contextlib
import importlib.util
import logging
from collections.abc import Sequence
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from google.protobuf.wrappers_pb2 import StringValue

from rdzv_proto import presence
from rdzv_proto.text import printable
from rdzv_server.engine import Engine
from rdzv_server.rpc.gate import Call, Gate
from rdzv_server.rpc.presence import Presences

log = logging.getLogger("rdzv")

_HEALTH = "grpc.health.v1.Health"
_LOOK_EVERY = 0.2
_REQUEST_BYTES = 2048


def add(
    server: grpc.aio.Server,
    engine: Engine,
    gate: Gate,
    presences: Presences,
    services: Sequence[str],
) -> None:
    names, health = list(services), None

    async def watch(service: str | None, call: Call) -> None:
        if service is not None and service.startswith(presence.PREFIX):
            return await presences.hold(service, call)
        await gate.grant(call)
        if health is None:
            await call.abort(grpc.StatusCode.UNIMPLEMENTED, "The server extra is not installed.")
        if service is None:
            await call.abort(grpc.StatusCode.INVALID_ARGUMENT, "That names no service.")
        await health.watch(service, call)

    methods: dict[str, Any] = {"Watch": grpc.unary_stream_rpc_method_handler(watch, _service)}
    if health_pb2 := _optional("grpc_health.v1.health_pb2"):
        health, unary = _Health(health_pb2, engine, services), grpc.unary_unary_rpc_method_handler
        methods["Check"] = unary(health.check, health_pb2.HealthCheckRequest.FromString)
        methods["List"] = unary(health.list)
        names.append(_HEALTH)
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(_HEALTH, methods)])
    # In queues of their own, so that other calls do not wait behind a large job's presences.
    if register := getattr(server, "add_registered_method_handlers", None):
        register(_HEALTH, methods)
    if reflection := _optional("grpc_reflection.v1alpha.reflection"):
        reflection.enable_server_reflection([*names, reflection.SERVICE_NAME], server)


def _optional(name: str) -> Any:
    """Generated code refuses a protobuf or grpcio that is older than its own, in several ways."""
    package = name.partition(".")[0]
    try:
        return importlib.import_module(name) if importlib.util.find_spec(package) else None
    except Exception as error:
        log.warning(
            "Serving without %s, which cannot be loaded: %s. Jobs do not need it. To have it, "
            "install the version of it that fits this protobuf and grpcio.",
            package,
            printable(f"{type(error).__name__}: {error}", 300).rstrip("."),
        )
        return None


def _service(request: bytes) -> str | None:
    """A HealthCheckRequest is encoded as a StringValue is."""
    with contextlib.suppress(DecodeError):
        return StringValue.FromString(request).value if len(request) <= _REQUEST_BYTES else None
    return None


class _Health:
    """The empty name is serving while the process answers, and a service while it is active."""

    def __init__(self, messages: Any, engine: Engine, services: Sequence[str]) -> None:
        self._messages, self._engine, self._services = messages, engine, services

    async def check(self, request: Any, call: Call) -> Any:
        response = self._status(request.service)
        if response.status == response.SERVICE_UNKNOWN:
            await call.abort(grpc.StatusCode.NOT_FOUND, "There is no such service.")
        return response.SerializeToString()

    async def watch(self, service: str, call: Call) -> None:
        told = None
        while True:
            if (response := self._status(service)) != told:
                told = response
                await call.write(response.SerializeToString())
            await asyncio.sleep(_LOOK_EVERY)

    async def list(self, request: bytes, call: Call) -> Any:
        statuses = {name: self._status(name) for name in ("", *self._services)}
        return self._messages.HealthListResponse(statuses=statuses).SerializeToString()

    def _status(self, service: str) -> Any:
        if service and service not in self._services:
            return self._messages.HealthCheckResponse(status="SERVICE_UNKNOWN")
        serving = not service or (self._engine.serving() and not self._engine.stuck)
        return self._messages.HealthCheckResponse(status="SERVING" if serving else "NOT_SERVING")
