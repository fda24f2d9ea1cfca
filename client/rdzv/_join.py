"""Joining a job."""

from rdzv import _process, _settings
from rdzv._channel import Server, check_one_state
from rdzv._connection import Connection
from rdzv._credentials import Path
from rdzv._group import Group
from rdzv._settings import Timeout
from rdzv_proto.v1 import member_pb2 as pb


def join(
    endpoint: str | None = None,
    job: str | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    *,
    run_id: str | None = None,
    timeout: Timeout | None = None,
    takeover: bool = False,
    progress_deadline: Timeout | None = None,
    token: str | None = None,
    token_file: Path | None = None,
    tls: bool | None = None,
    tls_ca: Path | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> Group:
    """Joins a job, and returns once all its ranks have and a new generation is sealed.

    What is left out comes from RDZV_ENDPOINT, RDZV_JOB, RDZV_RUN_ID, RDZV_TIMEOUT and the
    launcher's variables. `timeout` (30 minutes) bounds the join and each later wait. `takeover`
    fences an earlier run of the job even if it is alive. With a `progress_deadline`, the
    generation fails if all its ranks are alive and nothing moves for that long.

    The token is `token` (RDZV_TOKEN), or the first one in `token_file` (RDZV_TOKEN_FILE).
    `tls=True` (RDZV_TLS) trusts the system's authorities, and `tls_ca` (RDZV_TLS_CA) those in a PEM
    file. `tls_cert` and `tls_key` (RDZV_TLS_CLIENT_CERT, RDZV_TLS_CLIENT_KEY) are for mutual TLS.
    """
    server = _settings.server(
        endpoint,
        token=token,
        token_file=token_file,
        tls=tls,
        tls_ca=tls_ca,
        tls_cert=tls_cert,
        tls_key=tls_key,
    )
    request = _settings.process_join(job, rank, world_size, run_id, takeover, progress_deadline)
    return enter(server, request, _settings.timeout(timeout))


def enter(server: Server, request: pb.Join, timeout: float) -> Group:
    check_one_state(server)
    connection = Connection(server, request)
    _process.enter(connection)
    sealed = connection.join(timeout)
    _process.sealed(connection)
    return Group(connection, sealed, timeout)
