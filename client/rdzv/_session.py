"""The client's side of the member stream, with no I/O, no threads and no clock.

A driver opens a stream and calls `opened`. It sends whatever `outgoing` returns, asking again after
every other call and at `heartbeat_due`, and passes what arrives to `receive`. When the stream ends
it calls `closed` and, unless the session is `over`, opens another.
"""

import math
import secrets
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from rdzv._borrowed import Borrowed
from rdzv_proto import encoding, limits
from rdzv_proto.v1 import member_pb2 as pb
from rdzv_proto.v1.types_pb2 import Error, Inspection, Progress

JOIN = 0  # Stands for the join where a request's id is expected.
_BATCH_BYTES = limits.MESSAGE_BYTES - 2**19  # The rest is for the message's other fields.
_REQUESTS = pb.ClientMessage.REQUESTS_FIELD_NUMBER
_COMMIT, _REPLIES = (pb.ServerMessage.DESCRIPTOR.fields_by_name[n] for n in ("commit", "replies"))
_READS = ("get", "wait", "check")  # The server keeps no reply to these, so they need no ack.
_LEFT = "This process has left the job, and its store is closed. Join again for a new one."


@dataclass(eq=False, slots=True)
class Call:
    request: pb.Request
    done: Callable[[], None]
    encoded: bytes = b""  # As a field of ClientMessage. Such pieces merge when concatenated.
    reply: pb.Reply | None = None
    sent: float = 0.0
    cancelled: bool = False


def _take(numbers: list[int], most: int) -> list[int]:
    taken, numbers[:most] = numbers[:most], []
    return taken


