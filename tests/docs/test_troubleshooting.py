"""People search docs/troubleshooting.md for the words of a message, so those must be the code's."""

import ast
import re

from tests.support.processes import ROOT

SOURCE = ("proto", "server", "client", "torch_backend")


def texts_of_the_source():
    for file in (file for folder in SOURCE for file in (ROOT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value


def test_the_quoted_messages_are_in_the_source():
    page = (ROOT / "docs/troubleshooting.md").read_text()
    first_cells = "".join(re.findall(r"^\| (`(?!rdzv why).*?) \|", page, re.MULTILINE))
    quoted, source = re.findall(r"`(.+?)`", first_cells), "\n".join(texts_of_the_source())
    assert len(quoted) > 30
    assert [words for words in quoted if words not in source] == []
