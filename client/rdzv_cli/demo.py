"""`rdzv demo`: shows what `demo_stage` does, and cleans up after it."""

import contextlib
import importlib.util
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

_WIDEST = 120
_SIDES = {"rdzv": "rdzv", "tcp": "A long-lived TCPStore"}
_STYLES = {"good": "green", "bad": "red", "kill": "bold yellow", "note": "dim"}
_BARS = "▁▂▃▄▅▆▇█"
_Event = dict[str, Any]


class _Act:
    """One step of the story, with what each store's ranks say side by side."""

    def __init__(self, title: str) -> None:
        self.title = title
        self.lines: dict[str, dict[object, Text]] = {side: {} for side in _SIDES}
        self.spinner: Spinner | None = Spinner("dots", style="cyan")

    def add(self, event: _Event) -> None:
        lines = self.lines[event["side"]]
        words = Text(event["text"], _STYLES.get(event.get("tone", ""), ""))
        if losses := event.get("losses"):
            lines.setdefault(("loss", 0), Text())  # Rank 0 goes on top, whichever is first.
            bars = (_BARS[min(int(loss / losses[0] * 8), 7)] for loss in losses)
            words = Text.assemble(("".join(bars), "cyan"), " ", words)
        if "rank" in event:
            words = Text.assemble((f"rank {event['rank']} ", "bold"), words)
        lines[("loss", event["rank"]) if losses else len(lines)] = words

    def __rich__(self) -> RenderableType:
        table = Table(box=box.ROUNDED, expand=True, border_style="dim")
        for heading in _SIDES.values():
            table.add_column(heading, ratio=1, overflow="fold")
        table.add_row(*(Group(*list(lines.values())) for lines in self.lines.values()))
        return Group("", Text(self.title, "bold cyan"), table, *filter(None, [self.spinner]))


def _show(console: Console, events: Iterable[_Event]) -> bool:
    """Returns whether the story came to its end."""
    with contextlib.ExitStack() as showing:
        if console.is_terminal:
            showing.enter_context(console.status("Starting both stores and importing torch"))
        for event in events:
            if "side" not in event:
                showing.close()
            if "act" in event:
                act = _Act(event["act"])
                showing.enter_context(Live(act, console=console, refresh_per_second=12))
                showing.callback(setattr, act, "spinner", None)
            elif "end" in event:
                console.print(Text(f"\n{event['end']}", "bold"))
                return True
            else:
                act.add(event)
    return False


@contextlib.contextmanager
def _stage(folder: Path) -> Iterator[Iterator[_Event]]:
    # The user's own job, server and launcher have no part in this.
    env = {name: value for name, value in os.environ.items() if not name.startswith("RDZV_")}
    env |= {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    env |= {"OMP_NUM_THREADS": "1", "CUDA_VISIBLE_DEVICES": "", "TMPDIR": str(folder)}
    with (
        (folder / "log").open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-m", "rdzv_cli.demo_stage"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=env,
            cwd=folder,
            start_new_session=True,
        ) as stage,
    ):
        try:
            yield map(json.loads, stage.stdout or ())
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(stage.pid, signal.SIGKILL)


@click.command()
def demo() -> None:
    """Kill a rank, read the error, run again: on rdzv, and on a TCPStore beside it.

    It starts a server of its own on loopback, and leaves nothing behind.
    """
    if importlib.util.find_spec("torch") is None:
        raise click.ClickException(
            "The demo trains a small model with torch, which is not installed. "
            "Run `pip install torch`; a CPU build is enough."
        )
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    console = Console(highlight=False, markup=False)
    console.width = min(console.width, _WIDEST)
    if not console.encoding.startswith("utf"):
        sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    console.print("The same two-rank job, on two stores that outlive it.", style="bold")
    with tempfile.TemporaryDirectory(prefix="rdzv-demo-", ignore_cleanup_errors=True) as name:
        with _stage(Path(name)) as events:
            finished = _show(console, events)
        if not finished:
            last = (Path(name) / "log").read_text(errors="replace").strip().rpartition("\n")[2]
            raise click.ClickException(f"The demo could not go on: {last or 'it was killed.'}")
    console.print(
        '\n  rdzv-server &\n  store = RobustStore("127.0.0.1:29600", "resnet", rank, world_size)'
        '\n  dist.init_process_group("gloo", store=store, rank=rank, world_size=world_size)\n',
        style="cyan",
    )
