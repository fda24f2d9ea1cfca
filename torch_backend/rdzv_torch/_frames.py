"""Operations that the flight recorder lacks, read from the frames that are blocked in them.

gloo records neither send nor receive, and in older versions of torch nothing at all.
"""

import dis
import functools
import sys
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

import torch.distributed as dist

_C10D = dist.distributed_c10d.__file__
_P2P = {"send": "dst", "isend": "dst", "recv": "src", "irecv": "src"}
_COLLECTIVES = ("all_", "_all_", "reduce", "broadcast", "gather", "scatter", "barrier", "monitored")


@dataclass(frozen=True)
class Blocked:
    name: str
    known: bool  # Whether the group is. A bare `work.wait()` does not show it.
    group: Any = None  # None is the default group.
    peer: int | None = None  # A global rank.
    group_peer: int | None = None

    @property
    def p2p(self) -> bool:
        return not self.name.startswith(_COLLECTIVES)


def places() -> dict[int, tuple[int, int]]:
    """Where each thread is that may be blocked in torch.distributed. Cheap."""
    return {thread: (id(frame), frame.f_lasti) for thread, frame in _candidates().items()}


def blocked() -> dict[int, Blocked]:
    found = {thread: _read(frame) for thread, frame in _candidates().items()}
    return {thread: one for thread, one in found.items() if one is not None}


def _candidates() -> dict[int, FrameType]:
    return {
        thread: frame
        for thread, frame in sys._current_frames().items()
        if _in_torch(frame.f_code) or _calls_wait(frame.f_code, frame.f_lasti)
    }


def _in_torch(code: CodeType) -> bool:
    name = code.co_name
    return code.co_filename == _C10D and (name in _P2P or name.startswith(_COLLECTIVES))


def _calls_wait(code: CodeType, offset: int) -> bool:
    return "wait" in code.co_names and offset in _waits(code)


@functools.lru_cache(256)
def _waits(code: CodeType) -> frozenset[int]:
    """The offsets at which a frame stands while it is in a call of `something.wait`."""
    offsets: set[int] = set()
    start = None
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_METHOD", "LOAD_ATTR") and instruction.argval == "wait":
            start = instruction.offset
        elif start is not None and instruction.opname.startswith("CALL"):
            offsets.update(range(start + 1, instruction.offset + 1))  # 3.11 may stand at PRECALL.
            start = None
    return frozenset(offsets)


def _read(frame: FrameType) -> Blocked | None:
    code, variables = frame.f_code, frame.f_locals
    if _in_torch(code):
        end = _P2P.get(code.co_name, "")
        name = code.co_name.removeprefix("i") if end else code.co_name
        peer, group_peer = variables.get(end), variables.get(f"group_{end}")
        return Blocked(name, True, variables.get("group"), peer, group_peer)
    names = {"isend", "irecv"}
    # `type`, since isinstance would run the `__class__` of a user's proxy on our thread.
    if holds_work := any(issubclass(type(one), dist.Work) for one in list(variables.values())):
        names |= {"send", "recv"}
    calls = {name.removeprefix("i") for name in names.intersection(code.co_names)}
    if not calls and not holds_work:
        return None
    return Blocked(calls.pop() if len(calls) == 1 else "wait", False)
