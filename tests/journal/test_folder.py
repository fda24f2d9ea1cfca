"""State folders in a bad way, through the real command."""

import contextlib
import hashlib
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import pytest

import rdzv
from rdzv_server.journal.folder import filesystem_of
from tests.journal.mounts import in_mount_namespace
from tests.support import Processes, Server

pytestmark = pytest.mark.slow

SERVER = (sys.executable, "-m", "rdzv_server", "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")


@pytest.fixture(scope="module")
def used(tmp_path_factory):
    """The folder of a server that took some writes and was stopped."""
    processes = Processes(tmp_path_factory.mktemp("used"))
    try:
        server = Server(processes)
        with server.join(0, 1) as group:
            for number in range(20):
                group.set(f"key{number}", b"precious" * 200)
        server.child.popen.terminate()
        server.child.wait()
        return server.state
    finally:
        processes.close()


@pytest.fixture
def state(used, tmp_path):
    return Path(shutil.copytree(used, tmp_path / "state"))


def refusal(processes, state, prefix=()):
    child = processes.run(*prefix, *SERVER, "--state", state)
    assert child.popen.returncode == 1
    assert "Traceback" not in child.err and "listening" not in child.out
    assert str(state) in child.err
    return child.err


def sql(statement):
    def run(state):
        with contextlib.closing(sqlite3.connect(state / "journal.db")) as db, db:
            db.execute(statement)

    return run


def rewrite(name, change):
    return lambda state: (state / name).write_bytes(change((state / name).read_bytes()))


DAMAGE = {
    "missing": lambda state: (state / "journal.db").unlink(),
    "emptied": rewrite("journal.db", lambda data: b""),
    "cut short": rewrite("journal.db", lambda data: data[: len(data) // 2]),
    "no database": rewrite("journal.db", lambda data: b"hello\n" * 1000),
    "a flipped bit": rewrite("journal.db", lambda data: data.replace(b"precious", b"precioUs")),
    "a gap": sql("DELETE FROM log WHERE number = 5"),
    "no table": sql("DROP TABLE log"),
    "no contents": sql("DELETE FROM base"),
    "odd contents": sql("UPDATE base SET covers = 'x'"),
    "no last commit": lambda state: (state / "LAST_COMMIT").unlink(),
    "its end lost": sql("DELETE FROM log WHERE number > 5"),
    "no version": rewrite("FORMAT", lambda data: b"\xff"),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_folder_is_never_served_as_an_empty_one(processes, state, damage):
    DAMAGE[damage](state)
    said = refusal(processes, state)
    assert "is damaged" in said and "backup" in said


def flip_a_bit(data):
    return data[:8192] + bytes([data[8192] ^ 1]) + data[8193:]


LOST_LOGS = {
    "deleted": lambda state: (state / "journal.db-wal").unlink(),
    "cut short": rewrite("journal.db-wal", lambda data: data[:-100]),
    "a flipped bit": rewrite("journal.db-wal", flip_a_bit),
}


@pytest.mark.parametrize("loss", LOST_LOGS)
def test_an_older_state_is_served_only_once_the_operator_says_so(processes, server, loss):
    group = server.join(0, 1)
    for number in range(5):
        group.set("key", str(number))
    server.kill()
    LOST_LOGS[loss](server.state)
    for _ in range(2):
        said = refusal(processes, server.state)
        assert "were acknowledged" in said and "write-ahead log" in said
    subprocess.run(said.partition("run: ")[2], shell=True, check=True)
    server.start()
    with pytest.raises(rdzv.UnavailableError, match="lost state"):
        group.get("key")


def test_a_newer_folder_is_left_as_it_is(processes, state):
    def contents():
        files = (path for path in state.iterdir() if path.name != "LOCK")
        return {path.name: hashlib.sha256(path.read_bytes()).digest() for path in files}

    (state / "FORMAT").write_text("99\n")
    before = contents()
    assert "format 99, which is newer" in refusal(processes, state)
    assert contents() == before


def test_a_folder_in_use_names_its_server_and_leaves_it_alone(processes, server):
    group = server.join(0, 1)
    assert f"pid {server.child.pid}" in refusal(processes, server.state)
    assert group.add("n", 1) == 1


def test_a_file_is_no_folder(processes, tmp_path):
    (tmp_path / "file").touch()
    assert "it is a file" in refusal(processes, tmp_path / "file")


def test_the_innermost_mount_decides():
    mounts = "/dev/sda / ext4 rw 0 0\nfs:/h /my\\040home nfs4 rw 0 0\nx /my\\040home/t tmpfs rw 0 0"
    assert filesystem_of(Path("/my home/me"), mounts) == "nfs4"
    assert filesystem_of(Path("/my home/t/me"), mounts) == "tmpfs"
    assert filesystem_of(Path("/my homely"), mounts) == "ext4"


def test_a_folder_on_nfs_is_refused(processes, tmp_path):
    # There is no NFS server here, so the process is shown a table of mounts that names one.
    (tmp_path / "mounts").write_text(f"/dev/sda / ext4 rw 0 0\nfs:/home {tmp_path} nfs4 rw 0 0\n")
    prefix = in_mount_namespace("mount --bind mounts /proc/$$/mounts")
    assert "network filesystem (NFS4)" in refusal(processes, tmp_path / "state", prefix)
