from rdzv_proto.v1 import types_pb2 as _types_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ClientMessage(_message.Message):
    __slots__ = ("hello", "acked", "requests", "cancel", "explain", "heartbeat", "roll_answer", "recalled", "inspection", "leave", "vouch", "confirm")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    ACKED_FIELD_NUMBER: _ClassVar[int]
    REQUESTS_FIELD_NUMBER: _ClassVar[int]
    CANCEL_FIELD_NUMBER: _ClassVar[int]
    EXPLAIN_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_FIELD_NUMBER: _ClassVar[int]
    ROLL_ANSWER_FIELD_NUMBER: _ClassVar[int]
    RECALLED_FIELD_NUMBER: _ClassVar[int]
    INSPECTION_FIELD_NUMBER: _ClassVar[int]
    LEAVE_FIELD_NUMBER: _ClassVar[int]
    VOUCH_FIELD_NUMBER: _ClassVar[int]
    CONFIRM_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    acked: _containers.RepeatedScalarFieldContainer[int]
    requests: _containers.RepeatedCompositeFieldContainer[Request]
    cancel: _containers.RepeatedScalarFieldContainer[int]
    explain: _containers.RepeatedScalarFieldContainer[int]
    heartbeat: Heartbeat
    roll_answer: int
    recalled: int
    inspection: _types_pb2.Inspection
    leave: Leave
    vouch: _containers.RepeatedCompositeFieldContainer[Vouch]
    confirm: bool
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., acked: _Optional[_Iterable[int]] = ..., requests: _Optional[_Iterable[_Union[Request, _Mapping]]] = ..., cancel: _Optional[_Iterable[int]] = ..., explain: _Optional[_Iterable[int]] = ..., heartbeat: _Optional[_Union[Heartbeat, _Mapping]] = ..., roll_answer: _Optional[int] = ..., recalled: _Optional[int] = ..., inspection: _Optional[_Union[_types_pb2.Inspection, _Mapping]] = ..., leave: _Optional[_Union[Leave, _Mapping]] = ..., vouch: _Optional[_Iterable[_Union[Vouch, _Mapping]]] = ..., confirm: bool = ...) -> None: ...

