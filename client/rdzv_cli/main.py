"""The `rdzv` command."""

import importlib

import click

from rdzv_proto import variables

# Each is imported when it is run, so that no command pays for another's imports.
# `rdzv_cli.NAME.NAME` is the command.
_COMMANDS = {
    "why": "Say why a job hangs or has failed.",
    "jobs": "List the server's jobs.",
    "status": "Show a job's ranks, its timeline and its lost time.",
    "hosts": "List the hosts that have failed or slowed jobs.",
    "keys": "List a job's keys.",
    "stop": "Have a job's ranks save and stop at one step.",
    "drain": "Stop the jobs on a host, and keep it out of elastic ones.",
    "resume": "Let a drained host in again.",
    "abort": "Fail a job's running generation.",
    "agent": "Serve a node's stock torch processes as a sidecar.",
    "relay": "Run a command whose ranks share one connection a node.",
    "demo": "Kill a rank, read the error, run again.",
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in ("server", "serve") and not ctx.resilient_parsing:
            ctx.fail("The server is a command of its own: run `rdzv-server`.")
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"rdzv_cli.{cmd_name}"), cmd_name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="rdzv-store", message="rdzv %(version)s")
def main() -> None:
    """Look at and manage the jobs on an rdzv server."""
    variables.clean_environment()
