"""deploy/Dockerfile, built by buildah on a base that needs no registry."""

import fcntl
import hashlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import namespaces, program
from tests.support.processes import ROOT, environment

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

SUITE, SUITE_PYTHON = "bookworm", "3.11"
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rdzv-tests"

SERVE_AND_ASK = """
id -u; id -g
echo a-token-for-the-image > /tmp/token
export RDZV_TOKEN_FILE=/tmp/token
mkfifo /tmp/server /tmp/agent
"$@" > /tmp/server &
head -n 1 /tmp/server
rdzv agent --endpoint localhost --job job --node-rank 0 --nnodes 1 > /tmp/agent &
head -n 1 /tmp/agent
rdzv jobs --endpoint localhost --json
ls /var/lib/rdzv
"""


def cached(name, make):
    CACHE.mkdir(parents=True, exist_ok=True)
    folder, draft = CACHE / name, CACHE / f"{name}.draft"
    with (CACHE / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(draft, ignore_errors=True)
            make(draft)
            draft.rename(folder)
    return folder


def debian(folder):
    # In a mount namespace, so that an interrupted run leaves no /proc mounted in the cache.
    command = [program("unshare"), "--mount", program("debootstrap"), "--variant=minbase"]
    subprocess.run(
        [*command, "--include=python3,python3-venv", SUITE, folder], check=True, env=environment()
    )
    shutil.rmtree(folder / "var/cache/apt")


def wheels(folder):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    options = ["--only-binary=:all:", "--python-version", SUITE_PYTHON]
    subprocess.run([*pip, *options, "hatchling", f"{ROOT}[server]"], check=True)


@pytest.fixture
def buildah(tmp_path):
    storage = ["--root", tmp_path / "root", "--runroot", tmp_path / "run", "--storage-driver=vfs"]
    command = [*namespaces.isolated(), program("buildah"), *storage]

    def run(*words):
        env = environment(BUILDAH_ISOLATION="chroot")
        done = subprocess.run([*command, *words], capture_output=True, text=True, env=env, cwd=ROOT)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()

    yield run
    shutil.rmtree(tmp_path / "root", ignore_errors=True)


def test_the_image_builds_and_serves_without_root(buildah):
    project = hashlib.sha256((ROOT / "pyproject.toml").read_bytes()).hexdigest()[:12]
    root, wheelhouse = cached(SUITE, debian), cached(f"wheels-{project}", wheels)
    base = buildah("from", "scratch")
    buildah("add", "--quiet", base, root, "/")
    buildah("add", "--quiet", base, wheelhouse, "/wheels")
    buildah("config", "--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels", base)
    buildah("commit", "--rm", base, "base")

    buildah(
        "build", "--build-arg=BASE=localhost/base", "-f", "deploy/Dockerfile", "-t", "rdzv", "."
    )

    command = json.loads(buildah("inspect", "rdzv"))["OCIv1"]["config"]["Cmd"]
    container = buildah("from", "rdzv")
    lines = buildah("run", container, "--", "sh", "-ec", SERVE_AND_ASK, "-", *command).splitlines()
    assert lines[:4] == [
        "10001",
        "10001",
        "rdzv-server listening on 0.0.0.0:29600, http on 0.0.0.0:29601",
        "rdzv agent listening on 127.0.0.1:29500",
    ]
    assert lines[-1] == "state"
    megabytes = buildah("run", container, "--", "du", "-sm", "/opt/rdzv").split()[0]
    assert int(megabytes) < 100
