"""One member's stream: numbering and resending calls, flow control, heartbeats and the status.

Call `opened` for each new stream. Send whatever `outgoing` returns, asking again after every other
call and at `heartbeat_due`, and pass what arrives to `receive`. Call `closed` when the stream ends.
"""

import itertools
import math
import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from rdzv._protocol.read_cache import ReadCache
from rdzv._protocol.status import Status
from rdzv._protocol.stop_poll import StopPoll
from rdzv_proto import encoding, limits
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error, Inspection, Progress

_BATCH_BYTES = limits.MESSAGE_BYTES - 2**19  # The rest is for the message's other fields.
_REQUESTS = pb.ClientMessage.REQUESTS_FIELD_NUMBER
_COMMIT, _REPLIES = (pb.ServerMessage.DESCRIPTOR.fields_by_name[n] for n in ("commit", "replies"))
_READS = ("get", "wait", "check")  # The server keeps no reply to these, so they need no ack.
# The server refuses a member that has too many calls pending, so only a window of these is sent.
# Calls that can block are not counted, or they could hold back the write that ends them.
_WRITES = ("set", "add", "append", "compare_set", "delete", "queue_push")
_TOGETHER = ("meet", "done")  # All ranks make these at about the same time.
_WINDOW, _WINDOW_BYTES = 256, 4 * 2**20
LEFT = Error(
    code=Error.FENCED,
    message="This process has left the job, and its store is closed. Join again for a new one.",
)


@dataclass(eq=False, slots=True)
class Call:
    request: pb.Request  # That of the join is empty, with the id 0.
    done: Callable[[], None]
    since: float = 0.0
    timeout: float = math.inf
    kind: str | None = None
    encoded: bytes = b""  # As a field of ClientMessage. Such pieces merge when concatenated.
    reply: pb.Reply | None = None
    sent: float = 0.0
    cancelled: bool = False
    warned_at: float = -math.inf
    timed_out_at: float = math.inf


def ignore() -> None:
    """The `done` of a call that nobody waits for."""


def _take(numbers: list[int], most: int) -> list[int]:
    taken, numbers[:most] = numbers[:most], []
    return taken


