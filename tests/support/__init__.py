"""Real servers, real processes, and waiting on conditions."""

from tests.support.processes import Child, Processes, free_port, program, until
from tests.support.server import Server

__all__ = ["Child", "Processes", "Server", "free_port", "program", "until"]