class ServerMessage(_message.Message):
    __slots__ = ("commit", "welcome", "sealed", "recall", "watched", "replies", "ended", "regather", "notices", "roll_call", "probe", "inspect", "left", "error", "spare", "absences", "vouch", "moved_to", "stop", "previous_cause")
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    SEALED_FIELD_NUMBER: _ClassVar[int]
    RECALL_FIELD_NUMBER: _ClassVar[int]
    WATCHED_FIELD_NUMBER: _ClassVar[int]
    REPLIES_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    REGATHER_FIELD_NUMBER: _ClassVar[int]
    NOTICES_FIELD_NUMBER: _ClassVar[int]
    ROLL_CALL_FIELD_NUMBER: _ClassVar[int]
    PROBE_FIELD_NUMBER: _ClassVar[int]
    INSPECT_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    SPARE_FIELD_NUMBER: _ClassVar[int]
    ABSENCES_FIELD_NUMBER: _ClassVar[int]
    VOUCH_FIELD_NUMBER: _ClassVar[int]
    MOVED_TO_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_CAUSE_FIELD_NUMBER: _ClassVar[int]
    commit: int
    welcome: Welcome
    sealed: Sealed
    recall: int
    watched: _containers.RepeatedCompositeFieldContainer[Watched]
    replies: _containers.RepeatedCompositeFieldContainer[Reply]
    ended: Ended
    regather: Regather
    notices: _containers.RepeatedCompositeFieldContainer[Notice]
    roll_call: int
    probe: bool
    inspect: bool
    left: bool
    error: _types_pb2.Error
    spare: bool
    absences: _containers.RepeatedCompositeFieldContainer[Absences]
    vouch: _containers.RepeatedCompositeFieldContainer[Vouch]
    moved_to: str
    stop: _containers.RepeatedCompositeFieldContainer[_types_pb2.Stop]
    previous_cause: str
    def __init__(self, commit: _Optional[int] = ..., welcome: _Optional[_Union[Welcome, _Mapping]] = ..., sealed: _Optional[_Union[Sealed, _Mapping]] = ..., recall: _Optional[int] = ..., watched: _Optional[_Iterable[_Union[Watched, _Mapping]]] = ..., replies: _Optional[_Iterable[_Union[Reply, _Mapping]]] = ..., ended: _Optional[_Union[Ended, _Mapping]] = ..., regather: _Optional[_Union[Regather, _Mapping]] = ..., notices: _Optional[_Iterable[_Union[Notice, _Mapping]]] = ..., roll_call: _Optional[int] = ..., probe: bool = ..., inspect: bool = ..., left: bool = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., spare: bool = ..., absences: _Optional[_Iterable[_Union[Absences, _Mapping]]] = ..., vouch: _Optional[_Iterable[_Union[Vouch, _Mapping]]] = ..., moved_to: _Optional[str] = ..., stop: _Optional[_Iterable[_Union[_types_pb2.Stop, _Mapping]]] = ..., previous_cause: _Optional[str] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("member_id", "join", "generation", "position", "unanswered", "last_request", "attempt")
    MEMBER_ID_FIELD_NUMBER: _ClassVar[int]
    JOIN_FIELD_NUMBER: _ClassVar[int]
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    POSITION_FIELD_NUMBER: _ClassVar[int]
    UNANSWERED_FIELD_NUMBER: _ClassVar[int]
    LAST_REQUEST_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    member_id: bytes
    join: Join
    generation: int
    position: Position
    unanswered: _containers.RepeatedScalarFieldContainer[int]
    last_request: int
    attempt: int
    def __init__(self, member_id: _Optional[bytes] = ..., join: _Optional[_Union[Join, _Mapping]] = ..., generation: _Optional[int] = ..., position: _Optional[_Union[Position, _Mapping]] = ..., unanswered: _Optional[_Iterable[int]] = ..., last_request: _Optional[int] = ..., attempt: _Optional[int] = ...) -> None: ...

class Join(_message.Message):
    __slots__ = ("job", "run_id", "rank", "world_size", "elastic", "takeover", "process", "previous_member_id", "watch", "progress_deadline", "launch", "job_from", "name_scope", "lease_ttl", "withdraws", "place", "broken_by", "loans_returned", "relayed")
    JOB_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    ELASTIC_FIELD_NUMBER: _ClassVar[int]
    TAKEOVER_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_MEMBER_ID_FIELD_NUMBER: _ClassVar[int]
    WATCH_FIELD_NUMBER: _ClassVar[int]
    PROGRESS_DEADLINE_FIELD_NUMBER: _ClassVar[int]
    LAUNCH_FIELD_NUMBER: _ClassVar[int]
    JOB_FROM_FIELD_NUMBER: _ClassVar[int]
    NAME_SCOPE_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWS_FIELD_NUMBER: _ClassVar[int]
    PLACE_FIELD_NUMBER: _ClassVar[int]
    BROKEN_BY_FIELD_NUMBER: _ClassVar[int]
    LOANS_RETURNED_FIELD_NUMBER: _ClassVar[int]
    RELAYED_FIELD_NUMBER: _ClassVar[int]
    job: str
    run_id: str
    rank: int
    world_size: int
    elastic: _types_pb2.Elastic
    takeover: bool
    process: _types_pb2.Process
    previous_member_id: bytes
    watch: _containers.RepeatedScalarFieldContainer[bytes]
    progress_deadline: float
    launch: Launch
    job_from: str
    name_scope: bytes
    lease_ttl: float
    withdraws: bool
    place: str
    broken_by: Failure
    loans_returned: bool
    relayed: bool
    def __init__(self, job: _Optional[str] = ..., run_id: _Optional[str] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., elastic: _Optional[_Union[_types_pb2.Elastic, _Mapping]] = ..., takeover: bool = ..., process: _Optional[_Union[_types_pb2.Process, _Mapping]] = ..., previous_member_id: _Optional[bytes] = ..., watch: _Optional[_Iterable[bytes]] = ..., progress_deadline: _Optional[float] = ..., launch: _Optional[_Union[Launch, _Mapping]] = ..., job_from: _Optional[str] = ..., name_scope: _Optional[bytes] = ..., lease_ttl: _Optional[float] = ..., withdraws: bool = ..., place: _Optional[str] = ..., broken_by: _Optional[_Union[Failure, _Mapping]] = ..., loans_returned: bool = ..., relayed: bool = ...) -> None: ...

class Launch(_message.Message):
    __slots__ = ("sole_launcher", "launcher_id", "master_port", "master_addresses", "master_aliases", "master_addr", "master_note")
    SOLE_LAUNCHER_FIELD_NUMBER: _ClassVar[int]
    LAUNCHER_ID_FIELD_NUMBER: _ClassVar[int]
    MASTER_PORT_FIELD_NUMBER: _ClassVar[int]
    MASTER_ADDRESSES_FIELD_NUMBER: _ClassVar[int]
    MASTER_ALIASES_FIELD_NUMBER: _ClassVar[int]
    MASTER_ADDR_FIELD_NUMBER: _ClassVar[int]
    MASTER_NOTE_FIELD_NUMBER: _ClassVar[int]
    sole_launcher: str
    launcher_id: str
    master_port: str
    master_addresses: _containers.RepeatedScalarFieldContainer[str]
    master_aliases: _containers.RepeatedScalarFieldContainer[str]
    master_addr: str
    master_note: str
    def __init__(self, sole_launcher: _Optional[str] = ..., launcher_id: _Optional[str] = ..., master_port: _Optional[str] = ..., master_addresses: _Optional[_Iterable[str]] = ..., master_aliases: _Optional[_Iterable[str]] = ..., master_addr: _Optional[str] = ..., master_note: _Optional[str] = ...) -> None: ...

class Position(_message.Message):
    __slots__ = ("state_id", "epoch", "commit")
    STATE_ID_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    COMMIT_FIELD_NUMBER: _ClassVar[int]
    state_id: str
    epoch: int
    commit: int
    def __init__(self, state_id: _Optional[str] = ..., epoch: _Optional[int] = ..., commit: _Optional[int] = ...) -> None: ...

class Welcome(_message.Message):
    __slots__ = ("state_id", "epoch", "lease_ttl", "reconnect_grace", "heartbeat_interval", "max_pending")
    STATE_ID_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    RECONNECT_GRACE_FIELD_NUMBER: _ClassVar[int]
    HEARTBEAT_INTERVAL_FIELD_NUMBER: _ClassVar[int]
    MAX_PENDING_FIELD_NUMBER: _ClassVar[int]
    state_id: str
    epoch: int
    lease_ttl: float
    reconnect_grace: float
    heartbeat_interval: float
    max_pending: int
    def __init__(self, state_id: _Optional[str] = ..., epoch: _Optional[int] = ..., lease_ttl: _Optional[float] = ..., reconnect_grace: _Optional[float] = ..., heartbeat_interval: _Optional[float] = ..., max_pending: _Optional[int] = ...) -> None: ...

class Sealed(_message.Message):
    __slots__ = ("generation", "rank", "world_size", "lease_ttl")
    GENERATION_FIELD_NUMBER: _ClassVar[int]
    RANK_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    LEASE_TTL_FIELD_NUMBER: _ClassVar[int]
    generation: int
    rank: int
    world_size: int
    lease_ttl: float
    def __init__(self, generation: _Optional[int] = ..., rank: _Optional[int] = ..., world_size: _Optional[int] = ..., lease_ttl: _Optional[float] = ...) -> None: ...

class Heartbeat(_message.Message):
    __slots__ = ("progress", "busy", "unmoved_for", "waited", "waiting", "exits", "ballot")
    class WaitedEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: float
        def __init__(self, key: _Optional[int] = ..., value: _Optional[float] = ...) -> None: ...
    PROGRESS_FIELD_NUMBER: _ClassVar[int]
    BUSY_FIELD_NUMBER: _ClassVar[int]
    UNMOVED_FOR_FIELD_NUMBER: _ClassVar[int]
    WAITED_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    EXITS_FIELD_NUMBER: _ClassVar[int]
    BALLOT_FIELD_NUMBER: _ClassVar[int]
    progress: _types_pb2.Progress
    busy: bool
    unmoved_for: float
    waited: _containers.ScalarMap[int, float]
    waiting: float
    exits: _containers.RepeatedCompositeFieldContainer[WorkerExit]
    ballot: Ballot
    def __init__(self, progress: _Optional[_Union[_types_pb2.Progress, _Mapping]] = ..., busy: bool = ..., unmoved_for: _Optional[float] = ..., waited: _Optional[_Mapping[int, float]] = ..., waiting: _Optional[float] = ..., exits: _Optional[_Iterable[_Union[WorkerExit, _Mapping]]] = ..., ballot: _Optional[_Union[Ballot, _Mapping]] = ...) -> None: ...

class Ballot(_message.Message):
    __slots__ = ("vote", "step", "stride", "ready")
    VOTE_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    STRIDE_FIELD_NUMBER: _ClassVar[int]
    READY_FIELD_NUMBER: _ClassVar[int]
    vote: int
    step: int
    stride: int
    ready: bool
    def __init__(self, vote: _Optional[int] = ..., step: _Optional[int] = ..., stride: _Optional[int] = ..., ready: bool = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ("reason", "timeout", "regroup", "departing", "reached")
    REASON_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    REGROUP_FIELD_NUMBER: _ClassVar[int]
    DEPARTING_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    reason: str
    timeout: float
    regroup: bool
    departing: bool
    reached: int
    def __init__(self, reason: _Optional[str] = ..., timeout: _Optional[float] = ..., regroup: bool = ..., departing: bool = ..., reached: _Optional[int] = ...) -> None: ...

class WorkerExit(_message.Message):
    __slots__ = ("rank", "pid", "status", "stopped")
    RANK_FIELD_NUMBER: _ClassVar[int]
    PID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    rank: int
    pid: int
    status: int
    stopped: bool
    def __init__(self, rank: _Optional[int] = ..., pid: _Optional[int] = ..., status: _Optional[int] = ..., stopped: bool = ...) -> None: ...

class Leave(_message.Message):
    __slots__ = ("failure", "unaware", "succeeded")
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    UNAWARE_FIELD_NUMBER: _ClassVar[int]
    SUCCEEDED_FIELD_NUMBER: _ClassVar[int]
    failure: Failure
    unaware: bool
    succeeded: bool
    def __init__(self, failure: _Optional[_Union[Failure, _Mapping]] = ..., unaware: bool = ..., succeeded: bool = ...) -> None: ...

class Failure(_message.Message):
    __slots__ = ("summary", "traceback", "no_restarts_left", "consequence", "exception")
    SUMMARY_FIELD_NUMBER: _ClassVar[int]
    TRACEBACK_FIELD_NUMBER: _ClassVar[int]
    NO_RESTARTS_LEFT_FIELD_NUMBER: _ClassVar[int]
    CONSEQUENCE_FIELD_NUMBER: _ClassVar[int]
    EXCEPTION_FIELD_NUMBER: _ClassVar[int]
    summary: str
    traceback: str
    no_restarts_left: bool
    consequence: bool
    exception: str
    def __init__(self, summary: _Optional[str] = ..., traceback: _Optional[str] = ..., no_restarts_left: bool = ..., consequence: bool = ..., exception: _Optional[str] = ...) -> None: ...

class Ended(_message.Message):
    __slots__ = ("cause", "peers_gone")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    PEERS_GONE_FIELD_NUMBER: _ClassVar[int]
    cause: _types_pb2.Cause
    peers_gone: bool
    def __init__(self, cause: _Optional[_Union[_types_pb2.Cause, _Mapping]] = ..., peers_gone: bool = ...) -> None: ...

class Absences(_message.Message):
    __slots__ = ("cause", "ranks")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    RANKS_FIELD_NUMBER: _ClassVar[int]
    cause: _types_pb2.Cause
    ranks: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, cause: _Optional[_Union[_types_pb2.Cause, _Mapping]] = ..., ranks: _Optional[_Iterable[int]] = ...) -> None: ...

class Vouch(_message.Message):
    __slots__ = ("ranks", "within", "token")
    RANKS_FIELD_NUMBER: _ClassVar[int]
    WITHIN_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    ranks: _containers.RepeatedScalarFieldContainer[int]
    within: float
    token: float
    def __init__(self, ranks: _Optional[_Iterable[int]] = ..., within: _Optional[float] = ..., token: _Optional[float] = ...) -> None: ...

class Regather(_message.Message):
    __slots__ = ("waiting", "message")
    WAITING_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    waiting: int
    message: str
    def __init__(self, waiting: _Optional[int] = ..., message: _Optional[str] = ...) -> None: ...

class Notice(_message.Message):
    __slots__ = ("message", "stuck")
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    STUCK_FIELD_NUMBER: _ClassVar[int]
    message: str
    stuck: bool
    def __init__(self, message: _Optional[str] = ..., stuck: bool = ...) -> None: ...

class Watched(_message.Message):
    __slots__ = ("key", "present")
    KEY_FIELD_NUMBER: _ClassVar[int]
    PRESENT_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    present: bool
    def __init__(self, key: _Optional[bytes] = ..., present: bool = ...) -> None: ...

class Request(_message.Message):
    __slots__ = ("id", "set", "get", "wait", "check", "add", "append", "compare_set", "delete", "count_keys", "list_keys", "queue_push", "queue_pop", "queue_len", "wait_count", "meet", "lock", "unlock", "done", "stop")
    ID_FIELD_NUMBER: _ClassVar[int]
    SET_FIELD_NUMBER: _ClassVar[int]
    GET_FIELD_NUMBER: _ClassVar[int]
    WAIT_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    ADD_FIELD_NUMBER: _ClassVar[int]
    APPEND_FIELD_NUMBER: _ClassVar[int]
    COMPARE_SET_FIELD_NUMBER: _ClassVar[int]
    DELETE_FIELD_NUMBER: _ClassVar[int]
    COUNT_KEYS_FIELD_NUMBER: _ClassVar[int]
    LIST_KEYS_FIELD_NUMBER: _ClassVar[int]
    QUEUE_PUSH_FIELD_NUMBER: _ClassVar[int]
    QUEUE_POP_FIELD_NUMBER: _ClassVar[int]
    QUEUE_LEN_FIELD_NUMBER: _ClassVar[int]
    WAIT_COUNT_FIELD_NUMBER: _ClassVar[int]
    MEET_FIELD_NUMBER: _ClassVar[int]
    LOCK_FIELD_NUMBER: _ClassVar[int]
    UNLOCK_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    id: int
    set: Pairs
    get: Keys
    wait: Keys
    check: Keys
    add: Add
    append: Pair
    compare_set: CompareSet
    delete: Key
    count_keys: Nothing
    list_keys: Nothing
    queue_push: Pair
    queue_pop: QueuePop
    queue_len: Key
    wait_count: WaitCount
    meet: Meet
    lock: Lock
    unlock: Unlock
    done: Leave
    stop: StopRequest
    def __init__(self, id: _Optional[int] = ..., set: _Optional[_Union[Pairs, _Mapping]] = ..., get: _Optional[_Union[Keys, _Mapping]] = ..., wait: _Optional[_Union[Keys, _Mapping]] = ..., check: _Optional[_Union[Keys, _Mapping]] = ..., add: _Optional[_Union[Add, _Mapping]] = ..., append: _Optional[_Union[Pair, _Mapping]] = ..., compare_set: _Optional[_Union[CompareSet, _Mapping]] = ..., delete: _Optional[_Union[Key, _Mapping]] = ..., count_keys: _Optional[_Union[Nothing, _Mapping]] = ..., list_keys: _Optional[_Union[Nothing, _Mapping]] = ..., queue_push: _Optional[_Union[Pair, _Mapping]] = ..., queue_pop: _Optional[_Union[QueuePop, _Mapping]] = ..., queue_len: _Optional[_Union[Key, _Mapping]] = ..., wait_count: _Optional[_Union[WaitCount, _Mapping]] = ..., meet: _Optional[_Union[Meet, _Mapping]] = ..., lock: _Optional[_Union[Lock, _Mapping]] = ..., unlock: _Optional[_Union[Unlock, _Mapping]] = ..., done: _Optional[_Union[Leave, _Mapping]] = ..., stop: _Optional[_Union[StopRequest, _Mapping]] = ...) -> None: ...

class Nothing(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class Key(_message.Message):
    __slots__ = ("key",)
    KEY_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    def __init__(self, key: _Optional[bytes] = ...) -> None: ...

class Keys(_message.Message):
    __slots__ = ("keys",)
    KEYS_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ...) -> None: ...

class Pair(_message.Message):
    __slots__ = ("key", "value")
    KEY_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    value: bytes
    def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...

class Pairs(_message.Message):
    __slots__ = ("keys", "values", "read_ahead", "family_size")
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    READ_AHEAD_FIELD_NUMBER: _ClassVar[int]
    FAMILY_SIZE_FIELD_NUMBER: _ClassVar[int]
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    read_ahead: bool
    family_size: int
    def __init__(self, keys: _Optional[_Iterable[bytes]] = ..., values: _Optional[_Iterable[bytes]] = ..., read_ahead: bool = ..., family_size: _Optional[int] = ...) -> None: ...

class Add(_message.Message):
    __slots__ = ("key", "amount")
    KEY_FIELD_NUMBER: _ClassVar[int]
    AMOUNT_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    amount: int
    def __init__(self, key: _Optional[bytes] = ..., amount: _Optional[int] = ...) -> None: ...

class CompareSet(_message.Message):
    __slots__ = ("key", "expected", "desired")
    KEY_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    DESIRED_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    expected: bytes
    desired: bytes
    def __init__(self, key: _Optional[bytes] = ..., expected: _Optional[bytes] = ..., desired: _Optional[bytes] = ...) -> None: ...

class QueuePop(_message.Message):
    __slots__ = ("key", "block")
    KEY_FIELD_NUMBER: _ClassVar[int]
    BLOCK_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    block: bool
    def __init__(self, key: _Optional[bytes] = ..., block: bool = ...) -> None: ...

class WaitCount(_message.Message):
    __slots__ = ("key", "at_least", "everyone")
    KEY_FIELD_NUMBER: _ClassVar[int]
    AT_LEAST_FIELD_NUMBER: _ClassVar[int]
    EVERYONE_FIELD_NUMBER: _ClassVar[int]
    key: bytes
    at_least: int
    everyone: bool
    def __init__(self, key: _Optional[bytes] = ..., at_least: _Optional[int] = ..., everyone: bool = ...) -> None: ...

class Meet(_message.Message):
    __slots__ = ("kind", "name", "value")
    class Kind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        KIND_UNSPECIFIED: _ClassVar[Meet.Kind]
        BARRIER: _ClassVar[Meet.Kind]
        ALL_GATHER: _ClassVar[Meet.Kind]
        BROADCAST: _ClassVar[Meet.Kind]
    KIND_UNSPECIFIED: Meet.Kind
    BARRIER: Meet.Kind
    ALL_GATHER: Meet.Kind
    BROADCAST: Meet.Kind
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    kind: Meet.Kind
    name: bytes
    value: bytes
    def __init__(self, kind: _Optional[_Union[Meet.Kind, str]] = ..., name: _Optional[bytes] = ..., value: _Optional[bytes] = ...) -> None: ...

class Lock(_message.Message):
    __slots__ = ("name", "host_scope")
    NAME_FIELD_NUMBER: _ClassVar[int]
    HOST_SCOPE_FIELD_NUMBER: _ClassVar[int]
    name: bytes
    host_scope: bool
    def __init__(self, name: _Optional[bytes] = ..., host_scope: bool = ...) -> None: ...

class Unlock(_message.Message):
    __slots__ = ("lock", "ticket")
    LOCK_FIELD_NUMBER: _ClassVar[int]
    TICKET_FIELD_NUMBER: _ClassVar[int]
    lock: Lock
    ticket: int
    def __init__(self, lock: _Optional[_Union[Lock, _Mapping]] = ..., ticket: _Optional[int] = ...) -> None: ...

class Reply(_message.Message):
    __slots__ = ("id", "values", "number", "error", "loan")
    ID_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    LOAN_FIELD_NUMBER: _ClassVar[int]
    id: int
    values: _containers.RepeatedScalarFieldContainer[bytes]
    number: int
    error: _types_pb2.Error
    loan: Loan
    def __init__(self, id: _Optional[int] = ..., values: _Optional[_Iterable[bytes]] = ..., number: _Optional[int] = ..., error: _Optional[_Union[_types_pb2.Error, _Mapping]] = ..., loan: _Optional[_Union[Loan, _Mapping]] = ...) -> None: ...

class Loan(_message.Message):
    __slots__ = ("serial", "valid_for", "keys", "values")
    SERIAL_FIELD_NUMBER: _ClassVar[int]
    VALID_FOR_FIELD_NUMBER: _ClassVar[int]
    KEYS_FIELD_NUMBER: _ClassVar[int]
    VALUES_FIELD_NUMBER: _ClassVar[int]
    serial: int
    valid_for: float
    keys: _containers.RepeatedScalarFieldContainer[bytes]
    values: _containers.RepeatedScalarFieldContainer[bytes]
    def __init__(self, serial: _Optional[int] = ..., valid_for: _Optional[float] = ..., keys: _Optional[_Iterable[bytes]] = ..., values: _Optional[_Iterable[bytes]] = ...) -> None: ...
