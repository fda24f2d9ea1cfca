"""From arguments and variables to a checked Join."""

import enum
import hashlib
import math
import operator
import os
import re
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Literal, cast

from rdzv._config import evidence, green, launchers
from rdzv._errors import AuthError, JoinError, RendezvousError
from rdzv._process.versions import versions
from rdzv._transport.channel import Server
from rdzv._transport.credentials import Path, Tls, Token
from rdzv_proto import limits, run_ids, variables
from rdzv_proto.address import Address, parse_address
from rdzv_proto.text import duration, is_off, parse_duration, parse_limit, quoted
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Elastic, Process

__all__ = ["Path", "Server"]

Timeout = timedelta | float | str
OnFailure = Literal["abort", "recover", "exit", "ignore"] | Callable[[RendezvousError], object]
StopOn = int | str | Iterable[int | str]
_DEFAULT_TIMEOUT = 30 * 60.0
_NODE_NUMBERS = ("PET_NODE_RANK", "NODE_RANK", "GROUP_RANK", "SLURM_NODEID", "JOB_COMPLETION_INDEX")
_RANKS = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID", "LOCAL_RANK")
EACH_LAUNCH = "{launch}"  # In a job's name, this stands for the name of the launch.


class Way(enum.Enum):
    """How a process comes to join. The value is where it gives the job's name."""

    CALL = "job="
    URL = "the rdzv:// URL"
    ENV = "RDZV_URL"
    # MASTER_* say nothing of these two: an agent is its trainer's master, and an actor inherits
    # its node's variables.
    AGENT = "--job or RDZV_JOB"
    ACTOR = ""


def flag(text: str) -> bool:
    if text.lower() not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError(f"{quoted(text)} is neither true nor false.")
    return text.lower() in ("1", "true", "yes", "on")


def seconds(timeout: Timeout) -> float:
    if isinstance(timeout, timedelta):
        timeout = timeout.total_seconds()
    elif isinstance(timeout, str):
        timeout = parse_duration(timeout)
    if not isinstance(timeout, int | float):
        kind = type(timeout).__name__
        raise TypeError(f"A duration is a timedelta, seconds or text such as '10m', not {kind}.")
    if timeout < 0 or math.isnan(timeout):
        raise ValueError(f"A duration must be 0 s or more, not {timeout}.")
    return timeout


def variable(name: str) -> str:
    return variables.read(name)


def duration_setting(
    given: Timeout | None, name: str, default: float, parse: Callable[[str], float] = parse_duration
) -> float:
    """The argument, else the variable of that name, else the default."""
    if given is not None:
        return seconds(parse(given) if isinstance(given, str) else given)
    try:
        return parse(variable(name)) if variable(name) else default
    except ValueError as error:
        raise JoinError(f"{name}: {error}") from None


def timeout(given: Timeout | None) -> float:
    return duration_setting(given, "RDZV_TIMEOUT", _DEFAULT_TIMEOUT)


def on_failure(given: OnFailure | None) -> OnFailure:
    """The argument, else RDZV_ON_FAILURE, else "abort"."""
    if callable(given):
        return given
    text = (variable("RDZV_ON_FAILURE") or "abort") if given is None else str(given)
    if (choice := text.strip().lower()) in ("abort", "recover", "exit", "ignore"):
        return cast(OnFailure, choice)
    name, more = ("RDZV_ON_FAILURE", "") if given is None else ("on_failure", ", or a callable")
    raise JoinError(
        f"{name} is {quoted(text)}. It must be 'abort', 'recover', 'exit' or 'ignore'{more}."
    )


def stop_on(given: StopOn | None) -> list[int]:
    """The argument, else RDZV_STOP_ON: signals such as 'TERM', 'SIGUSR1' or 15."""
    source, value = (
        ("RDZV_STOP_ON", variable("RDZV_STOP_ON")) if given is None else ("stop_on", given)
    )
    if isinstance(value, str):
        value = [] if is_off(value) else re.findall(r"[^\s,+]+", value)
    try:
        numbers = [signal_number(each) for each in ([value] if isinstance(value, int) else value)]
    except ValueError as error:
        raise JoinError(f"{source}: {error}") from None
    if numbers and threading.current_thread() is not threading.main_thread():
        raise JoinError(
            f"{source} needs a join on the main thread, the only one that gets signals."
        )
    return list(dict.fromkeys(numbers))


def signal_number(given: int | str) -> int:
    text = str(int(given) if isinstance(given, int) else given).strip().upper().removeprefix("SIG")
    for one in signal.Signals:
        if text in (str(int(one)), one.name[3:]) and one not in (signal.SIGKILL, signal.SIGSTOP):
            return int(one)
    raise ValueError(
        f"{quoted(str(given))} is no signal that can be caught. Give TERM or USR1, say."
    )


