"""Lua scripts, named by their digests."""

import hashlib


class Script:
    """A Lua script that never returns nil."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.digest = hashlib.sha1(source.encode(), usedforsecurity=False).hexdigest().encode()
