"""Deliberate bugs, to show that the checks can fail.

`python -m tests.chaos.bugs NAME FLAGS...` is rdzv-server with one of them patched in.
"""

import sys
from collections.abc import Callable
from typing import NamedTuple


def no_epoch_check():
    """A server that has been active once never asks again whether it still is."""
    from rdzv_server.journal.etcd import client, election, journal

    def write(self, operations, head=None, follows=None):
        heads = [client.put(self._head_key, head.encode())] if head else []
        self._client.transact([], operations + heads)
        self._head = head or self._head
        return True

    journal.EtcdJournal._write = write
    election.Election.sure = election.Election.holds = lambda self: True


def no_deduplication():
    """A request that comes again is run again."""
    from rdzv_server.core.store import requests

    handle = requests.handle

    def forgetful(ctx, link, member, request):
        if request.WhichOneof("call") not in ("meet", "lock"):  # Those would only hang.
            member.replies.pop(request.id, None)
        handle(ctx, link, member, request)

    requests.handle = forgetful


def no_roll_call():
    """Whoever has a stream counts as having answered."""
    from rdzv_server.core.membership import sealing

    call_roll = sealing._call_roll

    def trusting(ctx, gathering, *more):
        call_roll(ctx, gathering, *more)
        roll = gathering.roll
        for joiner in roll.called:
            sealing.answered(ctx, joiner, roll.serial)

    sealing._call_roll = trusting


def reply_before_commit():
    """Replies do not wait for the journal."""
    from rdzv_server.core.state.context import Context

    record = Context.record

    def hasty(self, job, **kind):
        record(self, job, **kind)
        job.commit = 0

    Context.record = hasty


def no_recall():
    """A value that was read ahead is changed, and its readers are not told."""
    from rdzv_server.core.store import read_leases

    read_leases.recall = lambda ctx, job: None


def forgets_numbers():
    """A server that takes over numbers a job's generations from 1 again."""
    from rdzv_server.core import Core

    promote = Core.promote

    def forgetful(self, *arguments):
        for job in self._ctx.ledger.jobs.values():
            if job.generation is not None and not job.generation.running:
                job.generation.summary.number = 0
        promote(self, *arguments)

    Core.promote = forgetful


def no_vouching():
    """A peer's word for a rank that is cut off renews no lease, and makes its death final."""
    from rdzv_server.core.membership import absences, endings

    absences.vouched = lambda ctx, voucher, answer: endings.confirm(ctx, voucher.generation)


def no_withdrawal():
    """A presumed death is final at once."""
    from rdzv_server.core.membership import absences, endings

    absences.end_waits = lambda ctx, generation, *_: endings.confirm(ctx, generation) or True


def no_watching():
    """The server does not look at what has become of its files."""
    from rdzv_server.journal.folder import Folder

    Folder.check = Folder.before_write = Folder.after_write = lambda *_, **__: None


def no_last_commit():
    """Whatever the database holds at the start is taken for the state."""
    from rdzv_server.journal.folder import Folder

    Folder.require = lambda self, stored: None


class Bug(NamedTuple):
    patch: Callable[[], None]
    caught_by: tuple[str, ...]  # One of these checks must fail.
    faults: tuple[str, ...]  # Those that bring it out soonest.
    journal: str = "sqlite"


BUGS = {
    "no-epoch-check": Bug(
        no_epoch_check,
        ("linearizable", "nothing acknowledged lost", "no healthy job failed"),
        ("freeze the active server", "reset requests"),
        "etcd",
    ),
    "no-deduplication": Bug(no_deduplication, ("each write once",), ("reset replies",)),
    "no-roll-call": Bug(no_roll_call, ("nobody dead sealed in",), ("reset requests",)),
    "reply-before-commit": Bug(
        reply_before_commit,
        ("linearizable", "nothing acknowledged lost"),
        ("cut the server from etcd",),
        "etcd",
    ),
    "no-recall": Bug(no_recall, ("linearizable",), ("freeze a node",)),
    "no-vouching": Bug(
        no_vouching, ("no healthy job failed",), ("cut a node off for over a lease",)
    ),
    "no-withdrawal": Bug(
        no_withdrawal, ("no healthy job failed",), ("freeze a node for over a lease",)
    ),
    "no-watching": Bug(
        no_watching,
        ("no healthy job failed",),
        ("cut a state file short", "kill the active server"),
    ),
    "no-last-commit": Bug(
        no_last_commit,
        ("no healthy job failed",),
        ("kill the server and lose its write-ahead log",),
    ),
    "forgets-numbers": Bug(
        forgets_numbers, ("no generation number twice",), ("kill the active server",)
    ),
}

if __name__ == "__main__":
    from rdzv_server.main import main

    BUGS[sys.argv.pop(1)].patch()
    main()
