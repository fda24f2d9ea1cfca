"""docs/tutorial.md, typed into one shell as it is printed, but for the install and the port."""

import itertools
import re

import pytest

from tests.support import program, until
from tests.support.processes import ROOT, free_port

pytestmark = [pytest.mark.slow, pytest.mark.long]
PAGE = (ROOT / "docs/tutorial.md").read_text()
# What differs from run to run: times, pids, and how far the training has got.
VARIES = re.compile(r"[\d.]+ (?:m?s|min)\b|\b\d{5}\b|(?<=step )[1-9]\d*|(?<=all_reduce )\d+")


def pattern(shown):
    """The shown lines in their order, however they are wrapped, and with any others between."""

    def piece(text):
        fixed = (r"\s+".join(map(re.escape, re.split(r"\s+", part))) for part in VARIES.split(text))
        return r"[\d.]+(?: m?s| min)?".join(fixed)

    pieces = (text.strip() for text in re.split(r"\n|\.\.\.", shown))
    return re.compile(".*?".join(piece(text) for text in pieces if text), re.DOTALL)


class Shell:
    def __init__(self, processes):
        self.endpoint, self._numbers = f"127.0.0.1:{free_port()}", itertools.count()
        ports = {"RDZV_LISTEN": self.endpoint, "RDZV_HTTP": "127.0.0.1:0"}
        self.bash = processes.start("bash", cwd=ROOT, TMPDIR=processes.folder, **ports)
        self.type("exec 2>&1; trap 'echo \"failed: $BASH_COMMAND\"' ERR")

    def type(self, commands):
        start, prompt = len(self.bash.out), f"prompt {next(self._numbers)}\n"
        self.bash.tell(commands.replace("127.0.0.1:29600", self.endpoint) + f"\necho {prompt}")
        self.bash.expect(prompt)
        return self.bash.out[start:]

    def repeat(self, command, shown):
        until(lambda: pattern(shown).search(self.type(command)), f"`{command}` to show {shown}")


@pytest.mark.timeout(600)
def test_the_tutorial_does_what_it_shows(processes):
    program("pgrep"), program("patch")
    shell = Shell(processes)
    blocks = re.findall(r"^```(\w*)\n(.*?)^```", PAGE.partition("## Train")[2], re.M | re.S)
    for kind, block in blocks:
        if kind == "sh":
            # The launchers of an aborted job exit with an error.
            assert not re.search(r"^failed: (?!wait )", shell.type(block), re.M), block
        else:
            for command, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)+)", block, re.M):
                shell.repeat(command, shown)

    log = shell.type("cat a.log")
    preempted = re.search(r"stopping at step (\d+), because node rank 1", log)[1]
    assert f"rank 0 of 1 starts after step {preempted}\n" in log
    assert "status 0\n" in shell.type("wait $a; echo status $?")
    assert "status 0\n" in shell.type("wait $server; echo status $?")
