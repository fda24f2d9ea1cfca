"""gRPC's own services, health and reflection, where the `server` extra has installed them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Sequence
from typing import Any

import grpc

from rdzv_server.engine import Engine
from rdzv_server.rpc.gate import Call

_LOOK_EVERY = 0.2


def add(server: grpc.aio.Server, engine: Engine, services: Sequence[str]) -> None:
    names = list(services)
    with contextlib.suppress(ImportError):
        from grpc_health.v1 import health_pb2, health_pb2_grpc

        health_pb2_grpc.add_HealthServicer_to_server(_Health(health_pb2, engine, services), server)
        names.append("grpc.health.v1.Health")
    with contextlib.suppress(ImportError):
        from grpc_reflection.v1alpha import reflection

        reflection.enable_server_reflection([*names, reflection.SERVICE_NAME], server)


class _Health:
    """The empty name is serving while the process answers, and a service while it is active."""

    def __init__(self, messages: Any, engine: Engine, services: Sequence[str]) -> None:
        self._messages, self._engine, self._services = messages, engine, services

    async def Check(self, request: Any, call: Call) -> Any:
        response = self._status(request.service)
        if response.status == response.SERVICE_UNKNOWN:
            await call.abort(grpc.StatusCode.NOT_FOUND, "There is no such service.")
        return response

    async def Watch(self, request: Any, call: Call) -> AsyncIterator[Any]:
        told = None
        while True:
            if (response := self._status(request.service)) != told:
                yield (told := response)
            await asyncio.sleep(_LOOK_EVERY)

    async def List(self, request: Any, call: Call) -> Any:
        statuses = {name: self._status(name) for name in ("", *self._services)}
        return self._messages.HealthListResponse(statuses=statuses)

    def _status(self, service: str) -> Any:
        if service and service not in self._services:
            return self._messages.HealthCheckResponse(status="SERVICE_UNKNOWN")
        serving = not service or (self._engine.serving() and not self._engine.stuck)
        return self._messages.HealthCheckResponse(status="SERVING" if serving else "NOT_SERVING")
