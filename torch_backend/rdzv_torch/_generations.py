"""`generations`: its arguments, checked before the first join."""

import contextlib
import operator
import os
from collections.abc import Iterator
from typing import Any

import torch.distributed as dist

import rdzv
from rdzv._config import green, launchers, settings
from rdzv._config.settings import Path, StopOn, Timeout, seconds
from rdzv._nccl_keys import DUMP_KEY
from rdzv_proto.v1.types_pb2 import Elastic
from rdzv_torch import _variables
from rdzv_torch._errors import for_torch
from rdzv_torch._regroup import Generation, Loop, Options


def generations(
    backend: str = "gloo",
    endpoint: str | None = None,
    job: str | None = None,
    *,
    min_size: int | None = None,
    max_size: int | None = None,
    multiple_of: int = 1,
    last_call: Timeout = 5.0,
    max_failures: int = 5,
    teardown_timeout: Timeout = 60.0,
    group_options: dict[str, Any] | None = None,
    run_id: str | None = None,
    timeout: Timeout | None = None,
    takeover: bool = False,
    progress_deadline: Timeout | None = None,
    lease_ttl: Timeout | None = None,
    stop_on: StopOn | None = None,
    token: str | None = None,
    token_file: Path | None = None,
    tls: bool | None = None,
    tls_ca: Path | None = None,
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> Iterator[Generation]:
    """Yields one generation after another, each with a default process group on `backend`.

    A peer's failure ends the `with` block, and the loop goes on. This process's own exception is
    reported and raised. The loop ends when the block does, or after `max_failures` generations in a
    row have failed with no new step. Processes beyond `max_size` wait as spares.

    `max_size` defaults to the launcher's world size, and `min_size` to `max_size`. `group_options`
    go to `init_process_group`. The arguments from `run_id` on are those of `RobustStore`.
    """
    try:
        green.refuse()
        server = settings.server(endpoint, token, token_file, tls, tls_ca, tls_cert, tls_key)
        request = settings.elastic_join(
            job,
            _sizes(min_size, max_size, multiple_of, last_call),
            settings.variable("RDZV_RUN_ID") if run_id is None else run_id,
        )
        request.takeover, request.loans_returned = takeover, True
        request.lease_ttl = settings.lease_ttl(lease_ttl)
        request.progress_deadline = settings.progress_deadline(progress_deadline)
        request.watch.append(DUMP_KEY)
        options = Options(
            backend=backend,
            group=group_options or {},
            timeout=settings.timeout(timeout),
            stopping=(settings.stop_on(stop_on), settings.stop_timeout()),
            max_failures=max(1, operator.index(max_failures)),
            teardown_timeout=seconds(teardown_timeout),
        )
        if dist.is_initialized():
            raise rdzv.JoinError(
                "generations makes the default process group. Destroy yours first."
            )
    except rdzv.RendezvousError as error:
        raise for_torch(error) from None
    _variables.set_regroup_defaults()
    return Loop(server, request, options).run()


def _sizes(least: int | None, most: int | None, multiple: int, last_call: Timeout) -> Elastic:
    if most is None:
        with contextlib.suppress(rdzv.JoinError):
            most = launchers.place(os.environ, 0, None)[1]
    if most is None:
        raise rdzv.JoinError("generations needs max_size=, or a launcher that sets WORLD_SIZE.")
    sizes = [operator.index(each) for each in (most if least is None else least, most, multiple)]
    if not all(1 <= each < 2**32 for each in sizes):
        raise rdzv.JoinError(f"min_size, max_size and multiple_of must be 1 or more, not {sizes}.")
    return Elastic(
        min_size=sizes[0], max_size=sizes[1], multiple_of=sizes[2], last_call=seconds(last_call)
    )
