"""Values that the server has lent, for as long as its read lease lasts."""

from rdzv_proto.v1.member_pb2 import Loan

_BYTES = 64 * 2**20
_KEPT = 10.0  # An expired loan is kept this long, since a later one of its serial renews it.
_DRIFT = 0.99  # Our clock may run slower than the server's.


class Borrowed:
    """`get` may be called without the session's lock: it reads one tuple, replaced as a whole."""

    def __init__(self) -> None:
        self._serial = 0
        self._bytes = 0
        self._loan: tuple[dict[bytes, bytes], float] = ({}, 0.0)

    def get(self, key: bytes, now: float) -> bytes | None:
        values, until = self._loan
        return values.get(key) if now < until else None

    def accept(self, loan: Loan, sent: float) -> None:
        if loan.serial < self._serial:
            return  # It was recalled while on its way.
        if loan.serial > self._serial or self._bytes > _BYTES:
            self.give_back(loan.serial)
        values, until = self._loan
        lent = loan.values[:]
        values.update(zip(loan.keys[:], lent, strict=True))
        self._bytes += sum(map(len, lent))
        self._loan = (values, max(until, sent + loan.valid_for * _DRIFT))

    def give_back(self, serial: int) -> None:
        self._serial, self._bytes, self._loan = serial, 0, ({}, 0.0)

    def tidy(self, now: float) -> None:
        if now > self._loan[1] + _KEPT:
            self.give_back(self._serial)
