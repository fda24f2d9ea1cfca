"""Words that the server and its clients spell alike: ranks, durations, sizes and users' text."""

import math
import re
import shlex
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")

BOM = "\ufeff"
# Editors and pasting leave the invisible ones.
_PADDING = re.compile(r"\A[\s\ufeff\u200b]+|[\s\ufeff\u200b]+\Z")
_QUOTES = ('""', "''", "\u201c\u201d", "\u2018\u2019")
_UNITS = {
    **dict.fromkeys(("ms", "msec", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("", "s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}
_OFF = ("off", "none", "never", "no", "false", "disabled")
# Python does not call these printable: wide spaces, and joiners in a script that needs them.
_SPACES = r"\xa0\u1680\u2000-\u200a\u202f\u205f\u3000"
_JOINER = r"(?<=[^\0-\u05ff\u200b-\u200f])[\u200c\u200d]"
_SHOWN_OR_ONE = re.compile(f"([ -~{_SPACES}]+|{_JOINER})|.", re.DOTALL)
_DURATION = re.compile(r"(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*")


def unwrapped(text: str) -> str:
    """A setting without the quotes that an env file or a manifest passes on, or any padding."""
    text = _PADDING.sub("", text)
    while len(text) > 1 and text[0] + text[-1] in _QUOTES:
        text = _PADDING.sub("", text[1:-1])
    return text


def printable(text: str | bytes, limit: int | None = None) -> str:
    """Shows control characters and broken UTF-8 as escapes, so that no terminal obeys them."""
    cut = limit is not None and len(text) > limit
    text = text[:limit]
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if not text.isprintable():
        text = _SHOWN_OR_ONE.sub(lambda found: found[1] or _escaped(found[0]), text)
    return text + "..." if cut else text


def _escaped(character: str) -> str:
    return character if character.isprintable() else ascii(character)[1:-1]


def printable_lines(text: str) -> str:
    """Like `printable`, but keeps line breaks: for tracebacks."""
    return "\n".join(printable(line) for line in text.rstrip("\n").split("\n"))


def quoted(key: str | bytes) -> str:
    return f"'{printable(key, 120)}'"


def command(verb: str, job: str) -> str:
    """Ready to paste into a shell."""
    return f"rdzv {verb} {shlex.quote(printable(job))}"


def see_why(job: str) -> str:
    return f"See `{command('why', job)}`."


def listed(items: list[str], last: str = "and") -> str:
    """'a', 'a and b', 'a, b and c'."""
    return f" {last} ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def ends(groups: Sequence[T], most: int) -> Sequence[T]:
    """Of groups in order of rarity: the rarest, and the commonest to compare them with."""
    return groups if len(groups) <= most else [*groups[: most - 1], groups[-1]]


def runs_of(ranks: Iterable[int]) -> list[list[int]]:
    """The first and the last of each run of consecutive ranks."""
    runs: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if runs and runs[-1][1] == rank - 1:
            runs[-1][1] = rank
        else:
            runs.append([rank, rank])
    return runs


def rank_ranges(ranks: Iterable[int], most: int = 8) -> str:
    """'rank 2', or 'ranks 0-1 and 3-7', with at most `most` ranges spelled out."""
    return runs_text(runs_of(ranks), most)


def runs_text(runs: list[list[int]], most: int = 8) -> str:
    if not runs:
        return "no rank"
    if len(runs) == 1 and runs[0][0] == runs[0][1]:
        return f"rank {runs[0][0]}"
    parts = [str(a) if a == b else f"{a}-{b}" for a, b in runs[:most]]
    if rest := sum(b - a + 1 for a, b in runs[most:]):
        parts.append(f"{rest} more")
    return f"ranks {listed(parts)}"


def duration(seconds: float) -> str:
    """'10 ms', '3.0 s', '41 s', '12 min', '3.5 h', '7 days'."""
    if 0 < seconds < 0.9995:
        return f"{max(seconds * 1000, 1):.0f} ms"
    if seconds <= 0:
        return "0 s"
    if seconds < 10:
        return f"{seconds:.1f} s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    if seconds < 7200:
        return f"{seconds / 60:.0f} min"
    if seconds < 4 * 86400:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds / 86400:.0f} days"


def size(count: int) -> str:
    """'512 bytes', '8 MiB'."""
    for unit, scale in (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10)):
        if count >= scale:
            return f"{count / scale:.4g} {unit}"
    return f"{count} bytes"


def is_off(text: str) -> bool:
    return unwrapped(text).lower() in _OFF


def parse_limit(text: str) -> float:
    """A duration, or 0 for 'off'."""
    try:
        return 0.0 if is_off(text) else parse_duration(text)
    except ValueError as error:
        raise ValueError(f"{error} For no limit, give 'off'.") from None


def parse_duration(text: str) -> float:
    """Seconds from '15', '500ms', '2m' or '1h30m'. Raises ValueError for anything else."""
    cleaned = unwrapped(text).lower()
    parts = _DURATION.findall(cleaned)
    units = [unit for _, unit in parts]
    well_formed = parts and not _DURATION.sub("", cleaned) and (len(parts) == 1 or all(units))
    if well_formed and all(unit in _UNITS for unit in units):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in parts)
        if math.isfinite(seconds):
            return seconds
    raise ValueError(f"{quoted(text)} is not a duration. Give seconds, or a unit: 500ms, 2m, 24h.")
