"""Key names, and keeping related keys in one cluster slot."""

import functools
import itertools
import secrets
from importlib import import_module

from probds.remote._errors import PACKAGES

key_slot = import_module(f"{PACKAGES[0]}.crc").key_slot


def key_bytes(key: str | bytes, what: str) -> bytes:
    if not isinstance(key, str | bytes):
        raise TypeError(f"{what} must be str or bytes, not {type(key).__name__}")
    return key.encode() if isinstance(key, str) else key


def prefix_bytes(name: str | bytes) -> bytes:
    """The start of keys whose slots this package chooses; a brace would choose for it."""
    prefix = key_bytes(name, "name")
    if b"{" in prefix or b"}" in prefix:
        raise ValueError(f"name must not contain braces, which pick a cluster slot: {name!r}")
    return prefix


def sibling(key: bytes, suffix: bytes) -> bytes:
    """A key in the slot of `key`. It starts with `key` where it can, for ACL patterns."""
    _, _, inside = key.partition(b"{")
    if inside.find(b"}") > 0:  # a hash tag already decides the slot
        return b"%b:%b" % (key, suffix)
    if b"{" in key:  # whatever follows this brace would end up in the tag
        return b"{%b}%b:%b" % (_tag(key_slot(key)), key, suffix)
    tag = key if key and b"}" not in key else _tag(key_slot(key))
    return b"%b:%b{%b}" % (key, suffix, tag)


def unique_sibling(key: bytes, purpose: bytes) -> bytes:
    return sibling(key, b"%b-%b" % (purpose, secrets.token_hex(8).encode()))


@functools.cache
def _tag(slot: int) -> bytes:
    return next(tag for n in itertools.count() if key_slot(tag := b"%d" % n) == slot)
