"""The scenarios, in groups. Times are in leases: at the default lease, LONG would be 50 s."""

from tests.twin.scenarios import habits, launches, network, nodes, relays, server

__all__ = ["habits", "launches", "network", "nodes", "relays", "server"]

# What `make test` plays, and by which ways in. It must take less than a minute.
QUICK = {
    "long_checkpoint_in_a_barrier": ("torchrun",),
    "data_loader_workers": ("store", "relay"),
    "launcher_is_stopped_during_gil_hold": ("torchrun",),
    "dials_master_port": ("torchrun",),
    "restarts_during_store_calls": ("url", "sidecar"),
    "resets_during_store_calls": ("store", "torchrun"),
}
