"""The project's images, built by buildah with no registry, and cached as archives.

The two base images that the Dockerfiles name are stood in for, under their own names: by a
debootstrap folder with Python, and by the same with the tests' version of torch.
"""

import fcntl
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support import namespaces, program
from tests.support.processes import ROOT, environment

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rdzv-tests"
SERVER_FILE, TRAINER_FILE = ROOT / "deploy/Dockerfile", ROOT / "deploy/trainer.Dockerfile"
PYTHON, TORCH = (
    re.search("^ARG BASE=(.*)", file.read_text(), re.MULTILINE)[1]
    for file in (SERVER_FILE, TRAINER_FILE)
)
SERVER, TRAINER = "docker.io/library/rdzv:0.2.0", "docker.io/library/trainer:0.2.0"
PAUSE = "localhost/pause:1"
_SUITE, _SUITE_PYTHON = "bookworm", "3.11"
_TORCH_PIN = re.search("^torch==.*", (ROOT / "requirements-dev.txt").read_text(), re.MULTILINE)[0]
_KEPT = 3  # Versions of each thing, for several checkouts.


def _cached(name, key, make):
    """A folder that `make` has filled once for this key."""
    CACHE.mkdir(parents=True, exist_ok=True)
    folder = CACHE / f"{name}-{hashlib.sha256(repr(key).encode()).hexdigest()[:12]}"
    with (CACHE / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            draft = CACHE / f"{name}.draft"
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            make(draft)
            draft.rename(folder)
        folder.touch()
        for old in sorted(CACHE.glob(f"{name}-*"), key=os.path.getmtime)[:-_KEPT]:
            shutil.rmtree(old)
    return folder


def _download(folder, *requirements):
    pip = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", folder]
    options = ["--only-binary=:all:", "--python-version", _SUITE_PYTHON]
    subprocess.run([*pip, *options, *requirements], check=True)


def wheels():
    """What a build may install. It has to mount this folder as /wheels."""
    key = (ROOT / "pyproject.toml").read_bytes()
    return _cached("wheels", key, lambda folder: _download(folder, "hatchling", f"{ROOT}[server]"))


class Buildah:
    """With a storage in `folder`, which also shows the images of the storage `bases`."""

    def __init__(self, folder, bases=None):
        self.command = [program("buildah"), f"--root={folder}/root", f"--runroot={folder}/run"]
        self.command += ["--storage-driver=overlay"]
        if bases:
            self.command += [f"--storage-opt=overlay.imagestore={bases}/root"]

    def __call__(self, *words):
        done = subprocess.run(
            [*namespaces.isolated(), *self.command, *words],
            capture_output=True,
            text=True,
            env=environment(BUILDAH_ISOLATION="chroot"),
            cwd=ROOT,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout.strip()


def _make_bases(folder):
    buildah = Buildah(folder)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        debian, downloads = Path(scratch, "debian"), Path(scratch, "wheels")
        # In a mount namespace, so that an interrupted run leaves no /proc mounted in the cache.
        command = [program("unshare"), "--mount", program("debootstrap"), "--variant=minbase"]
        command += ["--include=python3,python3-venv", _SUITE, debian]
        subprocess.run(command, check=True, env=environment(), stdout=subprocess.DEVNULL)
        shutil.rmtree(debian / "var/cache/apt")
        work = buildah("from", "scratch")
        buildah("add", "--quiet", work, debian, "/")
        path = "--env=PATH=/opt/torch/bin:/usr/local/bin:/usr/bin:/bin"
        buildah("config", "--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/wheels", path, work)
        buildah("commit", "--rm", work, PYTHON)

        work = buildah("from", PYTHON)
        buildah("config", "--cmd", json.dumps(["sleep", "infinity"]), work)
        buildah("commit", "--rm", work, PAUSE)

        _download(downloads, _TORCH_PIN, "numpy")
        work = buildah("from", PYTHON)
        script = """
            python3 -m venv /opt/torch
            /opt/torch/bin/pip install --no-cache-dir torch numpy
            cd /opt/torch/lib/*/site-packages/torch && rm -rf include test
        """
        buildah("run", f"--volume={downloads}:/wheels:ro", work, "--", "sh", "-ec", script)
        buildah("commit", "--rm", work, TORCH)


def bases():
    return _cached("bases", (_SUITE, _TORCH_PIN, PYTHON, TORCH), _make_bases)


def _sources():
    """All that .dockerignore lets a build see."""
    names = re.findall("^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    paths = (path for name in names for path in (ROOT / name, *(ROOT / name).rglob("*")))
    files = sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)
    return [(path.relative_to(ROOT), path.read_bytes()) for path in files]


def archive(image):
    """One of the five above, as `docker save` would give it."""
    file, store = {SERVER: SERVER_FILE, TRAINER: TRAINER_FILE}.get(image), bases()

    def make(folder):
        with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
            buildah = Buildah(scratch, store)
            if file:
                buildah("build", f"--volume={wheels()}:/wheels:ro", "-f", file, "-t", image, ".")
            buildah("push", "--quiet", image, f"docker-archive:{folder}/image.tar:{image}")

    key = (image, store.name, file and (file.read_text(), _sources()))
    return _cached(re.search(r"(\w+):", image)[1], key, make) / "image.tar"
