"""deploy/Dockerfile, outside a pod."""

import json
import shutil

import pytest

from tests.deploy import images

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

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


@pytest.fixture
def buildah(tmp_path):
    yield images.Buildah(tmp_path)
    shutil.rmtree(tmp_path / "root", ignore_errors=True)


def test_the_image_builds_and_serves_without_root(buildah):
    container = buildah("from", "--quiet", f"docker-archive:{images.archive(images.SERVER)}")
    command = json.loads(buildah("inspect", container))["OCIv1"]["config"]["Cmd"]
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