class Session:
    def __init__(self, join: pb.Join, member_id: bytes | None = None) -> None:
        self.join = join
        self.member_id = member_id or secrets.token_bytes(16)
        self.borrowed = Borrowed()
        # What the server has said.
        self.welcome: pb.Welcome | None = None
        self.sealed: pb.Sealed | None = None
        self.ended: pb.Ended | None = None
        self.regather = pb.Regather()
        self.spare = False  # It waits behind a running elastic generation.
        self.watched: dict[bytes, bool] = {}
        self.notices: list[str] = []  # For the driver to log and clear.
        self.stuck = ""  # Why the server cannot commit, while it cannot.
        self.inspect = False  # The server wants `answer_inspection` called.
        self.error: Error | None = None  # Why the session is over.
        self.left = False
        # What the member has to say.
        self.progress: Progress | None = None
        self.busy = False
        self.heartbeat_due = math.inf
        self.attached = False  # The server has welcomed the current stream.
        self._interval = 0.0
        self._phase = self.member_id[0] / 256  # Spreads a large job's heartbeats over the interval.
        self._position: pb.Position | None = None
        self._leaving: pb.Leave | None = None
        self._leave: pb.Leave | None = None  # The same, until this stream has carried it.
        self._calls: dict[int, Call] = {}
        self._last_id = self._attempts = 0
        self._unsent: deque[Call] = deque()
        self._cancels: list[int] = []
        self._acks: list[int] = []
        self._next: pb.ClientMessage | None = None
        self._told_progress: Progress | None = None
        self._told_busy = False
        self._seated = False  # The current stream speaks for a member.

    @property
    def over(self) -> bool:
        return self.error is not None

    @property
    def leaving(self) -> bool:
        return self._leaving is not None

    @property
    def has_more(self) -> bool:
        """Whether `outgoing` has something to send, heartbeats aside."""
        if self._next is not None or (self._leave is not None and not self._unsent):
            return True
        return self._seated and bool(self._unsent or self._cancels or self.busy != self._told_busy)

    # Streams.

    def opened(self) -> None:
        self.closed()
        self._attempts += 1
        self._unsent, self._acks = deque(self._calls.values()), []
        self._cancels = [number for number, call in self._calls.items() if call.cancelled]
        self._told_progress, self._told_busy, self._leave = None, False, self._leaving
        hello = pb.Hello(
            member_id=self.member_id,
            join=self.join,
            generation=self.sealed.generation if self.sealed else 0,
            position=self._position,
            unanswered=self._calls,
            last_request=self._last_id,
            attempt=self._attempts,
        )
        self._next = pb.ClientMessage(hello=hello)

    def closed(self) -> None:
        self.attached = self._seated = self.spare = False
        self.heartbeat_due, self.stuck = math.inf, ""
        if not self.over:
            self.borrowed.give_back(0)

    def outgoing(self, now: float) -> bytes | None:
        if self._seated and self.heartbeat_due == math.inf:
            self.heartbeat_due = now + self._interval * self._phase
        due = now >= self.heartbeat_due
        if self.over or not (due or self.has_more):
            return None
        # Not before the server has answered on this stream: if we gave the stream up and its first
        # message arrived much later, a write in it could be applied a second time.
        requests = self._requests(now) if self._seated else b""
        if not self._unsent:  # Neither of these may overtake a request.
            if self._cancels and self._seated:
                self._say().cancel.extend(_take(self._cancels, limits.REQUESTS_PER_MESSAGE))
            if self._leave is not None:
                self._say().leave.CopyFrom(self._leave)
                self._leave = None
        if self._seated:
            if self._acks:
                self._say().acked.extend(_take(self._acks, 16 * limits.REQUESTS_PER_MESSAGE))
            if due or self.progress is not self._told_progress or self.busy != self._told_busy:
                self._beat(self._say(), now)
            self.heartbeat_due = now + self._interval * (0.8 + 0.2 * self._phase)
        rest, self._next = self._next, None
        return requests if rest is None else requests + rest.SerializeToString()

    def _requests(self, now: float) -> bytes:
        batch: list[bytes] = []
        room, unsent = _BATCH_BYTES, self._unsent
        while unsent and len(batch) < limits.REQUESTS_PER_MESSAGE:
            if unsent[0].reply is not None:
                # It kept its place at a meeting or a lock, and was answered before being sent
                # again. Arriving after its own ack, it would count as a new call.
                unsent.popleft()
                continue
            room -= len(unsent[0].encoded)
            if room < 0 and batch:
                break
            unsent[0].sent = now
            batch.append(unsent.popleft().encoded)
        return b"".join(batch)

    def _beat(self, message: pb.ClientMessage, now: float) -> None:
        message.heartbeat.SetInParent()
        message.heartbeat.busy = self._told_busy = self.busy
        if self.progress is not None and self.progress != self._told_progress:
            message.heartbeat.progress.CopyFrom(self.progress)
        self._told_progress = self.progress
        self.borrowed.tidy(now)

    def _say(self) -> pb.ClientMessage:
        if self._next is None:
            self._next = pb.ClientMessage()
        return self._next

    # What arrives.

    def receive(self, data: bytes) -> bool:
        """Returns whether the message held anything but replies."""
        message = pb.ServerMessage.FromString(data)
        news = False
        for field, value in message.ListFields():
            if field is _REPLIES:
                for reply in value[:]:
                    self._on_reply(reply)
            elif field is not _COMMIT:
                getattr(self, f"_on_{field.name}")(value)
                news = True
        if self._seated and self._position is not None:
            self._position.commit = message.commit
        return news

    def _on_welcome(self, welcome: pb.Welcome) -> None:
        self.welcome, self.attached = welcome, True
        self._interval = welcome.heartbeat_interval

    def _on_sealed(self, sealed: pb.Sealed) -> None:
        assert self.welcome is not None
        self.sealed, self._seated = sealed, True
        self._position = pb.Position(state_id=self.welcome.state_id, epoch=self.welcome.epoch)

    def _on_reply(self, reply: pb.Reply) -> None:
        self.stuck = ""
        call = self._calls.pop(reply.id, None)
        if call is None or call.request.WhichOneof("call") not in _READS:
            self._acks.append(reply.id)
        if call is not None:
            if reply.HasField("loan"):
                self.borrowed.accept(reply.loan, call.sent)
            call.reply = reply
            call.done()

    def _on_recall(self, serial: int) -> None:
        self.borrowed.give_back(serial)
        self._say().recalled = serial

    def _on_watched(self, changes: list[pb.Watched]) -> None:
        self.watched.update((change.key, change.present) for change in changes)

    def _on_ended(self, ended: pb.Ended) -> None:
        self.ended = ended

    def _on_regather(self, regather: pb.Regather) -> None:
        self.regather = regather

    def _on_spare(self, spare: bool) -> None:
        self.spare = spare

    def _on_notices(self, notices: list[pb.Notice]) -> None:
        for notice in notices:
            if not notice.stuck or notice.message != self.stuck:
                self.notices.append(notice.message)
            if notice.stuck:
                self.stuck = notice.message

    def _on_roll_call(self, serial: int) -> None:
        self._say().roll_answer = serial

    def _on_probe(self, _: bool) -> None:
        self._say()

    def _on_inspect(self, _: bool) -> None:
        self.inspect = True

    def _on_left(self, _: bool) -> None:
        self.left = True
        self.end(Error(code=Error.FENCED, message=_LEFT))

    def _on_error(self, error: Error) -> None:
        self.end(error)

    # What the member does.

    def submit(self, request: pb.Request, done: Callable[[], None]) -> Call:
        """Only after the seal. `done` is called once the call has its reply, maybe at once."""
        call = Call(request, done)
        if self.error is not None or self._leaving is not None:
            call.reply = pb.Reply(error=self.error or Error(code=Error.FENCED, message=_LEFT))
            done()
        else:
            request.id = self._last_id = self._last_id + 1
            call.encoded = encoding.field(_REQUESTS, request.SerializeToString())
            self._calls[self._last_id] = call
            self._unsent.append(call)
        return call

    def cancel(self, call: Call) -> None:
        """The call still gets a reply: its result, or TIMEOUT."""
        if call.reply is None and not call.cancelled:
            call.cancelled = True
            self._cancels.append(call.request.id)

    def abandon(self, call: Call) -> None:
        """Nobody waits for the call any more. It may still take effect, but is not sent again."""
        if self._calls.pop(call.request.id, None) is None:
            return
        if call in self._unsent:
            self._unsent.remove(call)
        self._cancels.append(call.request.id)

    def cancel_join(self) -> None:
        """The session ends with TIMEOUT, unless the seal was already on its way."""
        self._say().cancel.append(JOIN)

    def explain(self, request: int) -> None:
        """Asks for a notice that says what the request, or JOIN, is waiting for."""
        if self.attached:
            self._say().explain.append(request)

    def answer_inspection(self, inspection: Inspection) -> None:
        self.inspect = False
        if self._seated:
            self._say().inspection.CopyFrom(inspection)

    def leave(self, failure: pb.Failure | None = None) -> None:
        if self._leaving is None:
            self._leave = self._leaving = pb.Leave(failure=failure)

    def end(self, error: Error | None = None) -> None:
        """Every call gets this error, now and from now on."""
        if self.error is None:
            self.error = error or Error(code=Error.FENCED, message=_LEFT)
            self.borrowed.give_back(2**64)
            calls, self._calls = self._calls, {}
            self._unsent.clear()
            for call in calls.values():
                call.reply = pb.Reply(error=self.error)
                call.done()
