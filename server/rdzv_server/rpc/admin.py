"""The calls behind the `rdzv` command."""

import asyncio
import difflib
import time
from importlib import metadata

import grpc

from rdzv_proto.text import quoted
from rdzv_proto.v1 import admin_pb2 as pb
from rdzv_proto.v1 import admin_pb2_grpc
from rdzv_server.core import views
from rdzv_server.core.model import Job
from rdzv_server.engine import Engine
from rdzv_server.rpc.member import Call, require_active

_COMMIT_WITHIN = 10.0


class AdminService(admin_pb2_grpc.AdminServicer):
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def Info(self, request: pb.InfoRequest, call: Call) -> pb.InfoResponse:
        engine = self._engine
        version = metadata.version("rdzv-store")
        return pb.InfoResponse(
            version=version, state_id=engine.core.state_id, active=engine.serving()
        )

    async def ListJobs(self, request: pb.ListJobsRequest, call: Call) -> pb.ListJobsResponse:
        await require_active(self._engine, call)
        with self._engine.step() as core:
            return pb.ListJobsResponse(jobs=[views.job_summary(job) for job in core.jobs.values()])

    async def GetJob(self, request: pb.JobRequest, call: Call) -> pb.JobStatus:
        job = await self._job(request.job, call)
        with self._engine.step() as core:
            return views.job_status(core.ctx, job)

    async def ListKeys(self, request: pb.ListKeysRequest, call: Call) -> pb.ListKeysResponse:
        return views.key_list(await self._job(request.job, call), request.prefix, request.limit)

    async def Abort(self, request: pb.AbortRequest, call: Call) -> pb.AbortResponse:
        job = await self._job(request.job, call)
        with self._engine.step() as core:
            response = core.abort(job, request.reason)
        deadline = time.monotonic() + _COMMIT_WITHIN
        while core.durable < job.commit:
            if core is not self._engine.core or time.monotonic() > deadline:
                reason = self._engine.stuck or "It stopped being active meanwhile."
                await call.abort(grpc.StatusCode.UNAVAILABLE, f"the abort is not stored. {reason}")
            await asyncio.sleep(0.005)
        return response

    async def _job(self, name: str, call: Call) -> Job:
        await require_active(self._engine, call)
        jobs = self._engine.core.jobs
        if name not in jobs:
            similar = difflib.get_close_matches(name[:100], list(jobs)[-1000:], n=1)
            hint = f"Did you mean {quoted(similar[0])}?" if similar else "`rdzv jobs` lists them."
            await call.abort(grpc.StatusCode.NOT_FOUND, f"There is no job {quoted(name)}. {hint}")
        return jobs[name]