def stop_timeout(given: Timeout | None = None) -> float:
    return duration_setting(given, "RDZV_STOP_TIMEOUT", limits.STOP_TIMEOUT)


def parse_endpoints(text: str) -> tuple[Address, ...]:
    """'head', 'head:29600' or 'a:29600, b:29600'."""
    try:
        endpoints = tuple(parse_address(part) for part in text.strip(", \t\r\n").split(","))
    except ValueError as error:
        raise JoinError(f"The endpoint {error}") from None
    for endpoint in endpoints:
        if not endpoint.host or not endpoint.port:
            raise JoinError(
                f"The endpoint '{endpoint}' needs the server's host and port, as the server "
                "prints them when it starts: head:29600, for example."
            )
    return endpoints


def server(
    endpoint: str | None,
    token: str | None = None,
    token_file: Path | None = None,
    tls: bool | None = None,
    tls_ca: Path | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> Server:
    text = variable("RDZV_ENDPOINT") if endpoint is None else endpoint
    if not isinstance(text, str):
        raise JoinError(f"The endpoint must be text, such as 'head:29600', not {text!r:.60}.")
    if "://" in text:
        raise JoinError(
            f"The endpoint {quoted(text)} is not an address but a URL. Give only its HOST:PORT."
        )
    if not text.strip() and variable("RDZV_URL"):
        raise JoinError(
            "There is no endpoint: RDZV_URL is for init_process_group, and is not read here. "
            "Pass the server's 'HOST:PORT', or set RDZV_ENDPOINT."
        )
    if not text.strip():
        raise JoinError(
            "There is no endpoint. Pass the server's 'HOST:PORT', or set RDZV_ENDPOINT."
        )
    credentials = _token(token, token_file), _tls(tls, tls_ca, tls_cert, tls_key)
    return Server(parse_endpoints(text), *credentials, relay_name(variable("RDZV_RELAY")))


def relay_name(text: str) -> str:
    """Empty for none."""
    if is_off(text) or text == "0" or sys.platform != "linux":
        return ""
    if not re.fullmatch(r"[\w.:-]{0,64}", text, re.ASCII):
        raise JoinError(
            f"{quoted(text)} is no name for a relay (RDZV_RELAY), which has up to 64 letters, "
            "digits, dots and dashes. Give the name that `rdzv relay` prints, or 'off'."
        )
    return text


def _token(given: str | None, file: Path | None) -> Token | None:
    if given is not None and not isinstance(given, str):
        raise AuthError(f"The token must be text, not {type(given).__name__}.")
    if given is None and file is None:
        given, file = variable("RDZV_TOKEN"), variable("RDZV_TOKEN_FILE")
    if given and given.strip():
        return Token(given)
    return Token(file=os.fspath(file)) if file else None


def _tls(on: bool | None, ca: Path | None, cert: Path | None, key: Path | None) -> Tls | None:
    """Naming any of the files turns TLS on. An argument outranks every variable."""
    if on is not None and not isinstance(on, int):
        raise AuthError("tls= is True or False. A CA file goes in tls_ca=.")
    if on is None and not (ca or cert or key) and (word := variable("RDZV_TLS").lower()):
        try:
            on = flag(word)
        except ValueError:
            text = f"RDZV_TLS is 1 or 0, not {quoted(word)}. A CA goes in RDZV_TLS_CA."
            raise AuthError(text) from None
    if on is not None and not on:
        if ca or cert or key:
            raise AuthError("tls=False does not go with tls_ca=, tls_cert= or tls_key=.")
        return None
    ca = ca or variable("RDZV_TLS_CA")
    cert, key = cert or variable("RDZV_TLS_CLIENT_CERT"), key or variable("RDZV_TLS_CLIENT_KEY")
    return Tls(ca, cert, key) if on or ca or cert or key else None


def _name(what: str, text: object) -> str:
    if not isinstance(text, str):
        raise JoinError(f"The {what} must be text, not {type(text).__name__}.")
    try:
        if len(text.strip().encode()) <= limits.NAME_BYTES:
            return text.strip()
    except UnicodeError:
        raise JoinError(f"The {what} {quoted(text)} is not valid UTF-8.") from None
    raise JoinError(f"The {what} {quoted(text[:40])}... is over {limits.NAME_BYTES} bytes long.")


def _job_pattern(job: str | None, default: str = "") -> str:
    if name := _name("job name", variable("RDZV_JOB") if job is None else job) or default:
        return re.sub(r"(?i)\{\s*launch\s*\}", EACH_LAUNCH, name)
    raise JoinError(
        f"The job has no name. Pass job=, or set RDZV_JOB. With the name {EACH_LAUNCH}, each "
        "launch is a job of its own."
    )


def job_name(job: str | None) -> str:
    """For a caller that belongs to no launch."""
    if EACH_LAUNCH in (name := _job_pattern(job)):
        raise JoinError(
            f"{quoted(name)} is no one job: only a rank can fill in {EACH_LAUNCH}. Give a job's "
            "own name here. `rdzv jobs` lists those that exist."
        )
    return name


def process() -> Process:
    host = _name("host", variable("RDZV_HOST_NAME") or socket.gethostname())
    node = variable("GROUP_RANK")  # torchrun's.
    node_rank = int(node) if node.isdecimal() and len(node) < 10 else None
    slurm_node = _name("SLURMD_NODENAME", variable("SLURMD_NODENAME"))
    return Process(
        host=host, pid=os.getpid(), versions=versions(), node_rank=node_rank, slurm_node=slurm_node
    )


def elastic_place(node_rank: str = "") -> str:
    """What the server sorts new members by. Later parts only break ties."""
    first = variable("RDZV_PLACE") or variable("SLURM_TOPOLOGY_ADDR")
    numbers = (node_rank, *map(variable, _NODE_NUMBERS))
    rank = next(filter(None, map(variable, _RANKS)), "")
    parts = [first, next(filter(None, numbers), ""), rank, process().host]
    text = " ".join(filter(None, parts))
    return text.encode(errors="replace")[: limits.NAME_BYTES].decode(errors="ignore")


def elastic_join(job: str | None, elastic: Elastic, run_id: str, node_rank: str = "") -> pb.Join:
    """The run id is never the scheduler's, since a newcomer may come from another allocation."""
    return pb.Join(
        job=job_name(job),
        run_id=run_id,
        elastic=elastic,
        place=elastic_place(node_rank),
        process=process(),
        # Nobody's, so that no other elastic member of this process is taken for its past.
        previous_member_id=secrets.token_bytes(16),
    )


def lease_ttl(given: Timeout | None) -> float:
    """0 leaves it to the server."""
    asked = duration_setting(given, "RDZV_LEASE_TTL", 0.0)
    if asked > limits.DURATION:
        name = "RDZV_LEASE_TTL" if given is None else "The lease_ttl"
        raise JoinError(
            f"{name} is {duration(asked)}, and may be up to {duration(limits.DURATION)}."
        )
    return asked


def fixed_join(
    server: Server,
    way: Way,
    job: str | None,
    rank: int | None,
    world_size: int | None,
    run_id: str | None,
) -> pb.Join:
    """A Join with a rank of its own choosing."""
    pattern = _job_pattern(job, EACH_LAUNCH if way in (Way.URL, Way.ENV) else "")
    try:
        rank, world_size = map(operator.index, launchers.place(os.environ, rank, world_size))
    except TypeError:
        given = f"rank={rank!r}, world_size={world_size!r}"
        raise JoinError(f"The rank and world size must be whole numbers, not {given}.") from None
    if not 1 <= world_size < 2**32:
        raise JoinError(f"The world size must be from 1 to {2**32 - 1}, not {world_size}.")
    if not 0 <= rank < world_size:
        text = (
            f"Rank {rank} is outside a world of {world_size}: ranks run from 0 to {world_size - 1}."
        )
        raise JoinError(text)
    if run_id is None:
        run_id = launchers.run_id(os.environ, world_size)
    join = pb.Join(
        job=pattern,
        run_id=_name("run id", run_id),
        rank=rank,
        world_size=world_size,
        process=process(),
    )
    place = ""
    # The run id that elastic nodes give their workers says all, and their launcher chose the job.
    if not run_ids.is_of_workers(join.run_id):
        join.job_from = "RDZV_JOB" if job is None and variable("RDZV_JOB") else way.value
        if way not in (Way.AGENT, Way.ACTOR):
            place = evidence.show(join, os.environ, master_is_meant=way is Way.ENV)
    if EACH_LAUNCH in pattern:
        join.job = _name("job name", pattern.replace(EACH_LAUNCH, evidence.name(join, place)))
        token = server.token.current() if server.token else ""
        join.name_scope = hashlib.sha256(f"{token}\n{pattern}".encode()).digest()[:16]
    return join


def process_join(
    server: Server,
    way: Way,
    job: str | None,
    rank: int | None,
    world_size: int | None,
    run_id: str | None,
    takeover: bool,
    deadline: Timeout | None,
) -> pb.Join:
    """The Join of `rdzv.join` and of RobustStore."""
    green.refuse()
    join = fixed_join(server, way, job, rank, world_size, run_id)
    if takeover not in (True, False):  # "false" is true, and would fence a living run.
        raise JoinError(f"takeover must be True or False, not {takeover!r:.40}.")
    join.takeover = bool(takeover)
    join.progress_deadline = progress_deadline(deadline)
    return join


def progress_deadline(given: Timeout | None) -> float:
    return duration_setting(given, "RDZV_PROGRESS_DEADLINE", 0.0, parse_limit)
