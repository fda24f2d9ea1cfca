"""torch's URL handlers: `rdzv://`, and `env://` under RDZV_URL. Each call joins afresh."""

import threading
from collections.abc import Iterator
from datetime import timedelta
from urllib.parse import parse_qsl

import rdzv
from rdzv import _settings, _url
from rdzv_torch import _hook
from rdzv_torch._errors import for_torch
from rdzv_torch._store import RobustStore

Joined = Iterator[tuple[RobustStore, int, int]]


class _Latest(threading.local):
    """By endpoint and job. Threads are kept apart, since each may stand for a rank."""

    def __init__(self) -> None:
        self.stores: dict[tuple[str | None, str | None], RobustStore] = {}


_latest = _Latest()


def from_url(text: str, timeout: timedelta | None) -> Joined:
    store = _join(text, "The rdzv:// URL", {}, timeout)
    yield store, store.rank, store.world_size


def from_environment(env_url: str, timeout: timedelta | None) -> Joined:
    query = dict(parse_qsl(env_url.partition("?")[2]))
    place: dict[str, int] = {
        name: int(query[name]) for name in ("rank", "world_size") if name in query
    }
    store = _join(_hook.url(), "RDZV_URL", place, timeout)
    yield store, store.rank, store.world_size


def _join(text: str, where: str, place: dict[str, int], timeout: timedelta | None) -> RobustStore:
    try:
        url = _url.parse(text, where)
        if url.job is None and not _settings.variable("RDZV_JOB"):
            raise rdzv.JoinError(
                f"{where} names no job. Write rdzv://HOST:PORT/JOB, or set RDZV_JOB. There is no "
                "default, because two jobs that shared one would fence each other."
            )
    except rdzv.RendezvousError as error:
        raise for_torch(error) from None
    options = {**url.options, **place}
    if options.get("world_size") == -1:  # How torch's RPC says that it does not know.
        del options["world_size"]
    # torch passes its default as if the script had chosen it, so the variable comes first.
    if not _settings.variable("RDZV_TIMEOUT"):
        options.setdefault("timeout", timeout)
    # destroy_process_group tells a store nothing, so this is where the last one learns of it.
    if (earlier := _latest.stores.pop((url.endpoint, url.job), None)) is not None:
        earlier.__exit__(None, None, None)
    store = _latest.stores[url.endpoint, url.job] = RobustStore(url.endpoint, url.job, **options)
    if _hook.url():
        _hook.claim()
    return store
