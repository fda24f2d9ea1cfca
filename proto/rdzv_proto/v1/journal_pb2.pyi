from rdzv_proto.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Entry(_message.Message):
    __slots__ = ("records",)
    RECORDS_FIELD_NUMBER: _ClassVar[int]
    records: _containers.RepeatedCompositeFieldContainer[Record]
    def __init__(self, records: _Optional[_Iterable[_Union[Record, _Mapping]]] = ...) -> None: ...

class Record(_message.Message):
    __slots__ = ("job", "began", "born", "wrote", "departed", "ended", "collected", "high_water", "past", "owed", "emptied", "unsealed", "spent", "saved", "drain", "members")
    JOB_FIELD_NUMBER: _ClassVar[int]
    BEGAN_FIELD_NUMBER: _ClassVar[int]
    BORN_FIELD_NUMBER: _ClassVar[int]
    WROTE_FIELD_NUMBER: _ClassVar[int]
    DEPARTED_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    COLLECTED_FIELD_NUMBER: _ClassVar[int]
    HIGH_WATER_FIELD_NUMBER: _ClassVar[int]
    PAST_FIELD_NUMBER: _ClassVar[int]
    OWED_FIELD_NUMBER: _ClassVar[int]
    EMPTIED_FIELD_NUMBER: _ClassVar[int]
    UNSEALED_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    SAVED_FIELD_NUMBER: _ClassVar[int]
    DRAIN_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    job: str
    began: Began
    born: Born
    wrote: Wrote
    departed: Departed
    ended: _types_pb2.GenerationSummary
    collected: bool
    high_water: int
    past: _types_pb2.GenerationSummary
    owed: Owed
    emptied: bool
    unsealed: _types_pb2.Unsealed
    spent: _types_pb2.TimeSpent
    saved: Saved
    drain: _types_pb2.Drain
    members: Born
    def __init__(self, job: _Optional[str] = ..., began: _Optional[_Union[Began, _Mapping]] = ..., born: _Optional[_Union[Born, _Mapping]] = ..., wrote: _Optional[_Union[Wrote, _Mapping]] = ..., departed: _Optional[_Union[Departed, _Mapping]] = ..., ended: _Optional[_Union[_types_pb2.GenerationSummary, _Mapping]] = ..., collected: bool = ..., high_water: _Optional[int] = ..., past: _Optional[_Union[_types_pb2.GenerationSummary, _Mapping]] = ..., owed: _Optional[_Union[Owed, _Mapping]] = ..., emptied: bool = ..., unsealed: _Optional[_Union[_types_pb2.Unsealed, _Mapping]] = ..., spent: _Optional[_Union[_types_pb2.TimeSpent, _Mapping]] = ..., saved: _Optional[_Union[Saved, _Mapping]] = ..., drain: _Optional[_Union[_types_pb2.Drain, _Mapping]] = ..., members: _Optional[_Union[Born, _Mapping]] = ...) -> None: ...

class Began(_message.Message):
    __slots__ = ("state_id", "epoch", "after_commit")
    STATE_ID_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    AFTER_COMMIT_FIELD_NUMBER: _ClassVar[int]
    state_id: str
    epoch: int
    after_commit: int
    def __init__(self, state_id: _Optional[str] = ..., epoch: _Optional[int] = ..., after_commit: _Optional[int] = ...) -> None: ...

class Born(_message.Message):
    __slots__ = ("summary", "members", "progress_deadline", "previous")
    class Member(_message.Message):
        __slots__ = ("key", "process")
        KEY_FIELD_NUMBER: _ClassVar[int]
        PROCESS_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        process: _types_pb2.Process
        def __init__(self, key: _Optional[bytes] = ..., process: _Optional[_Union[_types_pb2.Process, _Mapping]] = ...) -> None: ...
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_DEADLINE_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    summary: _types_pb2.GenerationSummary
    members: _containers.RepeatedCompositeFieldContainer[Born.Member]
    progress_deadline: float
    previous: _types_pb2.GenerationSummary
    def __init__(self, summary: _Optional[_Union[_types_pb2.GenerationSummary, _Mapping]] = ..., members: _Optional[_Iterable[_Union[Born.Member, _Mapping]]] = ..., progress_deadline: _Optional[float] = ..., previous: _Optional[_Union[_types_pb2.GenerationSummary, _Mapping]] = ...) -> None: ...

