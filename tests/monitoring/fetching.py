"""Asking a server's HTTP port."""

import http.client
import json
from typing import NamedTuple
from urllib.parse import urlencode

from prometheus_client.parser import text_string_to_metric_families

from tests.support.processes import PATIENCE


class Answer(NamedTuple):
    status: int
    text: str
    headers: http.client.HTTPMessage

    @property
    def json(self):
        assert self.status == 200, self.text
        return json.loads(self.text)


def fetch(address, path, *, token=None, tls=None, method="GET", headers=(), **query):
    if tls is None:
        connection = http.client.HTTPConnection(address, timeout=PATIENCE)
    else:
        connection = http.client.HTTPSConnection(address, timeout=PATIENCE, context=tls)
    headers = dict(headers, **({"Authorization": f"Bearer {token}"} if token else {}))
    try:
        connection.request(method, f"{path}?{urlencode(query)}" if query else path, headers=headers)
        response = connection.getresponse()
        return Answer(response.status, response.read().decode(), response.headers)
    finally:
        connection.close()


class Scrape:
    """`scrape("rdzv_jobs", state="running")` is that series's value, or None."""

    def __init__(self, text):
        self.text = text
        families = text_string_to_metric_families(text)
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        found = [s.value for s in self.samples if s.name == name and s.labels == labels]
        assert len(found) <= 1, f"{name}{labels} appears {len(found)} times"
        return found[0] if found else None

    def job(self, name, job="job", **labels):
        return self(f"rdzv_job_{name}", rdzv_job=job, **labels)

    @property
    def labelled(self):
        return {s.labels["rdzv_job"] for s in self.samples if "rdzv_job" in s.labels}


def scrape(server):
    return Scrape(fetch(server.http, "/metrics").text)
