"""Servers that share one journal."""

import urllib.error
import urllib.request

from tests.support import until


def fetch(server, path):
    """The status and the text."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{server.http}{path}", timeout=60) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        with error:
            return error.code, error.read().decode()


def await_active(server):
    until(lambda: fetch(server, "/readyz")[0] == 200, "the server to be active")


class Replicas:
    """`first` is active and `second` stands by."""

    def __init__(self, start_server, state, **options):
        # A failover takes longer than this grace, and nobody may expire in it.
        options = {"state": state, "lease": 15, "grace": 2, **options}
        self.first = start_server(**options)
        await_active(self.first)
        self.second = start_server(**options)
        # The standby comes first, so that clients have to look for the active one.
        self.endpoint = f"{self.second.endpoint},{self.first.endpoint}"

    def join(self, rank, size, job="job", **options):
        return self.first.join(rank, size, job, endpoint=self.endpoint, **options)

    def world(self, size, job="job", **options):
        return self.first.world(size, job, endpoint=self.endpoint, **options)
