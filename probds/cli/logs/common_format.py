"""Logs in the common or combined format, `host ident user [time]`, behind whatever prefix.

Servers put a site's name or address in front, proxies further addresses, and shippers a time, a
sender and a tag. A field is taken only if no other is as likely.
"""

import functools
import re
from typing import NamedTuple

import click

from probds.cli.files.sources import Source
from probds.cli.logs.addresses import address_in, addresses_within, host_name_in, named_client
from probds.cli.logs.requests import ADVICE, Requests, numbered_lines
from probds.cli.logs.times import Moment, not_a_time, recent_moment

_STAMP = rb'\[([^\[\]]{8,40})\](\s+\\?")?'
_USUAL = re.compile(rb'([^\[]*)\[(\d\d/\w{3}/\d{4}:\d\d:\d\d):([0-5]\d)( [+-]\d{4})\] "')
_COLOUR = rb"\x1b\[[\d;]*m"
_FIRST_CLIENT_PORT = 32768  # servers listen below it
_MAX_FIELDS = 64
_MAX_UNCLEAR = 0.01  # a torn line should not stop a run


class _Client(NamedTuple):
    name: bytes
    field: int
    is_common: bool
    """Whether the format's "-" follows it."""
    rival: bytes | None
    """What another reading of the line would take."""


class _UnclearError(ValueError):
    pass


def _after_tag(fields: list[bytes]) -> int:
    """Return where the line starts after a shipper's tag, such as "nginx:" or "web |"."""
    start, has_address = 0, False
    for i, field in enumerate(fields[:-1]):
        if address_in(field):
            has_address = True
        elif field.endswith(b":") or (field.endswith(b"|") and not has_address):
            start = i + 1
    return start


def _is_site(fields: list[bytes]) -> bool:
    """Whether the first is the `name:port` that Apache's vhost_combined starts with."""
    port = re.fullmatch(rb"\S*[^\s:]:(\d{1,5})", fields[0]) if len(fields) > 3 else None
    is_listener = port is not None and int(port[1]) < _FIRST_CLIENT_PORT and fields[1] != b"-"
    ends_an_ipv6_address = (
        (address_in(fields[0]) or b"").endswith(fields[0][-6:]) if port else False
    )
    return is_listener and not ends_an_ipv6_address


def _host_position(fields: list[bytes], is_request: bool) -> int | None:
    """Return where the common format has the host. A user's name may have blanks."""
    idents = [i for i, field in enumerate(fields[:-1]) if i and field == b"-"]
    return idents[-1] - 1 if idents else 0 if len(fields) == 3 and is_request else None


def _find(fields: list[bytes], is_request: bool) -> tuple[int, bytes, bytes | None]:
    """Return the client's position, its name, and its rival."""
    addresses = {
        i: address
        for i, field in enumerate(fields)
        # In a list of proxies, the first is the client.
        if (address := address_in(field))
        and not (i and fields[i - 1].endswith(b",") and address_in(fields[i - 1]))
    }
    host = _host_position(fields, is_request)
    host_name = None if host is None or address_in(fields[host]) else host_name_in(fields[host])
    if len(fields) == 3 and 0 in addresses:
        return 0, addresses[0], None
    hidden = (addresses_within(field) for field in fields if not address_in(field))
    if len(set(addresses.values()).union(*hidden)) > 1:
        raise _UnclearError("it has several addresses before its time")
    for i, address in addresses.items():
        if i == 0 or i >= len(fields) - 3 or fields[i + 1] == b"-":
            return i, address, host_name
    if host is not None and host_name and not addresses:
        is_named = host == 1 and re.fullmatch(rb"[\w.-]+\.[A-Za-z]+", fields[0])
        return host, host_name, fields[0] if is_named else None
    if host is not None and fields[host] in (b"-", b"unix:"):
        raise ValueError("it has no client")
    raise _UnclearError("it has no address or host name where the common format has the client")


@functools.lru_cache(1 << 16)
def _client_before(head: bytes, is_request: bool) -> _Client:
    fields = (re.sub(_COLOUR, b"", head) if b"\x1b" in head else head).split(None, _MAX_FIELDS)
    start = _after_tag(fields)
    has_site = _is_site(fields[start:])
    position, name, rival = _find(fields[start + has_site :], is_request)
    position += start + has_site
    if has_site and not address_in(fields[position]):
        rival = address_in(fields[start])
    return _Client(name, position + 1, fields[position + 1 : position + 2] == [b"-"], rival)


def _time_of(line: bytes) -> tuple[re.Match[bytes], Moment, bool]:
    """Return the time in brackets, and whether it is surely a request's and no prefix's."""
    first = None
    for stamp in (stamps := list(re.finditer(_STAMP, line))):
        if moment := recent_moment(stamp[1].strip()):
            if stamp[2] or b"/" in stamp[1][:3]:
                return stamp, moment, True
            first = first or (stamp, moment, False)
    if first:
        return first
    if stamps and stamps[0][2]:
        raise not_a_time(stamps[0][1])
    raise ValueError("it is not in the common or combined log format")


def _request(line: bytes) -> tuple[_Client, Moment]:
    if (usual := _USUAL.match(line)) and (minute := recent_moment(usual[2] + usual[4])):
        seconds = minute[0] + int(usual[3])  # far fewer minutes than seconds have to be parsed
        return _client_before(usual[1], True), (seconds, seconds, 0)
    stamp, moment, is_request = _time_of(line)
    try:
        client = _client_before(line[: stamp.start()], stamp[2] is not None)
    except _UnclearError:
        if is_request:
            raise
        client = None
    if client is None or not (client.is_common or is_request):
        raise ValueError("it is not in the common or combined log format")
    if not (client.is_common or stamp[2]) and any(
        map(address_in, line[stamp.end() :].split(None, 1)[:1])
    ):
        raise _UnclearError("it has addresses before and after its time")
    return client, moment


def read_common_format(source: Source) -> Requests:
    requests, fields, rivals = Requests(source), set(), set()
    unclear, first_unclear = 0, ""
    for number, line in numbered_lines(source):
        try:
            client, moment = _request(line)
        except ValueError as error:
            requests.skipped.add(number, error)
            if isinstance(error, _UnclearError):
                unclear, first_unclear = unclear + 1, first_unclear or f"line {number}: {error}"
            continue
        requests.add(client.name, moment)
        fields.add(client.field)
        if client.rival:
            rivals.add(client.rival)
    if unclear > _MAX_UNCLEAR * len(requests.clients):
        raise click.ClickException(f"{source.name}, {first_unclear}; {ADVICE}")
    if len(rivals) > len(requests.distinct):
        example = min(rivals).decode(errors="replace")
        raise click.ClickException(
            f"{source.name} has two fields that could be the client, such as "
            f"{requests.clients[0].decode(errors='replace')} and {example}; {ADVICE}"
        )
    requests.taken = f"field {' or '.join(map(str, sorted(fields)))}"
    return requests


def read_with_client(source: Source, field: int) -> Requests:
    """Take the client from this field, and the time from between the brackets."""
    requests = Requests(source)
    requests.taken = f"field {field}"
    for number, line in numbered_lines(source):
        try:
            client = b"".join(line.split(None, field)[field - 1 : field])
            moment = _time_of(line)[1]
            requests.add(named_client(client), moment)
        except ValueError as error:
            requests.skipped.add(number, error)
    return requests
