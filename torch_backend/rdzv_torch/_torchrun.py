"""`torchrun --rdzv-backend rdzv`.

- Each agent is a member of the elastic job JOB/nodes, which says who takes part and in what order.
- Its workers inherit RDZV_URL, and form a generation of JOB under a run id that names the nodes'
  generation. So workers of two restarts never meet, and `rdzv why JOB` shows the workers.
- The agent hosts a relay, so that it and all its workers, of every restart, share one connection.
- The server pushes every reason to re-form. torchrun's polls read what has arrived.
"""

import contextlib
import dataclasses
import logging
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, cast

from torch.distributed.elastic import rendezvous as elastic
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

import rdzv
from rdzv import _policy
from rdzv._config import settings, url
from rdzv._errors import JobFinishedError
from rdzv._member import BlockingMember, failure_of
from rdzv._policy import Action
from rdzv._relay import RelayThread
from rdzv_proto import released, run_ids
from rdzv_proto import variables as environment
from rdzv_proto.text import duration, parse_duration, printable, unwrapped
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Elastic
from rdzv_torch import _master, _workers
from rdzv_torch._node_store import EXIT_BARRIER, NodeStore
from rdzv_torch._saving import Saving

log = logging.getLogger("rdzv")

_LAST_CALL = 5.0  # Nodes of one launch finish importing torch within a few seconds of each other.
# After a node has given up, the job has probably failed, and must not idle in its allocation.
_FOR_SURVIVORS = 60.0  # torchrun allows workers 30 s to stop.
_FOR_SPARES = 5.0  # They are at the server already.
_REPORTED_WITHIN = 1.0


def _count(text: str) -> int:
    if not 1 <= (number := url.whole_number(text)) < 2**32:
        raise ValueError("it must be 1 or more.")
    return number


def _node_rank() -> str:
    """torchrun passes its --node-rank to no handler but its own."""
    found = re.search(r"--node[-_]rank[= ](\d+)", " ".join(sys.argv))
    return found[1] if found else ""


