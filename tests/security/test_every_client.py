"""A token and mutual TLS together, from each way of reaching a server."""

import sys
from urllib.parse import urlencode

import pytest

from tests.agent.agents import Agent

pytestmark = pytest.mark.slow

TOKEN = "token-0123456789abcdef"
TRAIN = """
import os
import torch.distributed as dist

url = os.environ.get("URL")
world = {"init_method": url, "rank": 0, "world_size": 1} if url else {}
dist.init_process_group("gloo", **world)
dist.barrier()
print("trained")
dist.destroy_process_group()
"""


@pytest.fixture
def options(pki, tmp_path):
    (tmp_path / "tokens").write_text(f"{TOKEN} jobs=job\n")
    (tmp_path / "train.py").write_text(TRAIN)
    return {"token_file": str(tmp_path / "tokens"), **pki.options()}


@pytest.fixture
def server(start_server, pki, options, processes):
    yield start_server("--token-file", options["token_file"], *pki.flags(mutual=True))
    assert not any(TOKEN in child.out + child.err for child in processes.children)


@pytest.fixture
def variables(pki):
    cert, key = pki.client
    return {
        "RDZV_TOKEN": TOKEN,
        "RDZV_TLS_CA": pki.ca,
        "RDZV_TLS_CLIENT_CERT": cert,
        "RDZV_TLS_CLIENT_KEY": key,
    }


def test_the_url(server, processes, options):
    url = f"rdzv://{server.endpoint}/job?{urlencode(options)}"
    assert "trained" in processes.run(sys.executable, "train.py", URL=url).out


def test_an_unedited_script(server, processes, variables):
    place = {"RDZV_URL": f"rdzv://{server.endpoint}/job", "RANK": 0, "WORLD_SIZE": 1}
    assert "trained" in processes.run(sys.executable, "train.py", **place, **variables).out
    assert "job, generation 1, sealed" in server.log


def test_torchrun_and_its_workers(server, processes, options):
    child = processes.run(
        *(sys.executable, "-m", "torch.distributed.run", "--nnodes", 1, "--rdzv-backend", "rdzv"),
        *("--rdzv-endpoint", server.endpoint, "--rdzv-id", "job", "--rdzv-conf"),
        ",".join(f"{name}={value}" for name, value in options.items()),
        "train.py",
    )
    assert (child.wait(), "trained" in child.out) == (0, True)


def test_the_agent(server, processes, variables):
    agent = Agent(processes, server.endpoint, **variables)
    child = processes.run(sys.executable, "train.py", RANK=0, WORLD_SIZE=1, **agent.variables)
    assert "trained" in child.out


def test_the_command(server, processes, options, variables):
    def run(*words, **change):
        command = sys.executable, "-m", "rdzv_cli", *words, "--endpoint", server.endpoint
        child = processes.run(*command, **variables | change)
        return child.wait(), " ".join((child.out + child.err).split())

    server.join(0, 1, "job-1", **options).set("greeting", "hello")
    assert "greeting" in run("keys", "job-1")[1]
    for (status, text), words in [
        (run("why", "other"), "only for jobs whose names start with 'job'"),
        (run("jobs", RDZV_TOKEN="wrong"), "not in the server's --token-file"),
        (run("jobs", RDZV_TLS="0"), "speaks TLS, and this client does not"),
        (run("jobs", RDZV_TLS_CLIENT_CERT="", RDZV_TLS_CLIENT_KEY=""), "requires a TLS client"),
    ]:
        assert words in text
        assert status == 5
