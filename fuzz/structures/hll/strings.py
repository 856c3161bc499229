"""Redis's HyperLogLog strings. An odd first byte repeats the body to the size of a dense one."""

from collections.abc import Iterator

from fuzz import keys
from fuzz.structures import checks
from probds import FormatError, HyperLogLog
from probds.commands import CommandError

HEADER, DENSE_BODY, REGISTERS = 16, 12288, 16384
REQUESTS = ["PFCOUNT h", "PFCOUNT h other", "PFMERGE other h", "PFADD h a b", "PFMERGE h other"]


def sparse_registers(body: bytes) -> bytes | None:
    """Decode the three opcodes in the plainest way."""
    registers, codes = bytearray(), iter(body)
    for code in codes:
        if code & 0x80:
            registers += bytes([(code >> 2 & 31) + 1]) * ((code & 3) + 1)
        elif not code & 0x40:
            registers += bytes(code + 1)
        elif (low := next(codes, None)) is None:
            return None
        else:
            registers += bytes(((code & 63) << 8 | low) + 1)
        if len(registers) > REGISTERS:
            return None
    return bytes(registers) if len(registers) == REGISTERS else None


def run(data: bytes) -> None:
    value = data[1:]
    if len(value) > HEADER and data[0] & 1:
        body = value[HEADER:]
        value = value[:HEADER] + (body * (DENSE_BODY // len(body) + 1))[:DENSE_BODY]
    try:
        sketch = HyperLogLog.from_redis(value)
    except FormatError:
        sketch = None
    if value.startswith(b"HYLL\1"):
        assert (sketch and sketch.registers) == sparse_registers(value[HEADER:])
    if sketch is not None:
        assert sketch.to_redis() == value
        checks.check(sketch)
        assert HyperLogLog.from_redis(sketch.to_redis()) == sketch

    db = keys.new_engine()
    db.execute("SET", "h", value)
    for request in REQUESTS:
        reply = keys.attempt(db, request.encode().split())
        assert sketch is None or not isinstance(reply, CommandError)
    if sketch is None:
        assert db.execute("GET", "h") == value
    else:
        HyperLogLog.from_redis(db.execute("GET", "h"))


def seeds() -> Iterator[bytes]:
    for size in (0, 1, 30, 300, 1600, 50_000):
        sketch = HyperLogLog()
        sketch.update(range(size))
        yield b"\0" + sketch.to_redis()
    yield b"\1" + sketch.to_redis()[:64]
