"""The Compose file, the systemd unit and the sbatch recipes."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import namespaces, program
from tests.support.processes import ROOT

pytestmark = pytest.mark.slow

DEPLOY = ROOT / "deploy"
UNIT = DEPLOY / "systemd" / "rdzv-server.service"
TOKEN = "a-token-for-the-deployment-tests"


def test_compose_wires_its_services_to_the_files_that_they_read(processes):
    config = processes.run(
        program("docker-compose"), "-f", DEPLOY / "compose.yaml", "config", "--format=json"
    )
    assert (config.wait(), config.err) == (0, "")
    services = json.loads(config.out)["services"]

    def on_host(service, path):
        binds = [volume for volume in services[service]["volumes"] if volume["type"] == "bind"]
        (bind,) = [volume for volume in binds if Path(path).is_relative_to(volume["target"])]
        return Path(bind["source"]) / Path(path).relative_to(bind["target"])

    def read(service, path):
        return yaml.safe_load(on_host(service, path).read_text())

    def served(address):
        service, port = address.split(":")
        return int(port) in [each["target"] for each in services[service]["ports"]]

    (scrape,) = read("prometheus", "/etc/prometheus/prometheus.yml")["scrape_configs"]
    assert served(*scrape["static_configs"][0]["targets"])
    provisioning = "/etc/grafana/provisioning"
    (source,) = read("grafana", f"{provisioning}/datasources/prometheus.yml")["datasources"]
    assert served(source["url"].removeprefix("http://"))
    (provider,) = read("grafana", f"{provisioning}/dashboards/rdzv.yml")["providers"]
    home = services["grafana"]["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]
    assert on_host("grafana", home) in on_host("grafana", provider["options"]["path"]).iterdir()

    build = services["rdzv"]["build"]
    assert Path(build["context"], build["dockerfile"]).is_file()
    ports = [port for service in services.values() for port in service["ports"]]
    assert [port["target"] for port in ports if port.get("host_ip") != "127.0.0.1"] == [29600]


def test_systemd_accepts_the_unit_and_rates_it_as_hardened(processes, tmp_path):
    analyze, unit = program("systemd-analyze"), tmp_path / UNIT.name
    text = UNIT.read_text().replace("/opt/rdzv/bin/rdzv-server", program("rdzv-server"))

    def verify(text):
        unit.write_text(text)
        return processes.run(analyze, "verify", "--recursive-errors=no", unit)

    assert verify(text.replace("ProtectHome", "ProtectHouse")).wait() != 0
    assert verify(text).wait() == 0
    # An exposure of 1.5 at most, on its scale from 0 to 10.
    assert processes.run(analyze, "security", "--offline=true", "--threshold=15", unit).wait() == 0


def test_the_units_settings_start_a_guarded_server(processes, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    text = re.sub("%[Sd]", str(tmp_path), UNIT.read_text())
    words = shlex.split(" ".join(re.findall("^Environment=(.*)", text, re.MULTILINE)))
    (command,) = re.findall("^ExecStart=/opt/rdzv/bin/(.*)", text, re.MULTILINE)
    script = f"""
        coproc env {shlex.join(words)} {command}
        head -n 1 <&"${{COPROC[0]}}"
        RDZV_TOKEN={TOKEN} rdzv jobs --endpoint localhost && ! rdzv jobs --endpoint localhost
    """
    child = processes.run(*namespaces.isolated(), "bash", "-c", script)
    assert child.wait() == 0
    assert child.out.startswith("rdzv-server listening on 0.0.0.0:29600, http on 0.0.0.0:29601")
    assert "refused this client" in child.err


# Its first run fails if the file that it is given is not there yet.
TRAIN = """
import os, pathlib, sys
if not pathlib.Path(sys.argv[1]).exists():
    if os.environ["SLURM_STEP_ID"] == "0":
        sys.exit(1)
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print(f"{total.item():.0f} ranks met\\n", end="")
dist.destroy_process_group()
"""


@pytest.fixture
def sbatch(processes, tmp_path):
    for name in ("slurmctld", "slurmd", "munged"):
        program(name)
    (tmp_path / "train.py").write_text(TRAIN)

    def run(recipe, *, beside="true", fail_first, **env):
        command = [program("sbatch"), "--nodes=1", "--ntasks-per-node=2", "--job-name=resnet"]
        command += ["--output=job.out", "--wait", str(DEPLOY / "slurm" / recipe)]
        command += [sys.executable, "train.py", "absent" if fail_first else "train.py"]
        child = processes.start(
            *(*namespaces.isolated(), ROOT / "tests/launch/scripts/in_slurm"),
            *("bash", "-c", f"{beside} & {shlex.join(command)}"),
            **env,
        )
        code = child.wait(230)
        output = (tmp_path / "job.out").read_text()
        assert (code, output.count("2 ranks met")) == (0, 2), output
        return output + child.err

    return run


@pytest.mark.long
def test_a_slurm_job_on_a_shared_server(sbatch, tmp_path):
    token = tmp_path / ".config" / "rdzv" / "token"
    token.parent.mkdir(parents=True)
    token.write_text(TOKEN)
    output = sbatch(
        "shared-server.sbatch",
        beside=f"rdzv-server --state memory --token-file {token}",
        fail_first=False,
        RDZV_ENDPOINT="127.0.0.1:29600",
        HOME=tmp_path,
        USER="ada",
    )
    assert "ada-resnet-1, generation 1, sealed with world size 2" in output


@pytest.mark.long
def test_a_slurm_job_with_its_own_server_runs_again_and_cleans_up(sbatch, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    node = "n7"  # Only Slurm knows it. A job gets it as HOSTNAME, if the user's shell exports one.
    output = sbatch(
        "own-server.sbatch", fail_first=True, TMPDIR=scratch, NODE_NAME=node, HOSTNAME="login"
    )
    assert f"If it hangs, on {node}:" in output
    assert "Run 1 has failed" in output
    assert "train, generation 1, sealed with world size 2" in output
    assert not list(scratch.glob("*/token"))
