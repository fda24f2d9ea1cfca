"""Operations that the flight recorder lacks, read from the frames that are blocked in them.

gloo records neither send nor receive, and in older versions of torch nothing at all.
"""

import dis
import functools
import itertools
import sys
import threading
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FrameType
from typing import Any

import torch.distributed as dist

ABANDONED = "rdzv-abandoned"  # A thread that still makes the group of an earlier generation.
_C10D = dist.distributed_c10d.__file__
_TORCH = f"{Path(_C10D).parents[1]}/"
_WAITS_IN_CPP = tuple(f"{_TORCH}{part}/" for part in ("autograd", "nn/parallel", "distributed"))
_SAVES = f"{_TORCH}distributed/checkpoint/"  # There it waits for the disk.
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
    """Where each thread is that may be blocked in a collective, seen or unseen. Cheap."""
    frames, main = _candidates(), threading.main_thread().ident or 0
    if (frame := sys._current_frames().get(main)) and _may_wait_in_cpp(frame.f_code):
        frames[main] = frame
    return {thread: (id(frame), frame.f_lasti) for thread, frame in frames.items()}


def blocked() -> dict[int, Blocked]:
    return {thread: _read(frame) for thread, frame in _candidates().items()}


def inside_torch() -> bool:
    """Whether some thread's innermost frame is torch's, as in a backward pass."""
    frames = sys._current_frames().values()
    return any(frame.f_code.co_filename.startswith(_TORCH) for frame in frames)


def main_thread() -> tuple[bool, bool]:
    """Whether it waits in a call that shows, and whether it is where C++ may wait unseen."""
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    if frame is None:
        return False, False
    code = frame.f_code
    return _in_torch(code) or _waits_for_work(frame), _may_wait_in_cpp(code)


def making_group() -> FrameType | None:
    """The frame in which some thread makes a process group."""
    frame: FrameType | None
    abandoned = {thread.ident for thread in threading.enumerate() if thread.name == ABANDONED}
    for thread, frame in sys._current_frames().items():
        while frame is not None and thread not in abandoned:
            if frame.f_code.co_name == "_new_process_group_helper":
                return frame
            frame = frame.f_back
    return None


def _candidates() -> dict[int, FrameType]:
    return {
        thread: frame
        for thread, frame in sys._current_frames().items()
        if _in_torch(frame.f_code) or _waits_for_work(frame)
    }


def _in_torch(code: CodeType) -> bool:
    name = code.co_name
    return code.co_filename == _C10D and (name in _P2P or name.startswith(_COLLECTIVES))


def _may_wait_in_cpp(code: CodeType) -> bool:
    return code.co_filename.startswith(_WAITS_IN_CPP) and not code.co_filename.startswith(_SAVES)


def _waits_for_work(frame: FrameType) -> bool:
    """A thread's innermost frame stays in a call only if that is native, as `Work.wait` is.

    Its local variables are not read: before Python 3.13 that leaves a copy of them on the frame,
    which would keep the training loop's tensors alive. So only a global can show another type.
    """
    waits = _waits(frame.f_code) if "wait" in frame.f_code.co_names else {}
    if frame.f_lasti not in waits:
        return False
    name = waits[frame.f_lasti]
    # `type`, since isinstance would run the `__class__` of a user's proxy on our thread.
    return name not in frame.f_globals or issubclass(type(frame.f_globals[name]), dist.Work)


@functools.lru_cache(256)
def _waits(code: CodeType) -> dict[int, str]:
    """The offsets at which a frame stands in a call of `x.wait`, with x's name if it is global."""
    offsets: dict[int, str] = {}
    start, name = None, ""
    for before, this in itertools.pairwise(dis.get_instructions(code)):
        if this.opname in ("LOAD_METHOD", "LOAD_ATTR") and this.argval == "wait":
            start = this.offset
            name = before.argval if before.opname in ("LOAD_GLOBAL", "LOAD_NAME") else ""
        elif start is not None and this.opname.startswith("CALL"):
            # 3.11 may stand at PRECALL.
            offsets.update(dict.fromkeys(range(start + 1, this.offset + 1), name))
            start = None
    return offsets


def _read(frame: FrameType) -> Blocked:
    code = frame.f_code
    if not _in_torch(code):
        calls = {name.removeprefix("i") for name in _P2P.keys() & code.co_names}
        return Blocked(calls.pop() if len(calls) == 1 else "wait", False)
    variables = frame.f_locals  # This frame, and the copy with it, ends when the call returns.
    end = _P2P.get(code.co_name, "")
    name = code.co_name.removeprefix("i") if end else code.co_name
    peer, group_peer = variables.get(end), variables.get(f"group_{end}")
    return Blocked(name, True, variables.get("group"), peer, group_peer)
