"""`torchrun --rdzv-backend rdzv`.

- Each agent is a member of the elastic job JOB/nodes, which says who takes part and in what order.
- Its workers inherit RDZV_URL, and form a generation of JOB under a run id that names the nodes'
  generation. So workers of two restarts never meet, and `rdzv why JOB` shows the workers.
- The server pushes every reason to re-form. torchrun's polls read what has arrived.
"""

import contextlib
import logging
import os
import secrets
import sys
from typing import Any, cast

from torch.distributed.elastic import rendezvous as elastic
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

import rdzv
from rdzv import _join, _process, _settings, _url
from rdzv._errors import JobFinishedError
from rdzv_proto import limits, run_ids
from rdzv_proto.text import duration, parse_duration, printable
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Cause, Elastic, Error
from rdzv_torch import _hook, _master
from rdzv_torch._node_store import EXIT_BARRIER, NodeStore

log = logging.getLogger("rdzv")

_LAST_CALL = 5.0  # Nodes of one launch finish importing torch within a few seconds of each other.
_GAVE_UP = "ChildFailedError: its workers failed, and it has no restarts left"
# After a node has given up, the job has probably failed, and must not idle in its allocation.
_FOR_SURVIVORS = 60.0  # torchrun allows workers 30 s to stop.
_FOR_SPARES = 5.0  # They are at the server already.

# c10d's options, so that changing the backend is the only change.
_SYNONYMS = {"last_call_timeout": "last_call", "join_timeout": "timeout"}
_NEEDLESS = {
    *("is_host", "store_type", "read_timeout", "close_timeout", "heartbeat_timeout"),
    *("keep_alive_interval", "keep_alive_max_attempt", "use_libuv", "rank"),
}
_VARIABLES = {
    "token_file": "RDZV_TOKEN_FILE",
    "tls": "RDZV_TLS",
    "tls_ca": "RDZV_TLS_CA",
    "tls_cert": "RDZV_TLS_CLIENT_CERT",
    "tls_key": "RDZV_TLS_CLIENT_KEY",
}

# What the variables held before a handler set them for its workers.
_replaced: dict[str, str | None] = {}


def _users(name: str) -> str:
    """A variable as the user set it."""
    return (_replaced.get(name, os.environ.get(name)) or "").strip()


def _restore_variables() -> None:
    with contextlib.suppress(KeyError):  # It is empty, or another handler's thread has emptied it.
        while True:
            name, value = _replaced.popitem()
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _options(config: dict[str, Any]) -> dict[str, Any]:
    given = {_url.option_name(name): value for name, value in config.items()}
    if given.get("timeout") == 900 and _settings.variable("RDZV_TIMEOUT"):
        del given["timeout"]  # torchrun's default. What the user types arrives as text.
    for theirs, ours in _SYNONYMS.items():
        if theirs in given:
            given[ours] = given.pop(theirs)
    pairs = ((name, str(value)) for name, value in given.items() if name not in _NEEDLESS)
    options = _url.read(pairs, {"last_call": parse_duration, **_url.OPTIONS}, "--rdzv-conf")
    for name in ("token_file", "tls_ca", "tls_cert", "tls_key"):
        if name in options:  # A worker may change its folder.
            options[name] = os.path.abspath(os.path.expanduser(options[name]))
    return options


def _missing(text: str) -> rdzv.JoinError:
    if _users("RDZV_URL"):
        text += " RDZV_URL is set, but --rdzv-backend rdzv does not read it."
    return rdzv.JoinError(text)


def _job(rdzv_id: str) -> str:
    if rdzv_id.strip().lower() not in ("", "none"):
        return _settings.job_name(rdzv_id)
    if not _users("RDZV_JOB"):
        raise _missing(
            "The job has no name: torchrun's id is 'none', which every job would share. Pass "
            "--rdzv-id NAME, or set RDZV_JOB where the launcher has no such flag."
        )
    return _settings.job_name(_users("RDZV_JOB"))


