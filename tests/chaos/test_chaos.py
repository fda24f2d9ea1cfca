"""A short seeded run, and the checks on histories that are known to be bad."""

import random

import pytest

from tests.chaos import checks
from tests.chaos.bugs import BUGS
from tests.chaos.faults import FAULTS, episodes
from tests.chaos.run import run


@pytest.mark.slow
@pytest.mark.parametrize(("journal", "seed"), [("etcd", 56), ("sqlite", 1107)])
@pytest.mark.long
def test_a_short_run_keeps_every_promise(tmp_path, journal, seed):
    result = run(tmp_path, journal, seed, faults=4, gloo=journal == "etcd", say=print)
    assert result.violations == {}
    assert result.faults.total() == 4
    idle = {name for name, count in result.coverage.items() if not count}
    assert idle == (set() if journal == "etcd" else {"gloo steps"})


@pytest.mark.slow
@pytest.mark.long
def test_a_deliberate_bug_is_caught(tmp_path):
    bug = BUGS["no-roll-call"]
    result = run(tmp_path, "sqlite", 1, 8, names=bug.faults, bug="no-roll-call", gloo=False)
    assert "nobody dead sealed in" in result.violations


def test_a_seed_fixes_the_schedule_and_every_fault_comes_up():
    seen = set()
    for journal in ("etcd", "sqlite"):
        first, again = (list(episodes(random.Random(7), journal, 1000)) for _ in range(2))
        assert first == again
        names = [name for episode in first for name, _, _ in episode]
        assert len(names) == 1000
        seen.update(names)
    assert seen == set(FAULTS)


def calls(key, *steps):
    """One after the other, each (kind, argument, result)."""
    for number, (kind, argument, result) in enumerate(steps):
        call = {"kind": kind, "key": key, "argument": argument}
        yield {"event": "call", "id": number, "at": 2 * number, **call}
        yield {"event": "return", "id": number, "at": 2 * number + 1, "result": result}


def final(key, value):
    return {"event": "final", "key": key, "value": value}


def held(by, since, at):
    return {"event": "held", "by": by, "since": since, "at": at}


def met(rank, gave, got):
    return {"event": "met", "by": rank, "round": 0, "rank": rank, "gave": gave, "got": got}


def sealed(round, rank, generation, arrivals=1):
    fields = {"round": round, "rank": rank, "generation": generation, "arrivals": arrivals}
    return {"event": "sealed", **fields}


BAD = [
    ("linearizable", calls("k", ("set", "a", None), ("set", "b", None), ("get", None, "a"))),
    ("linearizable", calls("k", ("set", "a", None), ("delete", None, True), ("wait", None, None))),
    ("linearizable", calls("k", ("set", "a", None), ("check", None, False))),
    ("each write once", [*calls("log", ("append", "a;", None)), final("log", "a;a;")]),
    ("each write once", [*calls("counter", ("add", 1, 1)), final("counter", 2)]),
    ("nothing acknowledged lost", [*calls("queue", ("push", "a", None)), final("queue", None)]),
    ("nothing acknowledged lost", [*calls("counter", ("add", 1, 1)), final("counter", None)]),
    ("a lock has one holder", [held("a", 0, 2), held("b", 1, 3)]),
    ("meetings agree", [met(0, "a", ["a", "b"]), met(1, "c", ["a", "c"])]),
    ("no generation number twice", [sealed(0, 1, 5), sealed(1, 1, 5)]),
    ("no generation number twice", [sealed(0, 1, 5, arrivals=3)]),
    ("nobody dead sealed in", [sealed(0, 1, 5), {"event": "rerun", "round": 0, "ghost": "killed"}]),
    ("no healthy job failed", [{"event": "error", "by": "a", "text": "PeerFailedError"}]),
]


@pytest.mark.parametrize(("check", "events"), [(check, list(events)) for check, events in BAD])
def test_each_check_finds_its_own_kind_of_fault(check, events):
    assert list(checks.violations(events)) == [check]