# c10d's options, so that changing the backend is the only change.
_SYNONYMS = {"last_call_timeout": "last_call", "join_timeout": "timeout"}
_NEEDLESS = {
    *("is_host", "store_type", "read_timeout", "close_timeout", "heartbeat_timeout"),
    *("keep_alive_interval", "keep_alive_max_attempt", "use_libuv", "rank"),
}
_OWN_OPTIONS: url.Readers = {
    "last_call": parse_duration,
    "stop_timeout": parse_duration,
    "multiple_of": _count,
    "relay": settings.flag,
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
    return unwrapped(_replaced.get(name, environment.raw(name)) or "")


def _restore_variables() -> None:
    with contextlib.suppress(KeyError):  # It is empty, or another handler's thread has emptied it.
        while True:
            name, value = _replaced.popitem()
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def _options(config: dict[str, Any]) -> dict[str, Any]:
    given = {url.option_name(name): value for name, value in config.items()}
    if given.get("timeout") == 900 and settings.variable("RDZV_TIMEOUT"):
        del given["timeout"]  # torchrun's default. What the user types arrives as text.
    for theirs, ours in _SYNONYMS.items():
        if theirs in given:
            given[ours] = given.pop(theirs)
    pairs = ((name, str(value)) for name, value in given.items() if name not in _NEEDLESS)
    options = url.read(pairs, {**_OWN_OPTIONS, **url.OPTIONS}, "--rdzv-conf")
    for name in ("token_file", "tls_ca", "tls_cert", "tls_key"):
        if name in options:  # A worker may change its folder.
            options[name] = os.path.abspath(os.path.expanduser(options[name]))
    return options


def _exit_on_sigterm() -> None:
    """A container's first process ignores it, until torchrun starts workers and sets a handler."""
    if os.getpid() == 1 and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with contextlib.suppress(ValueError):  # Not on the main thread.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _missing(text: str) -> rdzv.JoinError:
    if _users("RDZV_URL"):
        text += " RDZV_URL is set, but --rdzv-backend rdzv does not read it."
    return rdzv.JoinError(text)


def _job(rdzv_id: str) -> str:
    if rdzv_id.strip().lower() not in ("", "none"):
        return settings.job_name(rdzv_id)
    if not _users("RDZV_JOB"):
        raise _missing(
            "The job has no name: torchrun's id is 'none', which every job would share. Pass "
            "--rdzv-id NAME, or set RDZV_JOB where the launcher has no such flag."
        )
    return settings.job_name(_users("RDZV_JOB"))


class Handler(elastic.RendezvousHandler):
    def __init__(
        self, parameters: elastic.RendezvousParameters, on_export: Callable[[], None]
    ) -> None:
        try:
            self._configure(parameters)
        except rdzv.RendezvousError as error:
            raise ValueError(f"rdzv: {error}") from None  # As torch's own backends do.
        self._local_addr, self._on_export = parameters.local_addr, on_export
        self._store: NodeStore | None = None
        self._workers: _workers.Workers | None = None
        self._saving: Saving | None = None
        self._master_store = _master.MasterStore()
        self._relay: RelayThread | None = None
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
        security = {name: options[name] for name in url.SECURITY if name in options}
        self._server = dataclasses.replace(settings.server(endpoint, **security), relay="")
        self._wants_relay = options.pop(
            "relay", bool(settings.relay_name(_users("RDZV_RELAY") or "on"))
        )
        self._timeout = settings.timeout(options.get("timeout"))
        self._stop_timeout = settings.stop_timeout(options.pop("stop_timeout", None))
        sizes = Elastic(
            min_size=parameters.min_nodes,
            max_size=parameters.max_nodes,
            last_call=options.pop("last_call", _LAST_CALL),
            multiple_of=options.pop("multiple_of", 0),
        )
        run_id = options.pop("run_id", _users("RDZV_RUN_ID"))
        request = settings.elastic_join(self._job + run_ids.LAUNCHERS, sizes, run_id, _node_rank())
        request.takeover = options.get("takeover", False)
        request.lease_ttl = settings.lease_ttl(options.get("lease_ttl"))
        request.watch.append(EXIT_BARRIER.encode())
        self._request = request

    def get_backend(self) -> str:
        return "rdzv"

    def get_run_id(self) -> str:
        return self._job

    @property
    def use_agent_store(self) -> bool:
        return cast(bool, self._master_store.announcement)

    def next_rendezvous(self) -> elastic.RendezvousInfo:
        _exit_on_sigterm()
        if self._saving is not None:
            self._saving.release_signal()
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
        self._start_relay()
        group = rdzv.Group(self._join(), self._timeout)
        self._store = store = cast(NodeStore, NodeStore._on(group, self._timeout))
        self._request.previous_member_id = group._member.id
        self._request.takeover = False  # Or two launches would fence each other in turns.
        served_port = self._master_store.renew(group.rank)
        try:
            address, port = _master.agree(group, self._local_addr, served_port)
        except (rdzv.PeerFailedError, rdzv.FencedError):
            return None
        self._export(group.generation)
        self._workers = _workers.Workers(
            agent := _workers.agent_of(self), group._member.report_exit
        )
        self._saving = agent and Saving(group._member, self._workers, self._stop_timeout)
        master = elastic.RendezvousStoreInfo(address, port)
        return elastic.RendezvousInfo(store, group.rank, group.world_size, master)

    def _start_relay(self) -> None:
        if self._wants_relay and self._relay is None:
            with contextlib.suppress(OSError, RuntimeError):  # Each process then dials for itself.
                self._relay = RelayThread()
                self._server = dataclasses.replace(self._server, relay=self._relay.name)

    def _join(self) -> BlockingMember:
        member = BlockingMember(self._server, pb.Join.FromString(self._request.SerializeToString()))
        if self._store is None:
            member.join(self._timeout)
            return member
        self._look_at_workers()
        if self._store._member.status.connected:  # The join would overtake the reports of exits.
            with contextlib.suppress(rdzv.RendezvousError):
                self._store._member.call(pb.Request(count_keys=pb.Nothing()), _REPORTED_WITHIN)
        decision, timeout = self._decide(self._store, finishing=False), self._timeout
        if decision.action is Action.STOP:
            raise elastic.RendezvousClosedError(decision.reason)
        if decision.action is Action.RESTART_OR_STOP:
            enough = self._store.world_size > self._request.elastic.min_size
            timeout = min(timeout, _FOR_SURVIVORS if enough else _FOR_SPARES)
        try:
            member.join(timeout)
        except rdzv.WaitTimeoutError:
            if decision.action is not Action.RESTART_OR_STOP:
                raise
            raise elastic.RendezvousClosedError(
                f"{decision.reason} The other nodes could not form the job again in "
                f"{duration(timeout)}. Fix the workers' error, or raise --max-restarts."
            ) from None
        # The join has left it. Leaving first would have looked like the end of the job.
        self._store._member.close(wait=False)
        return member

    def _export(self, generation: int) -> None:
        """torchrun's workers inherit its environment, and that is a handler's only way to them."""
        options = {**self._options, "run_id": run_ids.of_workers(generation)}
        endpoint = str(self._server)
        variables = {
            "RDZV_URL": str(url.Url(endpoint, self._job, options)),
            # For workers that call RobustStore() or rdzv.join() themselves.
            "RDZV_ENDPOINT": endpoint,
            "RDZV_JOB": self._job,
            "RDZV_RUN_ID": options["run_id"],
            "RDZV_RELAY": self._server.relay or "off",
            **({"RDZV_STOP_ON": options["stop_on"]} if "stop_on" in options else {}),
            **({"RDZV_LEASE_TTL": f"{options['lease_ttl']:f}"} if "lease_ttl" in options else {}),
            **{_VARIABLES[name]: str(options[name]) for name in _VARIABLES if name in options},
        }
        for name, value in variables.items():
            _replaced.setdefault(name, os.environ.get(name))
            os.environ[name] = value
        with contextlib.suppress(Exception):  # The workers' own import of torch says what it lacks.
            self._on_export()

    def num_nodes_waiting(self) -> int:
        """Above 0, torchrun restarts its workers, at no cost to --max-restarts."""
        if self._store is None or self._closed:
            return 0
        with self._saving.polled() if self._saving else contextlib.nullcontext():
            return self._nodes_waiting(self._store, self._saving)

    def _nodes_waiting(self, store: NodeStore, saving: Saving | None) -> int:
        self._look_at_workers()
        status = store._member.status
        decision = self._decide(store, finishing=EXIT_BARRIER.encode() in status.watched)
        if decision.action is Action.CONTINUE:
            return 0
        if saving is not None and decision.cause is None:
            saving.wait()
            if saving.finished:
                return 0
        if self._workers is not None:
            self._workers.stopping = True
        return status.regather.waiting or 1

    def _look_at_workers(self) -> None:
        if self._workers is not None:
            self._workers.look()

    def _decide(self, store: NodeStore, finishing: bool) -> _policy.Decision:
        decision = _policy.decide(store._member.status, time.monotonic(), finishing=finishing)
        if decision.reason and decision.reason != self._told:
            self._told = decision.reason
            log.warning("rdzv: %s", decision.reason)
        return decision

    def is_closed(self) -> bool:
        return self._closed

    def set_closed(self) -> None:
        """Closes this handler alone. The job's name stays free for the next run."""
        self.shutdown()

    def shutdown(self) -> bool:
        self._closed = True
        if self._saving is not None:
            self._saving.release_signal()
        _restore_variables()
        self._master_store.close()
        if self._store is not None:
            # torchrun says nothing of the outcome, but calls this with its exception in flight.
            error = None if self._store.succeeded else sys.exc_info()[1]
            self._look_at_workers()
            failed = not self._store.succeeded and bool(self._workers and self._workers.failed)
            self._store._member.leave(_failure(error, failed), self._store.succeeded)
            self._store._member.close()
        if self._relay is not None:
            self._relay.close()
        return True


def _failure(error: BaseException | None, workers_failed: bool) -> pb.Failure | None:
    # torch 2.5 shuts the handler down before it raises ChildFailedError.
    early = error is None and workers_failed
    failure = pb.Failure() if early else failure_of(error)
    if failure is not None and (early or isinstance(error, ChildFailedError)):
        failure.summary, failure.no_restarts_left = released.NO_RESTARTS_LEFT, True
        failure.consequence = True  # Its workers may only be victims, and their job has the cause.
    return failure
