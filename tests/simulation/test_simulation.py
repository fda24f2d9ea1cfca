"""The promises hold on many schedules, and the checks notice when a rule is taken away."""

from types import SimpleNamespace

import pytest

from rdzv._protocol import uplink
from rdzv._protocol.reconnect import Answer, Reconnect
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_server.core.membership import absences, admission, endings, launches, placement, sealing
from rdzv_server.core.state import evidence, leases, ledger, outbox, rounds, snapshot, wire
from rdzv_server.core.store import read_leases, requests, waits
from tests.simulation.linearizability import Operation, linearizable
from tests.simulation.world import World


@pytest.mark.parametrize(
    "first", [0, *(pytest.param(first, marks=pytest.mark.slow) for first in (150, 300, 450))]
)
def test_the_promises_hold(first):
    for seed in range(first, first + 150):
        try:
            World(seed).run()
        except Exception as error:
            raise AssertionError(f"replay: python -m tests.simulation --seed {seed}") from error


@pytest.mark.parametrize("seed", [1054, 1315])
def test_a_member_that_loses_its_relay_does_not_wait_for_a_slow_name_server(seed):
    World(seed).run()


def test_a_seed_replays_exactly(capsys):
    def transcripts():
        for seed in range(10):
            World(seed, verbose=True).run()
        return capsys.readouterr().out

    first = transcripts()
    assert "sealed" in first and "FAULT" in first
    assert transcripts() == first


def no_roll_call(patch):
    call_roll = sealing._call_roll

    def answer_for_all(ctx, gathering, probed_at=None):
        call_roll(ctx, gathering, probed_at)
        roll = gathering.roll
        for joiner in roll.called:
            sealing.answered(ctx, joiner, roll.serial)

    patch(sealing, "_call_roll", answer_for_all)


def no_deduplication(patch):
    patch(requests, "keep_only", lambda ctx, member, *_: member.replies.clear())


def reply_before_commit(patch):
    send = outbox.Outbox.send

    def eager(self, link, parts, last=False):
        durable, self.durable = self.durable, 2**63
        send(self, link, parts, last)
        self.durable = durable

    patch(outbox.Outbox, "send", eager)


def no_recall(patch):
    patch(read_leases, "recall", lambda ctx, job: None)


def graces_on_the_plain_clock(patch):
    patch(leases.Leases, "_step", lambda self, time: time.now - self.last_contact)
    patch(leases.Leases, "_extend", lambda self, seconds, time: None)


def no_probe_of_the_earlier_run(patch):
    patch(admission, "decide", lambda *_: None)


def newcomers_do_not_wait(patch):
    patch(placement, "_survivors_due", lambda ctx, earlier: "")


def waits_outlive_the_failure(patch):
    patch(waits, "refuse_all", lambda ctx, generation: None)


def numbers_start_over(patch):
    patch(
        ledger.Ledger, "high_water", property(lambda self: 0, lambda self, _: None), raising=False
    )


def snapshots_forget_replies(patch):
    patch(snapshot, "_kept_replies", lambda generation: {})


def statuses_merge(patch):
    patch(wire, "status", lambda name, value: wire.message(**{name: value}))


def broadcasts_wait_for_leavers(patch):
    patch(rounds.Rounds, "leave", lambda self, rank: None)


def nobody_vouches(patch):
    patch(absences, "vouched", lambda ctx, voucher, answer: None)


def any_collective_vouches(patch):
    ask = pb.Vouch
    patch(absences, "pb", SimpleNamespace(Vouch=lambda **fields: ask(**fields | {"within": 1e6})))


def nothing_is_withdrawn(patch):
    patch(absences, "withdraw", lambda *_: None)


def presumed_deaths_are_final(patch):
    patch(absences, "end_waits", lambda ctx, generation, *_: endings.confirm(ctx, generation) or 1)


def waits_outlive_a_presumed_death(patch):
    patch(absences, "end_waits", lambda *_: False)


def evidence_is_ignored(patch):
    patch(launches, "agree", lambda ours, theirs: True)


def the_last_resort_comes_first(patch):
    due = launches.merge_due
    patch(launches, "merge_due", lambda ctx, gathering: due(ctx, gathering) and ctx.now)


def addresses_are_spellings(patch):
    patch(evidence.Evidence, "same_master", lambda self, other: self.master == other.master)
    patch(launches, "merge_due", lambda ctx, gathering: None)


def relays_hold_no_presence(patch):
    patch(uplink.presence, "service_name", lambda job, _: f"rdzv.presence/{bytes(16).hex()}/{job}")


def relays_keep_the_gone(patch):
    patch(uplink.Uplink, "remove", lambda self, channel: None)
    patch(uplink.Uplink, "report_exit", lambda self, greeting, status: None)


def members_keep_a_failed_relay(patch):
    patch(Reconnect, "relay_failed", lambda self, now: self.closed(Answer(), now))


BUGS = {
    relays_hold_no_presence: "healthy job failed",
    relays_keep_the_gone: "never told of a death|blocked for ever|left waiting|nodes are in",
    members_keep_a_failed_relay: "healthy job failed|blocked for ever|left waiting|nodes are in",
    nobody_vouches: "healthy job failed|lived, and trained",
    any_collective_vouches: "never told of a death|blocked for ever|left waiting|nodes are in",
    nothing_is_withdrawn: "still presumed dead|healthy job failed|declared dead while connected",
    presumed_deaths_are_final: "healthy job failed",
    waits_outlive_a_presumed_death: "blocked for ever",
    evidence_is_ignored: "two launches were mixed",
    the_last_resort_comes_first: "two launches were mixed",
    addresses_are_spellings: "left waiting",
    statuses_merge: "another status",
    broadcasts_wait_for_leavers: "open for ever",
    no_roll_call: "sealed in",
    no_deduplication: "Operation|blocked for ever|values",
    reply_before_commit: "not on the disk|Operation|lost state",
    no_recall: "Operation",
    graces_on_the_plain_clock: "healthy job failed|no grace",
    no_probe_of_the_earlier_run: "fenced while it lived",
    newcomers_do_not_wait: "fenced while it lived",
    waits_outlive_the_failure: "waits for the dead",
    numbers_start_over: "used twice",
    snapshots_forget_replies: "Operation|blocked for ever|values",
}
# Where the search starts for a bug that few schedules show. It goes on through all the others.
FIRST_SEED = {
    snapshots_forget_replies: 1673,
    relays_hold_no_presence: 855,
    waits_outlive_a_presumed_death: 583,
    statuses_merge: 222,
    the_last_resort_comes_first: 125,
}


@pytest.mark.slow
@pytest.mark.parametrize("bug", BUGS, ids=lambda bug: bug.__name__)
def test_a_deliberate_bug_is_caught(bug, monkeypatch):
    bug(monkeypatch.setattr)
    with pytest.raises(AssertionError, match=BUGS[bug]):
        for offset in range(3000):
            World((FIRST_SEED.get(bug, 0) + offset) % 3000).run()


def test_the_checker_tells_a_stale_read_from_a_concurrent_one():
    def history(read_starts):
        return [
            Operation("set", b"old", 0, 1),
            Operation("set", b"new", 2, 4),
            Operation("get", None, read_starts, 6, b"old"),
        ]

    assert linearizable(history(read_starts=3))
    assert not linearizable(history(read_starts=5))
