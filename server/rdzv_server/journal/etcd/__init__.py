"""The journal that several servers share, on etcd. Imported only for `--state etcd://...`."""

from rdzv_server.journal.etcd.journal import EtcdJournal
from rdzv_server.journal.etcd.settings import Settings, read_settings

__all__ = ["EtcdJournal", "Settings", "read_settings"]
