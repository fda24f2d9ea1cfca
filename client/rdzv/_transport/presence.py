"""A second connection, which holds a member's lease while its stream cannot.

gRPC's C core pings on it, gives it up and makes it again, all without the GIL. There is one to
every server of a list, so a standby has the member in contact as soon as it takes over.
"""

import contextlib
import json
import os
import threading
from collections.abc import Collection
from typing import Any

from rdzv._protocol.reconnect import Target
from rdzv._transport import channel
from rdzv_proto import limits, presence
from rdzv_proto.address import Address

_NEVER = 2**31 - 1
_AFTER_FORKS = 1.0
_Key = tuple[str, Address, channel.Timing, object]  # All that a channel is made from.

_lock = threading.RLock()
_in_use: set["Presence"] = set()


def _uris(targets: Collection[Target], served: Target) -> dict[str, Address]:
    """One for each endpoint."""
    uris = {}
    for endpoint in {target.endpoint for target in targets}:
        found = [target for target in targets if target.endpoint == endpoint]
        # One host's IPv4 and IPv6 addresses are the same server.
        found = [one for one in found if channel.family(one) == channel.family(served)] or found
        # The servers behind one name are replaced over time, and gRPC must follow that itself.
        uris[f"dns:///{endpoint}" if len(found) > 1 else channel.uri(found[0])] = endpoint
    return uris


class Presence:
    def __init__(self, server: channel.Server, job: str, member_id: bytes, size: int) -> None:
        config = {
            "loadBalancingConfig": [{"round_robin": {}}],  # It reconnects with no call to make.
            "healthCheckConfig": {"serviceName": presence.service_name(job, member_id)},
        }
        self._server, self._config, self._size = server, json.dumps(config), size
        self._wanted: set[_Key] = set()
        self._channels: dict[_Key, Any] = {}
        self._timer: threading.Timer | None = None
        self._closed = False

    def follow(self, targets: Collection[Target], served: Target, timing: channel.Timing) -> None:
        """Opens what is missing, and closes what is out of date."""
        pems = self._server.tls.latest if self._server.tls else None
        with _lock:
            if not self._closed:
                self._wanted = {(*each, timing, pems) for each in _uris(targets, served).items()}
                _in_use.add(self)
                self._open()

    def close(self) -> None:
        with _lock:
            self._closed, self._wanted = True, set()
            _in_use.discard(self)
            self.suspend()

    def suspend(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        while self._channels:
            self._channels.popitem()[1].close()

    def resume(self) -> None:
        if self._size <= limits.SMALL_JOB:
            return self._open()
        # All ranks start their loaders' workers at once, so one connection must do for them all.
        self._timer = threading.Timer(_AFTER_FORKS, self._open)
        self._timer.daemon = True
        with contextlib.suppress(RuntimeError):  # No thread can start while the interpreter exits.
            self._timer.start()

    def _open(self) -> None:
        with _lock:
            for key in self._wanted - self._channels.keys():
                uri, endpoint, timing, _ = key
                own = self._channels[key] = self._server.open(uri, self._options(endpoint, timing))
                # The public way to connect would poll from a thread for ever.
                own._channel.check_connectivity_state(True)
            for key in self._channels.keys() - self._wanted:
                self._channels.pop(key).close()

    def _options(self, endpoint: Address, timing: channel.Timing) -> channel.Options:
        return [
            *channel.options(endpoint, timing),
            ("grpc.service_config", self._config),
            ("grpc.service_config_disable_resolution", 1),
            ("grpc.dns_min_time_between_resolutions_ms", 5000),
            # The Watch does not count as a call, and an idle channel would disconnect.
            ("grpc.client_idle_timeout_ms", _NEVER),
            ("grpc.keepalive_permit_without_calls", 1),
        ]


# gRPC starts its threads again in a forked child. There they would reconnect as the parent, so no
# presence is open during a fork.


def _before_fork() -> None:
    _lock.acquire()
    for each in list(_in_use):
        each.suspend()


def _after_fork_in_parent() -> None:
    try:
        for each in list(_in_use):
            each.resume()
    finally:
        _lock.release()


def _after_fork_in_child() -> None:
    for each in list(_in_use):
        each._timer = None  # Its thread does not exist here.
        each.close()
    _lock.release()


os.register_at_fork(
    before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
)
