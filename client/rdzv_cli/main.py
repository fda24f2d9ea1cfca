"""The `rdzv` command."""

import click


@click.group()
def main() -> None:
    """Look at and manage the jobs on an rdzv server."""