class Session:
    def __init__(self, join: pb.Join, member_id: bytes | None = None) -> None:
        self.join = join
        join.withdraws = True
        self.member_id = member_id or secrets.token_bytes(16)
        self.status = Status(elastic=join.HasField("elastic"))
        self.cache, self.stop_poll = ReadCache(), StopPoll()
        self.joining = Call(pb.Request(), ignore)
        self.writes = 0  # The number of writes that have no reply yet.
        self.notices: list[str] = []  # To be logged and cleared.
        self.inspect = False  # The server wants `answer_inspection` called.
        self.vouch: tuple[pb.Vouch, float] | None = None  # A question, and when it arrived.
        self.refusal_hint = ""  # Added to the server's refusal of a token.
        # What heartbeats say.
        self.progress: Callable[[], Progress | None] = lambda: None
        self.moved_at = -math.inf  # No earlier than the latest change of the progress, if known.
        self.busy = False
        self.waiting: float | None = None
        self.heartbeat_due = math.inf
        self.prompted = False  # A relay calls `prompt` when a heartbeat is due.
        self.hurried = False  # Of the latest message: whether a reply need not wait for the peers.
        self._interval = self._progress_due = 0.0
        self._jitter = self.member_id[0] / 256  # Spreads a large job's heartbeats.
        self._told_progress: Progress | None = None
        self._told_busy = False
        self._seen_progress: Progress | None = None
        self._progress_since = 0.0
        self._exits: list[pb.WorkerExit] = []
        self._told_exits, self._told_waits = 0, True
        self._told_ballot: pb.Ballot | None = None
        self._position: pb.Position | None = None
        self._leave: pb.Leave | None = None
        self._unsent_leave: pb.Leave | None = None  # Until this stream has carried it.
        self._calls: dict[int, Call] = {}
        self._last_id = self._attempts = self._write_bytes = 0
        self._unsent: deque[Call] = deque()
        self._window = _WINDOW
        self._in_window: set[int] = set()
        self._cancels: list[int] = []
        self._acks: list[int] = []
        self._next: pb.ClientMessage | None = None
        self._attached = False  # The current stream speaks for a member, not for a joiner.

    @property
    def size(self) -> int:
        return max(self.join.world_size, self.join.elastic.max_size)

    @property
    def timeout(self) -> float:
        return self.joining.timeout

    @property
    def news(self) -> object:
        """With the status, this changes whenever the member has something new to act on."""
        return len(self.notices), self.inspect, self.vouch

    def update(self, **fields: Any) -> None:
        self.status = self.status._replace(**fields)

    def unanswered(self) -> list[Call]:
        """Oldest first."""
        return [self.joining] if self.joining.reply is None else list(self._calls.values())

    # Streams.

    def opened(self) -> None:
        self.closed()
        self._attempts += 1
        self._unsent, self._in_window, self._acks = deque(self._calls.values()), set(), []
        self._cancels = [number for number, call in self._calls.items() if call.cancelled]
        self._told_progress, self._told_busy, self._unsent_leave = None, False, self._leave
        self._progress_due, self._told_exits, self._told_waits = 0.0, 0, not self._calls
        self._told_ballot = None
        hello = pb.Hello(
            member_id=self.member_id,
            join=self.join,
            generation=self.status.sealed.generation if self.status.sealed else 0,
            position=self._position,
            unanswered=self._calls,
            last_request=self._last_id,
            attempt=self._attempts,
        )
        self._next = pb.ClientMessage(hello=hello)

    def closed(self) -> None:
        self._attached, self.heartbeat_due, self.vouch = False, math.inf, None
        if self.status.connected:
            self.update(connected=False, spare=False, stuck="")
        if not self.status.over:
            self.cache.clear()

    # What is sent.

    @property
    def has_more(self) -> bool:
        """Whether `outgoing` has something to send, heartbeats aside."""
        if self._next is not None or (self._unsent_leave is not None and not self._unsent):
            return True
        # Not before the server has answered on this stream: if we gave the stream up and its first
        # message arrived much later, a write in it could be applied a second time.
        return self._attached and (self._may_send() or self._may_cancel() or self._has_news())

    def _has_news(self) -> bool:
        unsent = self.stop_poll.ballot is not self._told_ballot or self._told_exits < len(
            self._exits
        )
        return unsent or self.busy != self._told_busy

    def _may_send(self) -> bool:
        unsent = self._unsent
        return bool(unsent) and (
            len(self._in_window) < self._window or unsent[0].kind not in _WRITES
        )

    def _may_cancel(self) -> bool:
        """A cancel must not overtake its request."""
        cancels, unsent = self._cancels, self._unsent
        return bool(cancels) and (not unsent or max(cancels) < unsent[0].request.id)

    def prompt(self) -> None:
        if self._attached:
            self.heartbeat_due = -math.inf

    def outgoing(self, now: float) -> bytes | None:
        if self._attached and self.heartbeat_due == math.inf:
            self.heartbeat_due = now + self._interval * (2 if self.prompted else self._jitter)
        due = now >= self.heartbeat_due
        if self.status.over or not (due or self.has_more):
            return None
        requests, rest = b"", self._next
        self.hurried = rest is not None and (rest.recalled > 0 or rest.HasField("hello"))
        if self._attached:
            requests = self._requests(now)
            if self._may_cancel():
                self._draft().cancel.extend(_take(self._cancels, limits.REQUESTS_PER_MESSAGE))
            if self._acks:
                self._draft().acked.extend(_take(self._acks, 16 * limits.REQUESTS_PER_MESSAGE))
            # Calls put heartbeats off, so they carry the progress too.
            if due or now >= self._progress_due or self._has_news():
                self._beat(self._draft().heartbeat, now)
            share = 2 if self.prompted else 0.8 + 0.2 * self._jitter
            self.heartbeat_due = now + self._interval * share
        if self._unsent_leave is not None and not self._unsent:
            self._draft().leave.CopyFrom(self._unsent_leave)
            self._unsent_leave = None
        rest, self._next = self._next, None
        return requests if rest is None else requests + rest.SerializeToString()

    def _requests(self, now: float) -> bytes:
        batch: list[bytes] = []
        room = _BATCH_BYTES
        while self._may_send() and len(batch) < limits.REQUESTS_PER_MESSAGE:
            room -= len(self._unsent[0].encoded)
            if room < 0 and batch:
                break
            call = self._unsent.popleft()
            # One that kept its place at a barrier or a lock may be answered before it is sent
            # again. Arriving after its own ack, it would count as a new call.
            if call.reply is None:
                call.sent = now
                batch.append(call.encoded)
                self.hurried |= call.kind not in _TOGETHER and not call.request.set.read_ahead
                if call.kind in _WRITES:
                    self._in_window.add(call.request.id)
        return b"".join(batch)

    def _beat(self, heartbeat: pb.Heartbeat, now: float) -> None:
        heartbeat.SetInParent()
        heartbeat.busy = self._told_busy = self.busy
        if (progress := self.progress()) != self._seen_progress:
            known = self.moved_at > self._progress_since
            self._seen_progress, self._progress_since = progress, self.moved_at if known else now
        if progress is not None and progress != self._told_progress:
            heartbeat.progress.CopyFrom(progress)
            heartbeat.unmoved_for = max(0.0, now - self._progress_since)
        if self.waiting is not None:
            heartbeat.waiting = self.waiting
        if not self._told_waits:  # To the server they are new, and their ages would start again.
            self._told_waits = True
            for number, call in itertools.islice(self._calls.items(), limits.WAIT_AGES):
                heartbeat.waited[number] = now - call.since
        if (ballot := self.stop_poll.ballot) is not None and ballot is not self._told_ballot:
            heartbeat.ballot.CopyFrom(ballot)
            heartbeat.ballot.SetInParent()
        self._told_ballot = ballot
        heartbeat.exits.extend(self._exits[self._told_exits :][: limits.WORKER_EXITS])
        self._told_exits += len(heartbeat.exits)
        self._told_progress, self._progress_due = progress, now + self._interval
        self.cache.drop_expired(now)

    def _draft(self) -> pb.ClientMessage:
        if self._next is None:
            self._next = pb.ClientMessage()
        return self._next

    # What arrives.

    def state_of(self, data: bytes) -> str:
        """Of the server that begins a stream with this."""
        return pb.ServerMessage.FromString(data).welcome.state_id

    def receive(self, data: bytes, now: float) -> None:
        message = pb.ServerMessage.FromString(data)
        for field, value in message.ListFields():
            if field is _REPLIES:
                for reply in value[:]:
                    self._on_reply(reply)
                if self.status.stuck:
                    self.update(stuck="")
            elif field is not _COMMIT:
                self._on_news(field.name, value, now)
        if self._attached and self._position is not None:
            self._position.commit = message.commit

    def _on_reply(self, reply: pb.Reply) -> None:
        self._in_window.discard(reply.id)
        call = self._calls.get(reply.id)
        if call is None or call.kind not in _READS:
            self._acks.append(reply.id)
        if call is not None:
            if reply.HasField("loan"):
                self.cache.accept(reply.loan, call.sent)
            self._finish(call, reply)

    def _on_news(self, name: str, value: Any, now: float) -> None:
        status = self.status
        match name:
            case "welcome":
                self._interval = value.heartbeat_interval
                self._window = min(_WINDOW, (value.max_pending + 1) // 2 or _WINDOW)
                self.update(welcome=value, connected=True)
            case "sealed":
                assert status.welcome is not None
                self._attached = True
                self._position = pb.Position(
                    state_id=status.welcome.state_id, epoch=status.welcome.epoch
                )
                returned_at = now if status.sealed else -math.inf
                self.update(sealed=value, returned_at=returned_at, absences=pb.Absences())
                self._finish(self.joining, pb.Reply())
            case "recall":
                self.cache.clear(value)
                self._draft().recalled = value
            case "watched":
                present = dict.fromkeys(status.watched, True) | {w.key: w.present for w in value}
                self.update(watched=frozenset(filter(present.get, present)))
            case "ended":
                self.update(ended=value, ended_at=min(status.ended_at, now))
            case "absences":
                self.update(absences=value[-1])
            case "vouch":
                self.vouch = value[-1], now
            case "regather":
                since = min(status.regather_at, now) if value.waiting else math.inf
                self.update(regather=value, regather_at=since)
            case "stop":
                if value[-1].voting and value[-1].vote != status.stop.vote:
                    self.update(voting_at=now)
                self.update(stop=value[-1])
                self.stop_poll.update(value[-1])
            case "spare" | "previous_cause":
                self.update(**{name: value})
            case "moved_to":  # The stream ends, and the next one asks for this job.
                self.join.job = value
            case "notices":
                for notice in value:
                    self._on_notice(notice)
            case "roll_call":
                self._draft().roll_answer = value
            case "probe":
                self._draft()
            case "inspect":
                self.inspect = True
            case "left":
                self.update(left=True)
                self.end()
            case "error":
                value.message += self.refusal_hint if value.code == Error.AUTH else ""
                self.end(value)

    def _on_notice(self, notice: pb.Notice) -> None:
        if not notice.stuck or notice.message != self.status.stuck:
            self.notices.append(notice.message)
        if notice.stuck:
            self.update(stuck=notice.message)

    # What the member does.

    def submit(
        self,
        request: pb.Request,
        done: Callable[[], None],
        now: float = 0.0,
        timeout: float = math.inf,
    ) -> Call:
        """Only after the seal. `done` is called once the call has its reply, maybe at once."""
        call = Call(request, done, now, timeout, request.WhichOneof("call"))
        if self.status.error is not None or self._leave is not None:
            call.reply = pb.Reply(error=self.status.error or LEFT)
            done()
        else:
            request.id = self._last_id = self._last_id + 1
            call.encoded = encoding.field(_REQUESTS, request.SerializeToString())
            self._calls[self._last_id] = call
            self._unsent.append(call)
            self._count(call, +1)
        return call

    def _count(self, call: Call, sign: int) -> None:
        if call.kind in _WRITES:
            self.writes += sign
            self._write_bytes += sign * len(call.encoded)
            congested = self.writes >= _WINDOW or self._write_bytes >= _WINDOW_BYTES
            if congested != self.status.congested:
                self.update(congested=congested)

    def _finish(self, call: Call, reply: pb.Reply) -> None:
        if call.reply is None:
            self._calls.pop(call.request.id, None)
            self._count(call, -1)
            # A callback that refers to its call would keep the value until the next collection.
            call.reply, done, call.done = reply, call.done, ignore
            done()

    def cancel(self, call: Call) -> None:
        """It still gets a reply: its result, or TIMEOUT. A join's TIMEOUT ends the session."""
        if call.reply is None and not call.cancelled:
            call.cancelled = True
            cancels = self._draft().cancel if call is self.joining else self._cancels
            cancels.append(call.request.id)

    def abandon(self, call: Call, error: Error = LEFT) -> None:
        """Ends the call here, with that error. It may still take effect, but is not sent again."""
        self.cancel(call)
        self._finish(call, pb.Reply(error=error))

    def explain(self, call: Call) -> None:
        """Asks for a notice that says what the call is waiting for."""
        if self.status.connected:
            self._draft().explain.append(call.request.id)

    def answer_inspection(self, inspection: Inspection) -> None:
        self.inspect = False
        if self._attached:
            self._draft().inspection.CopyFrom(inspection)

    def answer_vouch(self, question: pb.Vouch, ranks: list[int]) -> None:
        """The token means nothing to another server, so a question ends with its stream."""
        if self.vouch is not None and self.vouch[0].token == question.token:
            self.vouch = None
            if ranks:
                self._draft().vouch.add(ranks=ranks, token=question.token)

    def confirm(self) -> None:
        """This member acts on a presumed death."""
        if self._attached:
            self._draft().confirm = True

    def report_exit(self, worker: pb.WorkerExit) -> None:
        self._exits.append(worker)

    def going(self, failure: pb.Failure | None) -> pb.Leave:
        return pb.Leave(failure=failure, unaware=not self.status.cause.kind)

    def leave(self, failure: pb.Failure | None = None, succeeded: bool = False) -> None:
        """After all that has been submitted."""
        if self._leave is None:
            self._unsent_leave = self._leave = self.going(failure)
            self._leave.succeeded = succeeded
            self.update(leaving=True)

    def end(self, error: Error = LEFT) -> None:
        """Every call gets this error, now and from now on."""
        if self.status.error is None:
            self.update(error=error)
            self.cache.clear(2**64)
            self._unsent.clear()
            for call in self.unanswered():
                self._finish(call, pb.Reply(error=error))