class Handler(elastic.RendezvousHandler):
    def __init__(self, parameters: elastic.RendezvousParameters) -> None:
        try:
            self._configure(parameters)
        except rdzv.RendezvousError as error:
            raise ValueError(f"rdzv: {error}") from None  # As torch's own backends do.
        self._local_addr = parameters.local_addr
        self._store: NodeStore | None = None
        self._closed = False
        self._told = ""

    def _configure(self, parameters: elastic.RendezvousParameters) -> None:
        self._job = _job(parameters.run_id)
        self._options = options = _options(parameters.config)
        endpoint = (parameters.endpoint or "").strip() or _users("RDZV_ENDPOINT")
        if not endpoint:
            raise _missing(
                "There is no endpoint. Pass --rdzv-endpoint HOST:PORT, or set RDZV_ENDPOINT."
            )
        security = {name: options[name] for name in _url.SECURITY if name in options}
        self._server = _settings.server(endpoint, **security)
        self._timeout = _settings.timeout(options.get("timeout"))
        self._request = pb.Join(
            job=_settings.job_name(f"{self._job}/nodes"),
            # Never the scheduler's id: a latecomer may come from another allocation.
            run_id=options.pop("run_id", _users("RDZV_RUN_ID")),
            elastic=Elastic(
                min_size=parameters.min_nodes,
                max_size=parameters.max_nodes,
                last_call=options.pop("last_call", _LAST_CALL),
            ),
            takeover=options.get("takeover", False),
            process=_settings.process(),
            # Nobody's, so that no other handler of this process is taken for our past.
            previous_member_id=secrets.token_bytes(16),
            watch=[EXIT_BARRIER.encode()],
        )

    def get_backend(self) -> str:
        return "rdzv"

    def get_run_id(self) -> str:
        return self._job

    def next_rendezvous(self) -> elastic.RendezvousInfo:
        try:
            while (info := self._form()) is None:
                pass
            return info
        except JobFinishedError as error:
            log.warning("rdzv: %s", error)
            raise SystemExit(0) from None  # RendezvousGracefulExitError crashes the launcher.
        except rdzv.WaitTimeoutError as error:
            raise elastic.RendezvousTimeoutError(str(error)) from None
        except (rdzv.UnavailableError, rdzv.AuthError) as error:
            raise elastic.RendezvousConnectionError(str(error)) from None
        except rdzv.RendezvousError as error:
            raise elastic.RendezvousError(str(error)) from None

    def _form(self) -> elastic.RendezvousInfo | None:
        """None if the new generation ended before it could be used."""
        if self._closed:
            raise elastic.RendezvousClosedError(f"This node has left {printable(self._job)}.")
        group = self._join()
        self._store = store = cast(NodeStore, NodeStore._on(group, self._timeout, set()))
        self._request.previous_member_id = group._connection.session.member_id
        self._request.takeover = False  # Or two launches would fence each other in turns.
        try:
            address, port = _master.agree(group, self._local_addr)
        except (rdzv.PeerFailedError, rdzv.FencedError):
            return None
        self._export(group.generation)
        master = elastic.RendezvousStoreInfo(address, port)
        return elastic.RendezvousInfo(store, group.rank, group.world_size, master)

    def _join(self) -> rdzv.Group:
        request = pb.Join()
        request.CopyFrom(self._request)
        if self._store is None:
            return _join.enter(self._server, request, self._timeout)
        earlier = self._store._group._connection
        cause = earlier.session.ended.cause if earlier.session.ended else Cause()
        if cause.kind == Cause.ABORTED:
            raise elastic.RendezvousClosedError(cause.summary)
        self._tell(cause.summary)
        timeout = self._timeout
        if gave_up := _GAVE_UP in cause.summary:
            enough = self._store.world_size > request.elastic.min_size
            timeout = min(timeout, _FOR_SURVIVORS if enough else _FOR_SPARES)
        try:
            group = _join.enter(self._server, request, timeout)
        except rdzv.WaitTimeoutError:
            if not gave_up:
                raise
            raise elastic.RendezvousClosedError(
                f"{cause.summary} The other nodes could not form the job again in "
                f"{duration(timeout)}. Fix the workers' error, or raise --max-restarts."
            ) from None
        # The join has left it. Leaving first would have looked like the end of the job.
        earlier.close(wait=False)
        group.timeout = self._timeout
        return group

    def _export(self, generation: int) -> None:
        """torchrun's workers inherit its environment, and that is a handler's only way to them."""
        options = {**self._options, "run_id": run_ids.of_workers(generation)}
        endpoint = str(self._server)
        variables = {
            "RDZV_URL": str(_url.Url(endpoint, self._job, options)),
            _hook.OWNER: "",
            # For workers that call RobustStore() or rdzv.join() themselves.
            "RDZV_ENDPOINT": endpoint,
            "RDZV_JOB": self._job,
            "RDZV_RUN_ID": options["run_id"],
            **{_VARIABLES[name]: str(options[name]) for name in _VARIABLES if name in options},
        }
        for name, value in variables.items():
            _replaced.setdefault(name, os.environ.get(name))
            os.environ[name] = value
        _hook.install()  # Forked workers do not import torch again.

    def num_nodes_waiting(self) -> int:
        """Above 0, torchrun restarts its workers, at no cost to --max-restarts."""
        if self._store is None or self._closed:
            return 0
        session = self._store._group._connection.session
        ended, error = session.ended, session.error
        if ended is not None and ended.cause.kind == Cause.ABORTED:
            return 1
        if error is not None and error.code == Error.FENCED:
            self._tell(error.cause.summary or error.message)
            return 1
        if session.watched.get(EXIT_BARRIER.encode()):
            return 0  # Some node has finished. Ours may be writing the final checkpoint.
        if error is not None:
            self._tell(error.message)
            return 0  # The server's trouble is no reason to stop healthy workers.
        if ended is not None:
            self._tell(ended.cause.summary)
            return 0 if ended.cause.kind == Cause.STATE_LOST else 1
        if session.regather.waiting:
            self._tell(session.regather.message)
        return session.regather.waiting

    def _tell(self, news: str) -> None:
        if news and news != self._told:
            self._told = news
            log.warning("rdzv: %s", news)

    def is_closed(self) -> bool:
        return self._closed

    def set_closed(self) -> None:
        """Closes this handler alone. The job's name stays free for the next run."""
        self.shutdown()

    def shutdown(self) -> bool:
        self._closed = True
        _restore_variables()
        if self._store is not None:
            # torchrun says nothing of the outcome, but calls this with its exception in flight.
            error = None if self._store.succeeded else sys.exc_info()[1]
            self._store._group._connection.close(_failure(error))
        return True


def _failure(error: BaseException | None) -> pb.Failure | None:
    if not isinstance(error, ChildFailedError):
        return _process.failure_of(error)
    report = str(error)[-limits.TRACEBACK_CHARS :].encode(errors="backslashreplace").decode()
    return pb.Failure(summary=_GAVE_UP, traceback=report)
