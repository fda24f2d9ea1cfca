"""What `join` makes of its arguments and its environment."""

import pytest

import rdzv
from tests.support import free_port


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rank": 2}, "Rank 2 is outside a world of 2"),
        ({"rank": -1}, "Rank -1 is outside"),
        ({"rank": "0"}, "whole numbers"),
        ({"world_size": 0}, "world size must be from 1"),
        ({"rank": None, "world_size": None}, "does not know its rank"),
        ({"job": None}, "no name.*RDZV_JOB"),
        ({"job": "  "}, "no name"),
        ({"job": 7}, "must be text"),
        ({"job": "x" * 257}, "over 256 bytes"),
        ({"endpoint": None}, "no endpoint.*RDZV_ENDPOINT"),
        ({"endpoint": "29600"}, "not an address"),
        ({"endpoint": "127.0.0.1:99999"}, "not an address"),
        ({"endpoint": "127.0.0.1:port"}, "not an address"),
        ({"endpoint": "127.0.0.1:0"}, "host and port"),
    ],
)
def test_bad_input_is_refused_before_any_connection(monkeypatch, change, message):
    for name in ("RDZV_JOB", "RDZV_ENDPOINT", "RANK", "WORLD_SIZE", "SLURM_PROCID"):
        monkeypatch.delenv(name, raising=False)
    good = {"endpoint": f"127.0.0.1:{free_port()}", "job": "job", "rank": 0, "world_size": 2}
    with pytest.raises(rdzv.JoinError, match=message):
        rdzv.join(**good | change, timeout=1)


def test_the_http_port_is_told_from_the_grpc_port(server):
    with pytest.raises(rdzv.UnavailableError, match="--http port"):
        server.join(0, 1, endpoint=server.http, timeout=1.5)


def test_a_name_and_a_list_with_a_dead_entry_work(server):
    port = server.endpoint.rpartition(":")[2]
    assert server.join(0, 1, endpoint=f" 127.0.0.1:{free_port()}, LocalHost:{port}\r\n").rank == 0


def test_proxy_variables_are_not_followed(server, puppet):
    names = ["http_proxy", "https_proxy", "grpc_proxy", "HTTP_PROXY", "HTTPS_PROXY", "all_proxy"]
    variables = dict.fromkeys(names, f"http://127.0.0.1:{free_port()}")
    rank = puppet(**variables, no_proxy="", NO_PROXY="")
    assert rank.join(server.endpoint, 0, 1, timeout=30).result() == 1


@pytest.mark.parametrize(
    ("rank", "size", "more", "run_id"),
    [
        ("RANK", "WORLD_SIZE", {"RDZV_RUN_ID": "seven"}, "seven"),
        ("RANK", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID": "none"}, ""),
        ("JOB_COMPLETION_INDEX", "WORLD_SIZE", {}, ""),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE": "77"}, "pmix-77"),
        (
            "SLURM_PROCID",
            "SLURM_STEP_NUM_TASKS",
            {"SLURM_JOB_ID": 5, "SLURM_RESTART_COUNT": 2, "SLURM_STEP_ID": 3},
            "slurm-5-2.3",
        ),
    ],
)
def test_what_is_left_out_comes_from_the_launcher(server, puppet, rank, size, more, run_id):
    child = puppet(RDZV_ENDPOINT=server.endpoint, RDZV_JOB="job", **{rank: 1, size: 2}, **more)
    child.send("(group := rdzv.join(timeout=60)).rank, group.world_size")
    server.join(0, 2, run_id=run_id)
    assert child.result() == (1, 2)
