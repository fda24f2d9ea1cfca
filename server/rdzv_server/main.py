"""The `rdzv-server` command: flags, and errors as one line."""

import asyncio
import os
import re
from collections.abc import Callable
from typing import Any, TypeVar

import click

from rdzv_proto import limits, variables
from rdzv_proto.address import Address, is_loopback, parse_address
from rdzv_proto.text import parse_duration
from rdzv_server import logs, memory
from rdzv_server.access import AccessError, Guard, Tls, load_tls
from rdzv_server.core import Limits, Timing
from rdzv_server.journal import JournalError
from rdzv_server.journal.folder import default_folder

F = TypeVar("F", bound=Callable[..., Any])

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([kmg])i?)?b?")


def _address(default_port: int) -> Callable[[str], Address]:
    def address(text: str) -> Address:
        host, port = parse_address(text, default_port)
        return Address(host or "0.0.0.0", port)

    return address


def _duration(text: str) -> float:
    seconds = parse_duration(text)
    if not 0.05 <= seconds <= limits.DURATION:
        raise ValueError(f"{text!r} is outside the range of 50ms to 1000d.")
    return seconds


def _size(text: str) -> int:
    match = _SIZE.fullmatch(str(text).strip().lower())
    if not match or not float(match[1]):
        raise ValueError(f"{text!r} is not a size. Give bytes, or a unit: 64KiB, 256MiB, 1GiB.")
    return int(float(match[1]) * 1024 ** " kmg".index(match[2] or " "))


def _flag(name: str, metavar: str, kind: Any, default: Any, help: str) -> Callable[[F], F]:
    variable = "RDZV_" + name.strip("-").replace("-", "_").upper()
    return click.option(
        name,
        metavar=metavar,
        type=kind,
        default=default,
        envvar=variable,
        show_default=True,
        show_envvar=True,
        help=help,
    )


def _count(text: str) -> int:
    digits = re.sub(r"[,_ ](?=\d{3}(?!\d))", "", str(text).strip())
    if not digits.isdecimal() or not int(digits):
        raise ValueError(f"{text!r} is not a whole number from 1 up.")
    return int(digits)


_FORMAT = click.Choice(logs.FORMATS, case_sensitive=False)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        state = os.environ.get("RDZV_STATE", "").strip()
        variables.clean_environment()
        if os.path.isdir(state):  # An earlier release took the quotes for a part of the name.
            os.environ["RDZV_STATE"] = state
        return super().parse_args(ctx, args)


@click.command(
    cls=_Command, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100}
)
@_flag("--listen", "HOST:PORT", _address(29600), "127.0.0.1:29600", "For gRPC. Port 0 picks one.")
@_flag(
    "--http", "HOST:PORT", _address(29601), "127.0.0.1:29601", "For metrics and the status page."
)
@_flag(
    "--state",
    "DIR|memory|etcd://H:P,H:P/PREFIX",
    str,
    str(default_folder()),
    "Where jobs and keys are kept.",
)
@_flag("--lease-ttl", "TIME", _duration, "15", "A rank that is silent this long is dead.")
@_flag("--reconnect-grace", "TIME", _duration, "3", "So is one that stays disconnected this long.")
@_flag(
    "--retention",
    "TIME",
    _duration,
    None,
    "A job with nobody in contact is remembered this long. [default: 7d]",
)
@_flag(
    "--key-retention",
    "TIME",
    _duration,
    None,
    "Its keys are kept this long. [default: --retention if that is given, else 24h]",
)
@_flag(
    "--merge-after",
    "TIME",
    _duration,
    "60",
    "Ranks that differ in MASTER_ADDR or MASTER_PORT, and make one world, wait this long.",
)
@_flag("--max-jobs", "N", _count, Limits.jobs, "Jobs that have not ended.")
@_flag("--max-world-size", "N", _count, Limits.world_size, "Members of one generation.")
@_flag(
    "--max-total-bytes",
    "SIZE",
    _size,
    None,
    "Keys and values of all jobs. [default: about a third of the memory that it may use]",
)
@_flag("--max-generation-bytes", "SIZE", _size, "1GiB", "Keys and values of one generation.")
@_flag("--max-generation-keys", "N", _count, Limits.generation_keys, "Keys of one generation.")
@_flag("--max-pending-requests", "N", _count, Limits.pending_requests, "Open calls of one member.")
@_flag("--max-unread-bytes", "SIZE", _size, "256MiB", "Replies that one member has not read.")
@_flag("--token-file", "FILE", str, None, "A line is: TOKEN [jobs=PREFIX,PREFIX] [read-only].")
@_flag("--tls-cert", "FILE", str, None, "The server's certificate chain, for both ports.")
@_flag("--tls-key", "FILE", str, None, "Its private key.")
@_flag("--tls-client-ca", "FILE", str, None, "gRPC clients need a certificate signed by this.")
@click.option(
    "--insecure",
    is_flag=True,
    envvar="RDZV_INSECURE",
    show_envvar=True,
    help="Listen beyond loopback without a token.",
)
@_flag("--log-format", "text|json", _FORMAT, "text", "Of the log on stderr.")
@click.version_option(package_name="rdzv-store")
def main(**flags: Any) -> None:
    """A rendezvous store for distributed training. Times are seconds, or 500ms, 2m, 24h."""
    # Before gRPC loads: its own log lines repeat what ours say better.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    from rdzv_server.serve import Settings, StartError, serve

    logs.configure(flags["log_format"])
    timing = Timing(
        flags["lease_ttl"],
        flags["reconnect_grace"],
        retention=flags["retention"] or max(Timing.retention, flags["key_retention"] or 0),
        key_retention=flags["key_retention"] or flags["retention"] or Timing.key_retention,
        merge_after=flags["merge_after"],
    )
    flags["max_total_bytes"] = flags["max_total_bytes"] or memory.available().for_keys
    limits = Limits(**{name[4:]: value for name, value in flags.items() if name.startswith("max_")})
    try:
        guard, tls = _access(flags)
        places = flags["listen"], flags["http"], flags["state"]
        _event_loop_runner()(serve(Settings(*places, timing, limits, guard, tls)))
    except (AccessError, StartError, JournalError) as error:
        raise click.ClickException(str(error)) from None


def _access(flags: dict[str, Any]) -> tuple[Guard, Tls | None]:
    guard = Guard(flags["token_file"])
    for name, harm in (("listen", "read and end"), ("http", "look into")):
        if guard.open and not flags["insecure"] and not is_loopback(flags[name].host):
            raise AccessError(
                f"--{name} {flags[name]} would let anybody who can reach it {harm} every job. "
                "Pass --token-file, or --insecure if the network is trusted."
            )
    files = flags["tls_cert"], flags["tls_key"], flags["tls_client_ca"]
    if "" in files:  # An unset shell variable must not turn a check off.
        raise AccessError("A --tls-* flag has an empty value. Give a file, or drop the flag.")
    if any(files) and not all(files[:2]):
        raise AccessError("TLS needs both --tls-cert and --tls-key.")
    return guard, load_tls(*files) if any(files) else None


def _event_loop_runner() -> Callable[[Any], None]:
    try:
        import uvloop
    except ImportError:
        return asyncio.run
    return uvloop.run
