"""The shipped alerts and dashboard, against the real Prometheus."""

import json
import math
import re
import shutil
import time

import pytest
import yaml

from tests.monitoring.fetching import fetch, scrape
from tests.support import free_port, program, until
from tests.support.processes import ROOT

PROMETHEUS, GRAFANA = ROOT / "deploy" / "prometheus", ROOT / "deploy" / "grafana"
DASHBOARD = json.loads((GRAFANA / "dashboards" / "rdzv.json").read_text())
QUERIES = [(p["title"], t["expr"]) for p in DASHBOARD["panels"] for t in p.get("targets", [])]
MANUAL = ROOT / "docs" / "monitoring.md"

RANK = """
    import sys, rdzv

    with rdzv.join(sys.argv[1], "resnet", int(sys.argv[2]), 2) as group:
        group.progress(step=10 + group.rank)
        group.barrier("start")
        print("running")
        if group.rank == 1:
            input()
            raise ValueError("bad batch")
        group.get("result")
"""


def load(path):
    return yaml.safe_load(path.read_text())


def alerts():
    return [rule for group in load(PROMETHEUS / "alerts.yml")["groups"] for rule in group["rules"]]


class Prometheus:
    """On the shipped configuration, but for its target and its pace."""

    def __init__(self, processes, target):
        folder = shutil.copytree(PROMETHEUS, processes.folder / "prometheus")
        config = load(folder / "prometheus.yml")
        config["global"] = {"scrape_interval": "500ms", "evaluation_interval": "500ms"}
        config["scrape_configs"][0]["static_configs"][0]["targets"] = [target]
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        self.address = f"127.0.0.1:{free_port()}"
        processes.start(
            *(program("prometheus"), "--config.file", folder / "prometheus.yml"),
            *("--storage.tsdb.path", folder / "data", "--web.listen-address", self.address),
        ).expect("Server is ready to receive")
        self.started = time.time()

    def api(self, path, **query):
        return fetch(self.address, f"/api/v1/{path}", **query).json["data"]

    def values(self, query):
        """All that a graph of the query since the start would show."""
        window = {"start": self.started, "end": time.time(), "step": 0.25}
        series = self.api("query_range", query=query, **window)["result"]
        values = (float(value) for one in series for _, value in one["values"])
        return [value for value in values if not math.isnan(value)]

    def alerts(self):
        return {one["labels"]["alertname"]: one for one in self.api("alerts")["alerts"]}


def as_grafana_would(query):
    variables = {"server": "rdzv", "rdzv_job": ".*", "__rate_interval": "1m", "__range": "1h"}
    return re.sub(r"\$(\w+)", lambda match: variables[match[1]], query)


@pytest.mark.slow
@pytest.mark.long
def test_prometheus_watches_a_job_that_fails_and_reruns(processes, server):
    prometheus = Prometheus(processes, server.http)
    until(lambda: 1 in prometheus.values("up"), "the first scrape")
    for generation in (1, 2, 3):
        ranks = [processes.python(RANK, server.endpoint, rank) for rank in (0, 1)]
        running = f"rdzv_job_step_lag == 1 and rdzv_job_generation == {generation}"
        until(lambda: prometheus.values(running), f"generation {generation}")  # noqa: B023
        assert "RdzvCrashLoop" not in prometheus.alerts()
        ranks[1].expect("running")
        ranks[1].tell()
        ranks[0].expect("PeerFailedError")
        if generation == 1:
            until(lambda: "RdzvJobFailed" in prometheus.alerts(), "the first alert")
    alert = until(lambda: prometheus.alerts().get("RdzvCrashLoop"), "the alert")
    assert alert["annotations"]["summary"] == "resnet has failed 3 times in 15 minutes."
    assert (alert["labels"]["job"], alert["labels"]["rdzv_job"]) == ("rdzv", "resnet")

    counted = 'sum(rdzv_generations_ended_total{outcome="failed"})'
    until(lambda: 3 in prometheus.values(counted), "the last cause to settle")

    shown = {}
    for title, query in QUERIES:
        values = until(lambda: prometheus.values(as_grafana_would(query)), title)  # noqa: B023
        shown.setdefault(title, set()).update(values)
    assert shown["Generation"] == {1, 2, 3}
    assert max(shown["Live members"]) == 2 and max(shown["Failed generations"]) >= 3
    assert max(shown["Step"]) >= 10 and max(shown["Oldest blocked wait"]) > 0

    choices = {}
    for variable in DASHBOARD["templating"]["list"]:
        if match := re.fullmatch(r"label_values\((.+), (\w+)\)", variable["query"]):
            selector = {"match[]": as_grafana_would(match[1])}
            choices[variable["name"]] = prometheus.api(f"label/{match[2]}/values", **selector)
    assert choices == {"server": ["rdzv"], "rdzv_job": ["resnet"]}
    assert not [label for label in prometheus.api("labels") if label.startswith("exported_")]
    groups = prometheus.api("rules")["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}

    server.kill()
    until(lambda: "RdzvServerDown" in prometheus.alerts(), "the server to be missed")


@pytest.mark.slow
@pytest.mark.parametrize("check", ["check config prometheus.yml", "test rules alerts.test.yml"])
def test_promtool(processes, check):
    promtool = processes.run(program("promtool"), *check.split(), cwd=PROMETHEUS)
    assert promtool.wait() == 0, promtool.out + promtool.err


def test_every_alert_has_a_runbook_line_and_cases_that_fire_and_that_do_not():
    cases = [
        c for test in load(PROMETHEUS / "alerts.test.yml")["tests"] for c in test["alert_rule_test"]
    ]
    for alert in alerts():
        name, runbook = alert["alert"], alert["annotations"]["runbook"]
        assert {bool(c["exp_alerts"]) for c in cases if c["alertname"] == name} == {True, False}
        assert re.search(rf"^\| `{name}` .*{re.escape(runbook)}", MANUAL.read_text(), re.M), name


def test_the_alerts_and_the_manual_name_the_metrics_that_there_are(server, swarm):
    swarm(server, "job", 1).progress([0], 1)
    now = until(lambda: (now := scrape(server)).job("step") and now)
    used = {name for alert in alerts() for name in re.findall(r"rdzv_\w+", alert["expr"])}
    assert used - {"rdzv_job"} <= {sample.name for sample in now.samples}  # That is a label.
    documented = set(re.findall(r"^\| `(rdzv_\w+)", MANUAL.read_text(), re.M))
    assert documented == set(re.findall(r"^# TYPE (rdzv_\w+)", now.text, re.M))


def test_the_dashboards_panels_fit_together():
    panels, cells = DASHBOARD["panels"], []
    assert len({panel["id"] for panel in panels}) == len(panels)
    for x, y, w, h in (map(panel["gridPos"].get, "xywh") for panel in panels):
        cells += [(column, row) for column in range(x, x + w) for row in range(y, y + h)]
    assert len(set(cells)) == len(cells) and max(column for column, _ in cells) == 23
    (source,) = load(GRAFANA / "provisioning" / "datasources" / "prometheus.yml")["datasources"]
    assert {p["datasource"]["type"] for p in panels if "targets" in p} == {source["type"]}
    pace = load(PROMETHEUS / "prometheus.yml")["global"]["scrape_interval"]
    assert source["jsonData"]["timeInterval"] == pace
