from rdzv_proto.v1 import member_pb2 as _member_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Bundle(_message.Message):
    __slots__ = ("welcome", "frames", "exits", "ping", "extra_grace")
    WELCOME_FIELD_NUMBER: _ClassVar[int]
    FRAMES_FIELD_NUMBER: _ClassVar[int]
    EXITS_FIELD_NUMBER: _ClassVar[int]
    PING_FIELD_NUMBER: _ClassVar[int]
    EXTRA_GRACE_FIELD_NUMBER: _ClassVar[int]
    welcome: _member_pb2.Welcome
    frames: _containers.RepeatedCompositeFieldContainer[Frame]
    exits: _containers.RepeatedCompositeFieldContainer[Exit]
    ping: bool
    extra_grace: float
    def __init__(self, welcome: _Optional[_Union[_member_pb2.Welcome, _Mapping]] = ..., frames: _Optional[_Iterable[_Union[Frame, _Mapping]]] = ..., exits: _Optional[_Iterable[_Union[Exit, _Mapping]]] = ..., ping: bool = ..., extra_grace: _Optional[float] = ...) -> None: ...

class Frame(_message.Message):
    __slots__ = ("channel", "token", "presence", "data", "more", "credit", "close", "data_of")
    CHANNEL_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    PRESENCE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    MORE_FIELD_NUMBER: _ClassVar[int]
    CREDIT_FIELD_NUMBER: _ClassVar[int]
    CLOSE_FIELD_NUMBER: _ClassVar[int]
    DATA_OF_FIELD_NUMBER: _ClassVar[int]
    channel: int
    token: str
    presence: str
    data: bytes
    more: bool
    credit: int
    close: bool
    data_of: int
    def __init__(self, channel: _Optional[int] = ..., token: _Optional[str] = ..., presence: _Optional[str] = ..., data: _Optional[bytes] = ..., more: bool = ..., credit: _Optional[int] = ..., close: bool = ..., data_of: _Optional[int] = ...) -> None: ...

class Exit(_message.Message):
    __slots__ = ("job", "member_id", "status")
    JOB_FIELD_NUMBER: _ClassVar[int]
    MEMBER_ID_FIELD_NUMBER: _ClassVar[int]
    STATUS_FIELD_NUMBER: _ClassVar[int]
    job: str
    member_id: bytes
    status: int
    def __init__(self, job: _Optional[str] = ..., member_id: _Optional[bytes] = ..., status: _Optional[int] = ...) -> None: ...

class Greeting(_message.Message):
    __slots__ = ("endpoints", "tls", "token", "job", "member_id", "world_size")
    class Tls(_message.Message):
        __slots__ = ("ca", "cert", "key")
        CA_FIELD_NUMBER: _ClassVar[int]
        CERT_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        ca: str
        cert: str
        key: str
        def __init__(self, ca: _Optional[str] = ..., cert: _Optional[str] = ..., key: _Optional[str] = ...) -> None: ...
    ENDPOINTS_FIELD_NUMBER: _ClassVar[int]
    TLS_FIELD_NUMBER: _ClassVar[int]
    TOKEN_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    MEMBER_ID_FIELD_NUMBER: _ClassVar[int]
    WORLD_SIZE_FIELD_NUMBER: _ClassVar[int]
    endpoints: _containers.RepeatedScalarFieldContainer[str]
    tls: Greeting.Tls
    token: str
    job: str
    member_id: bytes
    world_size: int
    def __init__(self, endpoints: _Optional[_Iterable[str]] = ..., tls: _Optional[_Union[Greeting.Tls, _Mapping]] = ..., token: _Optional[str] = ..., job: _Optional[str] = ..., member_id: _Optional[bytes] = ..., world_size: _Optional[int] = ...) -> None: ...

class Route(_message.Message):
    __slots__ = ("trouble", "endpoint", "address")
    TROUBLE_FIELD_NUMBER: _ClassVar[int]
    ENDPOINT_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    trouble: str
    endpoint: str
    address: str
    def __init__(self, trouble: _Optional[str] = ..., endpoint: _Optional[str] = ..., address: _Optional[str] = ...) -> None: ...
