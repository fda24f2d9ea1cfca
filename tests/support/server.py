"""A real rdzv-server on loopback."""

import contextlib
import sys
from concurrent.futures import ThreadPoolExecutor

import grpc

import rdzv
from rdzv_proto.v1 import admin_pb2, admin_pb2_grpc
from tests.support.processes import free_port, until

# Short enough to wait out, long enough for a starved process to be heard.
LEASE, GRACE = 3.0, 1.0


class Server:
    def __init__(
        self, processes, *flags, state=None, lease=LEASE, grace=GRACE, python=None, prefix=(), **env
    ):
        self.processes, self.lease, self.grace, self.env = processes, lease, grace, env
        self.state = state or processes.folder / f"state-{len(processes.children)}"
        self.flags, self.python = flags, python or sys.executable
        self.prefix = prefix  # A command that runs the server, such as prlimit.
        self.endpoint, self.http = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self._groups = []
        self.start()

    def start(self):
        """Also after `kill`, on the same ports and state."""
        self.child = self.processes.start(
            *(*self.prefix, self.python, "-m", "rdzv_server", "--state", self.state),
            *("--listen", self.endpoint, "--http", self.http),
            *("--lease-ttl", self.lease, "--reconnect-grace", self.grace),
            *self.flags,
            **self.env,
        )
        self.endpoint, self.http = self.child.expect(r"listening on (\S+), http on (\S+)$").groups()

    def kill(self):
        self.child.kill()

    def restart(self):
        self.kill()
        self.start()

    @property
    def log(self):
        return self.child.err

    @contextlib.contextmanager
    def admin(self):
        with grpc.insecure_channel(
            self.endpoint, [("grpc.use_local_subchannel_pool", 1)]
        ) as channel:
            yield admin_pb2_grpc.AdminStub(channel)

    def status(self, job="job"):
        """Empty for a job that the server does not know."""
        with self.admin() as admin:
            try:
                return admin.GetJob(admin_pb2.JobRequest(job=job), timeout=30)
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.NOT_FOUND:
                    raise
                return admin_pb2.JobStatus()

    def await_joiners(self, count, job="job"):
        def joiners():
            return sum(len(gathering.joiners) for gathering in self.status(job).gatherings)

        until(lambda: joiners() == count, f"{count} joiners")

    def await_blocked(self, *ranks, job="job"):
        def blocked():
            return {m.rank for m in self.status(job).members if m.waits} >= set(ranks)

        until(blocked, f"ranks {ranks} to block")

    def join(self, rank, world_size, job="job", endpoint=None, **options):
        options.setdefault("timeout", 60)
        group = rdzv.join(endpoint or self.endpoint, job, rank, world_size, **options)
        self._groups.append(group)
        return group

    def world(self, size, job="job", **options):
        """All the ranks of a new generation, in this process."""
        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(lambda rank: self.join(rank, size, job, **options), range(size)))

    def close(self):
        for group in self._groups:
            group._member.close(wait=False)
