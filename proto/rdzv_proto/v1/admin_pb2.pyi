from rdzv_proto.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class InfoRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class InfoResponse(_message.Message):
    __slots__ = ("version", "state_id", "active", "reason")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    STATE_ID_FIELD_NUMBER: _ClassVar[int]
    ACTIVE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    version: str
    state_id: str
    active: bool
    reason: str
    def __init__(self, version: _Optional[str] = ..., state_id: _Optional[str] = ..., active: bool = ..., reason: _Optional[str] = ...) -> None: ...

class ListJobsRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class ListJobsResponse(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[JobSummary]
    def __init__(self, jobs: _Optional[_Iterable[_Union[JobSummary, _Mapping]]] = ...) -> None: ...

class JobSummary(_message.Message):
    __slots__ = ("job", "generation", "joiners", "connected", "unsealed", "trouble")
    JOB_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    JOINERS_FIELD_NUMBER: _ClassVar[int]
    CONNECTED_FIELD_NUMBER: _ClassVar[int]
    UNSEALED_FIELD_NUMBER: _ClassVar[int]
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    job: str
    generation: _types_pb2.GenerationSummary
    joiners: int
    connected: int
    unsealed: _types_pb2.Unsealed
    trouble: str
    def __init__(self, job: _Optional[str] = ..., generation: _Optional[_Union[_types_pb2.GenerationSummary, _Mapping]] = ..., joiners: _Optional[int] = ..., connected: _Optional[int] = ..., unsealed: _Optional[_Union[_types_pb2.Unsealed, _Mapping]] = ..., trouble: _Optional[str] = ...) -> None: ...

class JobRequest(_message.Message):
    __slots__ = ("job", "generation")
    JOB_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    job: str
    generation: int
    def __init__(self, job: _Optional[str] = ..., generation: _Optional[int] = ...) -> None: ...

class JobStatus(_message.Message):
    __slots__ = ("job", "generation", "members", "gatherings", "history", "key_count", "key_bytes", "locks", "lease_ttl", "now_unix", "unsealed", "spent", "watched_since_unix", "heartbeat_interval")
    JOB_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    GATHERINGS_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    KEY_COUNT_FIELD_NUMBER: _ClassVar[int]
    KEY_BYTES_FIELD_NUMBER: _ClassVar[int]
    LOCKS_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    NOW_UNIX_FIELD_NUMBER: _ClassVar[int]
    UNSEALED_FIELD_NUMBER: _ClassVar[int]
    SPENT_FIELD_NUMBER: _ClassVar[int]
    WATCHED_SINCE_UNIX_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    job: str
    generation: _types_pb2.GenerationSummary
    members: _containers.RepeatedCompositeFieldContainer[MemberStatus]
    gatherings: _containers.RepeatedCompositeFieldContainer[GatheringStatus]
    history: _containers.RepeatedCompositeFieldContainer[_types_pb2.GenerationSummary]
    key_count: int
    key_bytes: int
    locks: _containers.RepeatedCompositeFieldContainer[LockStatus]
    lease_ttl: float
    now_unix: float
    unsealed: _containers.RepeatedCompositeFieldContainer[_types_pb2.Unsealed]
    spent: _types_pb2.TimeSpent
    watched_since_unix: float
    heartbeat_interval: float
    def __init__(self, job: _Optional[str] = ..., generation: _Optional[_Union[_types_pb2.GenerationSummary, _Mapping]] = ..., members: _Optional[_Iterable[_Union[MemberStatus, _Mapping]]] = ..., gatherings: _Optional[_Iterable[_Union[GatheringStatus, _Mapping]]] = ..., history: _Optional[_Iterable[_Union[_types_pb2.GenerationSummary, _Mapping]]] = ..., key_count: _Optional[int] = ..., key_bytes: _Optional[int] = ..., locks: _Optional[_Iterable[_Union[LockStatus, _Mapping]]] = ..., lease_ttl: _Optional[float] = ..., now_unix: _Optional[float] = ..., unsealed: _Optional[_Iterable[_Union[_types_pb2.Unsealed, _Mapping]]] = ..., spent: _Optional[_Union[_types_pb2.TimeSpent, _Mapping]] = ..., watched_since_unix: _Optional[float] = ..., heartbeat_interval: _Optional[float] = ...) -> None: ...

class MemberStatus(_message.Message):
    __slots__ = ("rank", "process", "state", "silent_for", "progress", "unmoved_for", "waits", "cause", "busy", "cut_off", "done", "relayed")
    class State(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        STATE_UNSPECIFIED: _ClassVar[MemberStatus.State]
        ALIVE: _ClassVar[MemberStatus.State]
        STALLED: _ClassVar[MemberStatus.State]
        AWAY: _ClassVar[MemberStatus.State]
        LEFT: _ClassVar[MemberStatus.State]
        DEAD: _ClassVar[MemberStatus.State]
    STATE_UNSPECIFIED: MemberStatus.State
    ALIVE: MemberStatus.State
    STALLED: MemberStatus.State
    AWAY: MemberStatus.State
    LEFT: MemberStatus.State
    DEAD: MemberStatus.State
    RANK_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    SILENT_FOR_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    UNMOVED_FOR_FIELD_NUMBER: _ClassVar[int]
    WAITS_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    BUSY_FIELD_NUMBER: _ClassVar[int]
    CUT_OFF_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    RELAYED_FIELD_NUMBER: _ClassVar[int]
    rank: int
    process: _types_pb2.Process
    state: MemberStatus.State
    silent_for: float
    progress: _types_pb2.Progress
    unmoved_for: float
    waits: _containers.RepeatedCompositeFieldContainer[WaitStatus]
    cause: _types_pb2.Cause
    busy: bool
    cut_off: bool
    done: bool
    relayed: bool
    def __init__(self, rank: _Optional[int] = ..., process: _Optional[_Union[_types_pb2.Process, _Mapping]] = ..., state: _Optional[_Union[MemberStatus.State, str]] = ..., silent_for: _Optional[float] = ..., progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., unmoved_for: _Optional[float] = ..., waits: _Optional[_Iterable[_Union[WaitStatus, _Mapping]]] = ..., cause: _Optional[_Union[_types_pb2.Cause, _Mapping]] = ..., busy: bool = ..., cut_off: bool = ..., done: bool = ..., relayed: bool = ...) -> None: ...

class WaitStatus(_message.Message):
    __slots__ = ("call", "key", "age", "polling")
    CALL_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    AGE_FIELD_NUMBER: _ClassVar[int]
    POLLING_FIELD_NUMBER: _ClassVar[int]
    call: str
    key: bytes
    age: float
    polling: bool
    def __init__(self, call: _Optional[str] = ..., key: _Optional[bytes] = ..., age: _Optional[float] = ..., polling: bool = ...) -> None: ...

class GatheringStatus(_message.Message):
    __slots__ = ("run_id", "world_size", "elastic", "joiners", "age", "reason", "launch", "merges_in")
    class Joiner(_message.Message):
        __slots__ = ("rank", "process")
        RANK_FIELD_NUMBER: _ClassVar[int]
        PROCESS_FIELD_NUMBER: _ClassVar[int]
        rank: int
        process: _types_pb2.Process
        def __init__(self, rank: _Optional[int] = ..., process: _Optional[_Union[_types_pb2.Process, _Mapping]] = ...) -> None: ...
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    ELASTIC_FIELD_NUMBER: _ClassVar[int]
    JOINERS_FIELD_NUMBER: _ClassVar[int]
    AGE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    MERGES_IN_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    world_size: int
    elastic: _types_pb2.Elastic
    joiners: _containers.RepeatedCompositeFieldContainer[GatheringStatus.Joiner]
    age: float
    reason: str
    launch: str
    merges_in: float
    def __init__(self, run_id: _Optional[str] = ..., world_size: _Optional[int] = ..., elastic: _Optional[_Union[_types_pb2.Elastic, _Mapping]] = ..., joiners: _Optional[_Iterable[_Union[GatheringStatus.Joiner, _Mapping]]] = ..., age: _Optional[float] = ..., reason: _Optional[str] = ..., launch: _Optional[str] = ..., merges_in: _Optional[float] = ...) -> None: ...

class LockStatus(_message.Message):
    __slots__ = ("name", "host", "holder", "waiting")
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOST_FIELD_NUMBER: _ClassVar[int]
    HOLDER_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    host: str
    holder: int
    waiting: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, name: _Optional[bytes] = ..., host: _Optional[str] = ..., holder: _Optional[int] = ..., waiting: _Optional[_Iterable[int]] = ...) -> None: ...

class ListKeysRequest(_message.Message):
    __slots__ = ("job", "prefix", "limit")
    JOB_FIELD_NUMBER: _ClassVar[int]
    PREFIX_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    job: str
    prefix: bytes
    limit: int
    def __init__(self, job: _Optional[str] = ..., prefix: _Optional[bytes] = ..., limit: _Optional[int] = ...) -> None: ...

class ListKeysResponse(_message.Message):
    __slots__ = ("generation", "entries", "total")
    class Entry(_message.Message):
        __slots__ = ("key", "size", "preview", "queue")
        KEY_FIELD_NUMBER: _ClassVar[int]
        SIZE_FIELD_NUMBER: _ClassVar[int]
        PREVIEW_FIELD_NUMBER: _ClassVar[int]
        QUEUE_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        size: int
        preview: bytes
        queue: bool
        def __init__(self, key: _Optional[bytes] = ..., size: _Optional[int] = ..., preview: _Optional[bytes] = ..., queue: bool = ...) -> None: ...
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    ENTRIES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    generation: int
    entries: _containers.RepeatedCompositeFieldContainer[ListKeysResponse.Entry]
    total: int
    def __init__(self, generation: _Optional[int] = ..., entries: _Optional[_Iterable[_Union[ListKeysResponse.Entry, _Mapping]]] = ..., total: _Optional[int] = ...) -> None: ...

class ListHostsRequest(_message.Message):
    __slots__ = ("within",)
    WITHIN_FIELD_NUMBER: _ClassVar[int]
    within: float
    def __init__(self, within: _Optional[float] = ...) -> None: ...

class ListHostsResponse(_message.Message):
    __slots__ = ("hosts", "more")
    HOSTS_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    hosts: _containers.RepeatedCompositeFieldContainer[HostRecord]
    more: int
    def __init__(self, hosts: _Optional[_Iterable[_Union[HostRecord, _Mapping]]] = ..., more: _Optional[int] = ...) -> None: ...

class HostRecord(_message.Message):
    __slots__ = ("host", "slurm_node", "faults", "slow", "lost", "others", "jobs", "incidents", "drains")
    class Incident(_message.Message):
        __slots__ = ("job", "generation", "time_unix", "summary")
        JOB_FIELD_NUMBER: _ClassVar[int]
        GENERATION_FIELD_NUMBER: _ClassVar[int]
        TIME_UNIX_FIELD_NUMBER: _ClassVar[int]
        SUMMARY_FIELD_NUMBER: _ClassVar[int]
        job: str
        generation: int
        time_unix: float
        summary: str
        def __init__(self, job: _Optional[str] = ..., generation: _Optional[int] = ..., time_unix: _Optional[float] = ..., summary: _Optional[str] = ...) -> None: ...
    HOST_FIELD_NUMBER: _ClassVar[int]
    SLURM_NODE_FIELD_NUMBER: _ClassVar[int]
    FAULTS_FIELD_NUMBER: _ClassVar[int]
    SLOW_FIELD_NUMBER: _ClassVar[int]
    LOST_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    INCIDENTS_FIELD_NUMBER: _ClassVar[int]
    DRAINS_FIELD_NUMBER: _ClassVar[int]
    host: str
    slurm_node: str
    faults: int
    slow: int
    lost: float
    others: int
    jobs: int
    incidents: _containers.RepeatedCompositeFieldContainer[HostRecord.Incident]
    drains: _containers.RepeatedCompositeFieldContainer[_types_pb2.Drain]
    def __init__(self, host: _Optional[str] = ..., slurm_node: _Optional[str] = ..., faults: _Optional[int] = ..., slow: _Optional[int] = ..., lost: _Optional[float] = ..., others: _Optional[int] = ..., jobs: _Optional[int] = ..., incidents: _Optional[_Iterable[_Union[HostRecord.Incident, _Mapping]]] = ..., drains: _Optional[_Iterable[_Union[_types_pb2.Drain, _Mapping]]] = ...) -> None: ...

class StopJobRequest(_message.Message):
    __slots__ = ("job", "reason", "timeout")
    JOB_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    job: str
    reason: str
    timeout: float
    def __init__(self, job: _Optional[str] = ..., reason: _Optional[str] = ..., timeout: _Optional[float] = ...) -> None: ...

class StopJobResponse(_message.Message):
    __slots__ = ("generation", "stop", "not_polling", "joiners")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    NOT_POLLING_FIELD_NUMBER: _ClassVar[int]
    JOINERS_FIELD_NUMBER: _ClassVar[int]
    generation: int
    stop: _types_pb2.Stop
    not_polling: int
    joiners: int
    def __init__(self, generation: _Optional[int] = ..., stop: _Optional[_Union[_types_pb2.Stop, _Mapping]] = ..., not_polling: _Optional[int] = ..., joiners: _Optional[int] = ...) -> None: ...

class DrainHostRequest(_message.Message):
    __slots__ = ("host", "duration", "reason")
    HOST_FIELD_NUMBER: _ClassVar[int]
    DURATION_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    host: str
    duration: float
    reason: str
    def __init__(self, host: _Optional[str] = ..., duration: _Optional[float] = ..., reason: _Optional[str] = ...) -> None: ...

class DrainHostResponse(_message.Message):
    __slots__ = ("drains", "regrouping", "stopping", "not_polling", "waiting", "staying")
    DRAINS_FIELD_NUMBER: _ClassVar[int]
    REGROUPING_FIELD_NUMBER: _ClassVar[int]
    STOPPING_FIELD_NUMBER: _ClassVar[int]
    NOT_POLLING_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    STAYING_FIELD_NUMBER: _ClassVar[int]
    drains: _containers.RepeatedCompositeFieldContainer[_types_pb2.Drain]
    regrouping: _containers.RepeatedScalarFieldContainer[str]
    stopping: _containers.RepeatedScalarFieldContainer[str]
    not_polling: _containers.RepeatedScalarFieldContainer[str]
    waiting: _containers.RepeatedScalarFieldContainer[str]
    staying: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, drains: _Optional[_Iterable[_Union[_types_pb2.Drain, _Mapping]]] = ..., regrouping: _Optional[_Iterable[str]] = ..., stopping: _Optional[_Iterable[str]] = ..., not_polling: _Optional[_Iterable[str]] = ..., waiting: _Optional[_Iterable[str]] = ..., staying: _Optional[_Iterable[str]] = ...) -> None: ...

class AbortRequest(_message.Message):
    __slots__ = ("job", "reason")
    JOB_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    job: str
    reason: str
    def __init__(self, job: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class AbortResponse(_message.Message):
    __slots__ = ("generation", "joiners")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    JOINERS_FIELD_NUMBER: _ClassVar[int]
    generation: int
    joiners: int
    def __init__(self, generation: _Optional[int] = ..., joiners: _Optional[int] = ...) -> None: ...
