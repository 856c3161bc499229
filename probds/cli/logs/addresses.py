"""Clients as logs write them."""

import functools
import re

_IPV4 = rb"(?:::[fF]{4}:)?((?:(?:25[0-5]|2[0-4]\d|[01]?\d?\d)(?:\.|\b)){4})(?<!\.)(?::\d{1,5})?"
# Only a first group that is in use, since grep's line number before an address would also parse.
_IPV6 = (
    rb"(?i)\[?((?:[23f][0-9a-f]{3}|0{1,4}|0{0,2}64|:):[0-9a-f:.]{1,40})(?:%\w+)?(?:\](?::\d+)?)?"
)
_HOST_NAME = rb"(\w[\w.*-]*)(?::\d{1,5})?"
# grep's file and line number, or logfmt's key.
_LABEL = rb"(?:(?![0-9a-fA-F]*:)[^:=]*[:=])?(?:\d+:(?=\d+\.))?"
_PUNCTUATION = b"\"',;"


def _bare_address(field: bytes) -> bytes | None:
    if found := re.fullmatch(_IPV4, field.translate(None, b"[]")):
        return found[1]
    if b":" in field and (found := re.fullmatch(_IPV6, field)):
        import ipaddress

        for text in (found[1], re.sub(rb":\d{1,5}$", b"", found[1])):  # HAProxy has no brackets
            try:
                address = ipaddress.IPv6Address(text.decode())
            except ValueError:
                continue
            return str(address.ipv4_mapped or address).encode()
    return None


@functools.lru_cache(1 << 14)
def address_in(field: bytes) -> bytes | None:
    """Return the IP address that a field is, less any port, quotes or label."""
    field = field.strip(_PUNCTUATION)
    if address := _bare_address(field):
        return address
    label = re.match(_LABEL, field) if b":" in field or b"=" in field else None
    return _bare_address(field[label.end() :].lstrip(_PUNCTUATION)) if label else None


def addresses_within(field: bytes) -> set[bytes]:
    """Return those that are part of a longer field, as in "(192.0.2.1)"."""
    return set(filter(None, map(_bare_address, re.findall(rb"[\w.:]+", field))))


def host_name_in(field: bytes) -> bytes | None:
    found = re.fullmatch(_HOST_NAME, field)
    is_torn = found and b"." in found[1] and found[1].replace(b".", b"").isdigit()
    return found[1] if found and not is_torn else None


@functools.lru_cache(1 << 14)
def named_client(field: bytes) -> bytes:
    """Any text will do where the user says that the client is. Of a list of proxies, the first."""
    if field.strip(_PUNCTUATION) in (b"", b"-"):
        raise ValueError("it has no client")
    first = field.partition(b",")[0].strip()
    label = first.partition(b":")[0]
    is_tenant = label.isalnum() and not _bare_address(first)  # "acme:10.0.0.1" is not "10.0.0.1"
    host = re.fullmatch(rb"([\w.-]+\.[A-Za-z]+):\d{1,5}", field)
    return (None if is_tenant else address_in(first)) or (host[1] if host else field)
