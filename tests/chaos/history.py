"""What the clients did: a line of JSON an event, in a file for each process.

All hosts are namespaces of one machine, so they share its monotonic clock.
"""

import itertools
import json
import os
import time


class Recorder:
    def __init__(self, folder, name):
        self._name, self._numbers = name, itertools.count()
        self._file = os.open(folder / f"{name}.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)

    def note(self, event, **fields):
        fields = {"event": event, "by": self._name, "at": time.monotonic(), **fields}
        os.write(self._file, json.dumps(fields).encode() + b"\n")

    def token(self):
        """A value that nobody else writes."""
        return f"{self._name}.{next(self._numbers)};"

    def begin(self, kind, key, argument=None):
        """Before the call is made, so that one which never returns is known too."""
        number = self.token()
        self.note("call", id=number, kind=kind, key=key, argument=argument)
        return lambda result, **more: self.note("return", id=number, result=result, **more)


class History:
    """Reads the files as they grow."""

    def __init__(self, folder):
        self._folder, self._read = folder, {}
        self.events = []

    def refresh(self):
        for path in self._folder.glob("*.jsonl"):
            with path.open("rb") as file:
                file.seek(self._read.get(path, 0))
                whole = file.read().rpartition(b"\n")
            self._read[path] = self._read.get(path, 0) + len(whole[0] + whole[1])
            self.events += map(json.loads, whole[0].splitlines())
        return self.events
