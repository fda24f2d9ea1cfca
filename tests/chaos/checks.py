"""The promises, checked against a history. Each check yields what it finds wrong."""

import itertools
import math
from collections import Counter, defaultdict

from tests.simulation.linearizability import Operation, linearizable


def _of(events, kind):
    return [event for event in events if event["event"] == kind]


def _by_key(events):
    returns = {event["id"]: event for event in _of(events, "return")}
    keys = defaultdict(list)
    for call in _of(events, "call"):
        # A return can rename its call: a `get` that timed out has seen that the key is missing.
        end = returns.get(call["id"], {"at": math.inf, "result": None})
        kind = end.get("kind", call["kind"])
        if kind is not None and (kind not in ("get", "wait") or call["id"] in returns):
            operation = Operation(kind, call["argument"], call["at"], end["at"], end["result"])
            keys[call["key"]].append(operation)
    return keys


def _for_the_model(operation):
    if operation.kind == "get" and isinstance(operation.result, int):  # Of a counter.
        return Operation("add", 0, operation.start, operation.end, operation.result)
    argument, result = (
        x.encode() if isinstance(x, str) else x for x in (operation.argument, operation.result)
    )
    return Operation(operation.kind, argument, operation.start, operation.end, result)


def is_linearizable(events):
    for key, operations in _by_key(events).items():
        if not linearizable(map(_for_the_model, operations)):
            yield f"no order fits the {len(operations)} calls on {key}"


def _accounts(events):
    """For counters, logs and queues: the acknowledged, the attempted and what was found."""
    keys = _by_key(events)
    for final in _of(events, "final"):
        key, value = final["key"], final["value"]
        operations = keys[key]
        writes = [each for each in operations if each.kind in ("add", "append", "push")]
        if key.startswith("counter"):
            writes = [Operation("add", "+1", w.start, w.end) for w in writes]
            found = ["+1"] * (value or 0)
        elif key.startswith("log"):
            found = [token + ";" for token in (value or "").split(";")[:-1]]
        elif key.startswith("queue"):
            found = [each.result for each in operations if each.kind == "pop" and each.result]
        else:
            continue
        acknowledged = Counter(write.argument for write in writes if write.end < math.inf)
        yield key, acknowledged, Counter(write.argument for write in writes), Counter(found)


def each_write_once(events):
    for key, _, attempted, found in _accounts(events):
        if surplus := found - attempted:
            yield f"{key} holds {dict(surplus)} too many"


def nothing_lost(events):
    for key, acknowledged, _, found in _accounts(events):
        if lost := acknowledged - found:
            yield f"{key} lacks {dict(lost)}"


def one_holder(events):
    holds = sorted(_of(events, "held"), key=lambda hold: hold["since"])
    for first, second in itertools.pairwise(holds):
        if second["since"] < first["at"]:
            yield f"{first['by']} and {second['by']} held the lock together"


def meetings_agree(events):
    rounds = defaultdict(list)
    for event in _of(events, "met"):
        rounds[event["round"]].append(event)
    for number, meeting in rounds.items():
        for giver, taker in itertools.product(meeting, meeting):
            if taker["got"][giver["rank"]] != giver["gave"]:
                yield f"in round {number} {taker['by']} did not get what {giver['by']} gave"


def generations_go_up(events):
    latest = {}
    for sealed in _of(events, "sealed"):  # One process makes them all, so they are in order.
        rank, number = sealed["rank"], sealed["generation"]
        if number <= latest.get(rank, 0):
            yield f"rank {rank} was sealed into generation {number} after {latest[rank]}"
        if sealed["arrivals"] > 2:
            yield f"generation {number} did not start empty"
        latest[rank] = number


def nobody_dead_sealed_in(events):
    numbers = defaultdict(dict)
    for sealed in _of(events, "sealed"):
        numbers[sealed["round"]][sealed["rank"]] = sealed["generation"]
    for ended in _of(events, "rerun"):
        ranks = numbers[ended["round"]]
        if ranks.get(0) != ranks[1]:
            yield f"generation {ranks[1]} was sealed with a rank 0 that was {ended['ghost']}"


def no_healthy_job_failed(events):
    for error in _of(events, "error"):
        yield f"{error['by']}: {error['text']}"


CHECKS = {
    "linearizable": is_linearizable,
    "each write once": each_write_once,
    "nothing acknowledged lost": nothing_lost,
    "a lock has one holder": one_holder,
    "meetings agree": meetings_agree,
    "no generation number twice": generations_go_up,
    "nobody dead sealed in": nobody_dead_sealed_in,
    "no healthy job failed": no_healthy_job_failed,
}


def violations(events):
    """By the name of the check, for those that fail."""
    found = {name: list(check(events)) for name, check in CHECKS.items()}
    return {name: texts for name, texts in found.items() if texts}


def coverage(events):
    """How much the checks had to go on."""
    kinds = Counter(event["event"] for event in events)
    return {
        "calls": kinds["call"],
        "reads from a loan": sum(bool(event.get("lent")) for event in events),
        "lock holds": kinds["held"],
        "all-gathers": kinds["met"],
        "of those, through a relay": sum(bool(event.get("relayed")) for event in events),
        "reruns": kinds["rerun"],
        "gloo steps": kinds["step"],
    }
