"""What a user installs works outside the checkout, without torch, on each supported Python.

These need a package index.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import urllib.request
from pathlib import Path

import pytest

from tests.support import children
from tests.support.processes import ROOT, missing, program

pytestmark = pytest.mark.long

USE = """
import importlib.metadata, importlib.util, sys, rdzv, rdzv_torch
assert rdzv.__file__.startswith(sys.prefix) and not importlib.util.find_spec("torch")
assert rdzv.__version__ == importlib.metadata.version("rdzv-store")
with rdzv.join(sys.argv[1], "installed", 0, 1) as group:
    print(group.add("n", 42), group.all_gather("x", "y"))
"""


def run(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    found = [shutil.which(f"python{version}"), *pyenv.glob(f"versions/{version}.*/bin/python")]
    for python in filter(None, found):
        # pyenv puts a shim on PATH for each of its versions, which fails unless it is selected.
        if subprocess.run([python, "-c", "import venv"], capture_output=True).returncode == 0:
            return python
    return missing(f"Python {version} is not installed")


def floors():
    """Every plain dependency, at the oldest version that is allowed."""
    text = (ROOT / "pyproject.toml").read_text()
    listed = re.search(r"^dependencies = \[(.*?)^\]", text, re.MULTILINE | re.DOTALL)[1]
    return [f"{name}=={floor}" for name, floor in re.findall(r'"([\w-]+)>=([\d.]+)', listed)]


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as a repository of its own, so that uncommitted changes count too."""
    git, folder = program("git"), tmp_path_factory.mktemp("repository")
    listed = run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    identity = ("-c", "user.name=test", "-c", "user.email=test@example.com")
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "Snapshot"]):
        run(git, *command, cwd=folder, env=env)
    return folder


@pytest.fixture(scope="module")
def wheel(repository, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, repository)
    (wheel,) = folder.iterdir()
    return wheel


@pytest.mark.parametrize(
    ("version", "source"),
    [("3.10", "wheel, oldest dependencies"), ("3.11", "git"), ("3.12", "wheel"), ("3.13", "git")],
)
def test_it_installs_and_runs(version, source, request, repository, server, processes, tmp_path):
    folder = tmp_path / "venv" / "bin"
    python, oldest = folder / "python", "oldest" in source
    run(find_python(version), "-m", "venv", "--without-pip", folder.parent)
    wanted = f"git+{repository.as_uri()}" if source == "git" else request.getfixturevalue("wheel")
    pip = (sys.executable, "-m", "pip", "--python", python)
    run(*pip, "install", "--no-compile", wanted, *(floors() if oldest else ()))
    if oldest:  # As when another package has lowered protobuf under the server's extras.
        run(
            *pip,
            "install",
            "--no-compile",
            "--no-deps",
            "grpcio-health-checking",
            "grpcio-reflection",
        )

    ports = ("--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
    installed = processes.start(folder / "rdzv-server", "--state", tmp_path / "state", *ports)
    endpoint, http = installed.expect(r"listening on (\S+), http on (\S+)$").groups()
    user = processes.run(python, "-c", USE, endpoint)
    assert (user.out, user.err) == ("42 [b'y']\n", "")
    for command in (["jobs"], ["status", "installed", "--json"], ["why", "installed"]):
        assert "installed" in processes.run(folder / "rdzv", *command, "--endpoint", endpoint).out
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    for path, words in (("/", b"<html"), ("/metrics", b"rdzv_jobs")):
        with direct.open(f"http://{http}{path}") as response:
            assert words in response.read()
    installed.signal(signal.SIGTERM)
    assert (installed.wait(), "Traceback" in installed.err) == (0, False)
    assert installed.err.count("which cannot be loaded") == 2 * oldest

    demo = processes.run(folder / "rdzv", "demo")
    assert (demo.popen.returncode, demo.err.count("\n")) == (1, 1)
    assert "pip install torch" in demo.err

    children.check_endings(processes, server, python)
    children.check_quiet_forks(processes, server, python)
    said = children.join_after_fork(processes, server, python)
    assert "'spawn' start method" in said if oldest else said == "joined"


def test_the_demo_runs_from_an_installed_wheel(wheel, processes, tmp_path):
    home = tmp_path / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", home)
    # torch and the rest come from this environment. Its link to the checkout is not followed.
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    pip = (sys.executable, "-m", "pip", "--python", home / "bin" / "python")
    run(*pip, "install", "--no-deps", "--no-compile", wheel)
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    found = run(home / "bin" / "python", "-c", "import rdzv_cli; print(rdzv_cli.__file__)")
    assert Path(found.strip()).is_relative_to(site)
    demo = processes.run(home / "bin" / "rdzv", "demo", COLUMNS=200)
    assert (demo.popen.returncode, demo.err) == (0, "")
    assert "PeerFailedError" in demo.out and "The rerun has trained." in demo.out


# 1.76 settles what it logs when it is imported, and the fork handlers of 1.80 crash the child.
@pytest.mark.parametrize("version", ["1.76.0", "1.80.0"])
def test_forks_are_harmless_on_awkward_versions_of_grpcio(version, server, processes, tmp_path):
    pip = (sys.executable, "-m", "pip", "install", "--no-deps", "--no-compile")
    run(*pip, "--target", tmp_path / "grpcio", f"grpcio=={version}")
    first = f"sys.path.insert(0, {str(tmp_path / 'grpcio')!r})"
    children.check_quiet_forks(processes, server, sys.executable, first)
