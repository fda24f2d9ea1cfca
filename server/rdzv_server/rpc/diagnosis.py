"""The call behind `rdzv why`."""

from rdzv_proto.v1 import diagnosis_pb2_grpc
from rdzv_proto.v1.admin_pb2 import JobRequest
from rdzv_proto.v1.diagnosis_pb2 import Diagnosis
from rdzv_server.diagnosis import why
from rdzv_server.engine import Engine
from rdzv_server.rpc.gate import Call, Gate, require_active


class DiagnosticsService(diagnosis_pb2_grpc.DiagnosticsServicer):
    def __init__(self, engine: Engine, gate: Gate) -> None:
        self._engine, self._gate = engine, gate

    async def Why(self, request: JobRequest, call: Call) -> Diagnosis:
        diagnosis = await why(self._engine, await self._gate.job(call, request.job))
        await require_active(self._engine, call)  # One deposed meanwhile saw everybody go.
        return diagnosis
