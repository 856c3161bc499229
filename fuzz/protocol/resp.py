"""Requests on the wire. The first two bytes set the limits, and a cut ends a packet."""

import sys
from collections.abc import Iterable, Iterator

from fuzz import CUT
from probds._native.resp import CommandError
from probds._native.resp_reader import ProtocolError, RequestReader, request_size
from probds._native.resp_writer import ReplyWriter


def read(packets: Iterable[bytes], size: int, words: int) -> tuple[list[list[bytes]], str | None]:
    reader, requests = RequestReader(size, words), []
    try:
        for packet in packets:
            reader.feed(packet)
            for request in reader:
                requests.append(request)
    except ProtocolError as error:
        return requests, str(error)
    return requests, None


def encode(reply: object) -> bytes:
    writer = ReplyWriter(sys.maxsize)
    writer.add(reply)
    return writer.take()


def run(data: bytes) -> None:
    if len(data) < 2:
        return
    size, words = (sys.maxsize if limit == 255 else limit for limit in data[:2])
    packets = data[2:].split(CUT)
    stream = b"".join(packets)
    requests, error = outcome = read([stream], size, words)
    assert read(packets, size, words) == outcome
    step = len(stream) // 256 + 1
    assert (
        read((stream[at : at + step] for at in range(0, len(stream), step)), size, words) == outcome
    )
    for request in requests:
        assert 0 < len(request) <= words
        assert sum(map(len, request)) <= size
        assert len(encode(request)) <= request_size(request)
    assert read(map(encode, requests), size, words) == (requests, None)
    if error is not None:
        assert len(encode(CommandError(error)).splitlines()) == 1


def seeds() -> Iterator[bytes]:
    streams = [
        encode([b"SET", b"key", b"two\r\nlines"]) + encode([b"GET", b""]),
        b"*0\r\n*-1\r\n*1\r\n$4\r" + CUT + b"\nPING\r\n",
        b"PING\r\n\r\nECHO  plain\n",
        b'SET "a\\x41\\n\\"" \'it\\\'s\' bare"quoted"\r\n',
        b"POST / HTTP/1.1\r\nHost: localhost\r\n",
        b"*999999999999999999\r\n$999999999999999999\r\n",
    ]
    return (limits + stream for stream in streams for limits in (b"\xff\xff", b"\x20\x03"))
