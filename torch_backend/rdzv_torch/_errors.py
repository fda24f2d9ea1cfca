"""rdzv's errors, as kinds of the errors that torch's own code catches."""

import torch.distributed as dist

import rdzv


class RendezvousError(rdzv.RendezvousError, dist.DistStoreError):
    pass


class PeerFailedError(rdzv.PeerFailedError, RendezvousError):
    pass


class FencedError(rdzv.FencedError, RendezvousError):
    pass


class WaitTimeoutError(rdzv.WaitTimeoutError, RendezvousError):
    pass


class UnavailableError(rdzv.UnavailableError, RendezvousError, dist.DistNetworkError):
    pass


class JoinError(rdzv.JoinError, RendezvousError):
    pass


# TCPStore drops the connection for these two, which its callers see as a network error.
class LimitError(rdzv.LimitError, RendezvousError, dist.DistNetworkError):
    pass


class InvalidCallError(rdzv.InvalidCallError, RendezvousError, dist.DistNetworkError):
    pass


class AuthError(rdzv.AuthError, RendezvousError):
    pass


# Older versions of torch have no queues.
_TorchQueueEmptyError = getattr(dist, "QueueEmptyError", dist.DistStoreError)


class QueueEmptyError(rdzv.QueueEmptyError, RendezvousError, _TorchQueueEmptyError):  # type: ignore[misc,valid-type]
    pass


_TWINS: dict[type, type[RendezvousError]] = {
    twin.__bases__[0]: twin for twin in (*RendezvousError.__subclasses__(), RendezvousError)
}


def for_torch(error: rdzv.RendezvousError) -> RendezvousError:
    if isinstance(error, RendezvousError):
        return error
    twin = next(_TWINS[kind] for kind in type(error).__mro__ if kind in _TWINS)(*error.args)
    twin.__dict__.update(error.__dict__)
    return twin