class Wrote(_message.Message):
    __slots__ = ("effect", "keys", "values", "rank", "request", "reply", "settled_below", "round", "meeting_kind")
    class Effect(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        NONE: _ClassVar[Wrote.Effect]
        PUT: _ClassVar[Wrote.Effect]
        APPEND: _ClassVar[Wrote.Effect]
        DELETE: _ClassVar[Wrote.Effect]
        PUSH: _ClassVar[Wrote.Effect]
        POP: _ClassVar[Wrote.Effect]
        LOCK: _ClassVar[Wrote.Effect]
        UNLOCK: _ClassVar[Wrote.Effect]
        ARRIVE: _ClassVar[Wrote.Effect]
        WITHDRAW: _ClassVar[Wrote.Effect]
        DONE: _ClassVar[Wrote.Effect]
        PART: _ClassVar[Wrote.Effect]
    NONE: Wrote.Effect
    PUT: Wrote.Effect
    APPEND: Wrote.Effect
    DELETE: Wrote.Effect
    PUSH: Wrote.Effect
    POP: Wrote.Effect
    LOCK: Wrote.Effect
    UNLOCK: Wrote.Effect
    ARRIVE: Wrote.Effect
    WITHDRAW: Wrote.Effect
    DONE: Wrote.Effect
    PART: Wrote.Effect
    EFFECT_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    REQUEST_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    SETTLED_BELOW_FIELD_NUMBER: _ClassVar[int]
    ROUND_FIELD_NUMBER: _ClassVar[int]
    MEETING_KIND_FIELD_NUMBER: _ClassVar[int]
    effect: Wrote.Effect
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    rank: int
    request: int
    reply: bytes
    settled_below: int
    round: int
    meeting_kind: int
    def __init__(self, effect: _Optional[_Union[Wrote.Effect, str]] = ..., keys: _Optional[_Iterable[bytes]] = ..., values: _Optional[_Iterable[bytes]] = ..., rank: _Optional[int] = ..., request: _Optional[int] = ..., reply: _Optional[bytes] = ..., settled_below: _Optional[int] = ..., round: _Optional[int] = ..., meeting_kind: _Optional[int] = ...) -> None: ...

class Saved(_message.Message):
    __slots__ = ("generation", "at_failure", "diagnosis")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    AT_FAILURE_FIELD_NUMBER: _ClassVar[int]
    DIAGNOSIS_FIELD_NUMBER: _ClassVar[int]
    generation: int
    at_failure: bool
    diagnosis: bytes
    def __init__(self, generation: _Optional[int] = ..., at_failure: bool = ..., diagnosis: _Optional[bytes] = ...) -> None: ...

class Departed(_message.Message):
    __slots__ = ("rank", "death")
    RANK_FIELD_NUMBER: _ClassVar[int]
    DEATH_FIELD_NUMBER: _ClassVar[int]
    rank: int
    death: _types_pb2.Cause
    def __init__(self, rank: _Optional[int] = ..., death: _Optional[_Union[_types_pb2.Cause, _Mapping]] = ...) -> None: ...

class Owed(_message.Message):
    __slots__ = ("reply", "ranks", "requests")
    REPLY_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    reply: bytes
    ranks: _containers.RepeatedScalarFieldContainer[int]
    requests: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, reply: _Optional[bytes] = ..., ranks: _Optional[_Iterable[int]] = ..., requests: _Optional[_Iterable[int]] = ...) -> None: ...
