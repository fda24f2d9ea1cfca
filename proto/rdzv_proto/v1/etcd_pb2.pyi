from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Etcd(_message.Message):
    __slots__ = ()
    class Header(_message.Message):
        __slots__ = ("cluster_id", "revision")
        CLUSTER_ID_FIELD_NUMBER: _ClassVar[int]
        REVISION_FIELD_NUMBER: _ClassVar[int]
        cluster_id: int
        revision: int
        def __init__(self, cluster_id: _Optional[int] = ..., revision: _Optional[int] = ...) -> None: ...
    class Item(_message.Message):
        __slots__ = ("key", "mod_revision", "value", "lease")
        KEY_FIELD_NUMBER: _ClassVar[int]
        MOD_REVISION_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        LEASE_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        mod_revision: int
        value: bytes
        lease: int
        def __init__(self, key: _Optional[bytes] = ..., mod_revision: _Optional[int] = ..., value: _Optional[bytes] = ..., lease: _Optional[int] = ...) -> None: ...
    class Range(_message.Message):
        __slots__ = ("key", "end", "limit", "revision")
        KEY_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        LIMIT_FIELD_NUMBER: _ClassVar[int]
        REVISION_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        end: bytes
        limit: int
        revision: int
        def __init__(self, key: _Optional[bytes] = ..., end: _Optional[bytes] = ..., limit: _Optional[int] = ..., revision: _Optional[int] = ...) -> None: ...
    class Items(_message.Message):
        __slots__ = ("header", "items", "more")
        HEADER_FIELD_NUMBER: _ClassVar[int]
        ITEMS_FIELD_NUMBER: _ClassVar[int]
        MORE_FIELD_NUMBER: _ClassVar[int]
        header: Etcd.Header
        items: _containers.RepeatedCompositeFieldContainer[Etcd.Item]
        more: bool
        def __init__(self, header: _Optional[_Union[Etcd.Header, _Mapping]] = ..., items: _Optional[_Iterable[_Union[Etcd.Item, _Mapping]]] = ..., more: bool = ...) -> None: ...
    class Put(_message.Message):
        __slots__ = ("key", "value", "lease")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        LEASE_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        value: bytes
        lease: int
        def __init__(self, key: _Optional[bytes] = ..., value: _Optional[bytes] = ..., lease: _Optional[int] = ...) -> None: ...
    class Delete(_message.Message):
        __slots__ = ("key", "end")
        KEY_FIELD_NUMBER: _ClassVar[int]
        END_FIELD_NUMBER: _ClassVar[int]
        key: bytes
        end: bytes
        def __init__(self, key: _Optional[bytes] = ..., end: _Optional[bytes] = ...) -> None: ...
    class Operation(_message.Message):
        __slots__ = ("range", "put", "delete")
        RANGE_FIELD_NUMBER: _ClassVar[int]
        PUT_FIELD_NUMBER: _ClassVar[int]
        DELETE_FIELD_NUMBER: _ClassVar[int]
        range: Etcd.Range
        put: Etcd.Put
        delete: Etcd.Delete
        def __init__(self, range: _Optional[_Union[Etcd.Range, _Mapping]] = ..., put: _Optional[_Union[Etcd.Put, _Mapping]] = ..., delete: _Optional[_Union[Etcd.Delete, _Mapping]] = ...) -> None: ...
    class Result(_message.Message):
        __slots__ = ("range",)
        RANGE_FIELD_NUMBER: _ClassVar[int]
        range: Etcd.Items
        def __init__(self, range: _Optional[_Union[Etcd.Items, _Mapping]] = ...) -> None: ...
    class Condition(_message.Message):
        __slots__ = ("target", "key", "mod_revision", "value")
        class Target(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
            __slots__ = ()
            VERSION: _ClassVar[Etcd.Condition.Target]
            MOD_REVISION: _ClassVar[Etcd.Condition.Target]
            VALUE: _ClassVar[Etcd.Condition.Target]
        VERSION: Etcd.Condition.Target
        MOD_REVISION: Etcd.Condition.Target
        VALUE: Etcd.Condition.Target
        TARGET_FIELD_NUMBER: _ClassVar[int]
        KEY_FIELD_NUMBER: _ClassVar[int]
        MOD_REVISION_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        target: Etcd.Condition.Target
        key: bytes
        mod_revision: int
        value: bytes
        def __init__(self, target: _Optional[_Union[Etcd.Condition.Target, str]] = ..., key: _Optional[bytes] = ..., mod_revision: _Optional[int] = ..., value: _Optional[bytes] = ...) -> None: ...
    class Transaction(_message.Message):
        __slots__ = ("conditions", "then", "otherwise")
        CONDITIONS_FIELD_NUMBER: _ClassVar[int]
        THEN_FIELD_NUMBER: _ClassVar[int]
        OTHERWISE_FIELD_NUMBER: _ClassVar[int]
        conditions: _containers.RepeatedCompositeFieldContainer[Etcd.Condition]
        then: _containers.RepeatedCompositeFieldContainer[Etcd.Operation]
        otherwise: _containers.RepeatedCompositeFieldContainer[Etcd.Operation]
        def __init__(self, conditions: _Optional[_Iterable[_Union[Etcd.Condition, _Mapping]]] = ..., then: _Optional[_Iterable[_Union[Etcd.Operation, _Mapping]]] = ..., otherwise: _Optional[_Iterable[_Union[Etcd.Operation, _Mapping]]] = ...) -> None: ...
    class Outcome(_message.Message):
        __slots__ = ("header", "succeeded", "results")
        HEADER_FIELD_NUMBER: _ClassVar[int]
        SUCCEEDED_FIELD_NUMBER: _ClassVar[int]
        RESULTS_FIELD_NUMBER: _ClassVar[int]
        header: Etcd.Header
        succeeded: bool
        results: _containers.RepeatedCompositeFieldContainer[Etcd.Result]
        def __init__(self, header: _Optional[_Union[Etcd.Header, _Mapping]] = ..., succeeded: bool = ..., results: _Optional[_Iterable[_Union[Etcd.Result, _Mapping]]] = ...) -> None: ...
    class Grant(_message.Message):
        __slots__ = ("ttl",)
        TTL_FIELD_NUMBER: _ClassVar[int]
        ttl: int
        def __init__(self, ttl: _Optional[int] = ...) -> None: ...
    class Renew(_message.Message):
        __slots__ = ("lease",)
        LEASE_FIELD_NUMBER: _ClassVar[int]
        lease: int
        def __init__(self, lease: _Optional[int] = ...) -> None: ...
    class Lease(_message.Message):
        __slots__ = ("header", "id", "ttl")
        HEADER_FIELD_NUMBER: _ClassVar[int]
        ID_FIELD_NUMBER: _ClassVar[int]
        TTL_FIELD_NUMBER: _ClassVar[int]
        header: Etcd.Header
        id: int
        ttl: int
        def __init__(self, header: _Optional[_Union[Etcd.Header, _Mapping]] = ..., id: _Optional[int] = ..., ttl: _Optional[int] = ...) -> None: ...
    class Login(_message.Message):
        __slots__ = ("user", "password")
        USER_FIELD_NUMBER: _ClassVar[int]
        PASSWORD_FIELD_NUMBER: _ClassVar[int]
        user: str
        password: str
        def __init__(self, user: _Optional[str] = ..., password: _Optional[str] = ...) -> None: ...
    class Token(_message.Message):
        __slots__ = ("header", "token")
        HEADER_FIELD_NUMBER: _ClassVar[int]
        TOKEN_FIELD_NUMBER: _ClassVar[int]
        header: Etcd.Header
        token: str
        def __init__(self, header: _Optional[_Union[Etcd.Header, _Mapping]] = ..., token: _Optional[str] = ...) -> None: ...
    def __init__(self) -> None: ...
