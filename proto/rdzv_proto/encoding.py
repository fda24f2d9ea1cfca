"""Just enough of protobuf's encoding to build a message from pieces that were encoded before."""

_SHORT = [bytes([number]) for number in range(0x80)]


def varint(number: int) -> bytes:
    if number < 2**7:
        return _SHORT[number]
    if number < 2**14:
        return bytes((number & 0x7F | 0x80, number >> 7))
    return bytes([number & 0x7F | 0x80]) + varint(number >> 7)


def number_field(field_number: int, number: int) -> bytes:
    return _SHORT[field_number << 3] + varint(number)


def field(field_number: int, content: bytes, more: int = 0) -> bytes:
    """A field of bytes or a submessage. `more` bytes of it follow in later pieces."""
    return _SHORT[field_number << 3 | 2] + varint(len(content) + more) + content
