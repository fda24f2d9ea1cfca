"""A rank in a process of its own, without torch, that runs the lines that a test sends it."""

import ast

_SOURCE = """
    import ctypes, os, sys, time
    import rdzv

    def hold_gil(seconds):
        print("holding the GIL")
        ctypes.PyDLL(None).sleep(round(seconds))

    for number, line in enumerate(iter(sys.stdin.readline, "")):
        try:
            outcome = eval(line)
        except (rdzv.RendezvousError, KeyboardInterrupt) as error:
            outcome = f"{type(error).__name__}: {error}"
        print(f"#{number} {outcome!r}")
"""


class Puppet:
    """An rdzv error comes back as the text 'FencedError: ...'. Any other ends the process."""

    def __init__(self, processes, **env):
        self.child = processes.python(_SOURCE, **env)
        self.pid = self.child.pid
        self._sent = -1

    def send(self, expression):
        self._sent += 1
        self.child.tell(expression)
        return self

    def result(self):
        """Of the last line that was sent."""
        return ast.literal_eval(self.child.expect(rf"^#{self._sent} (.*)\n")[1])

    def ask(self, expression):
        return self.send(expression).result()

    def join(self, endpoint, rank, world_size, **options):
        """Does not wait. The result is the generation, and the Group is `group`."""
        arguments = f"{endpoint!r}, 'job', {rank}, {world_size}, **{options}"
        return self.send(f"(group := rdzv.join({arguments})).generation")
