"""Numbers of bytes, as people write and read them."""

import re
from typing import Any

import click

_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}


class Size(click.ParamType[int]):
    """A number of bytes such as 4096, 64kb or 2GiB. Every unit is a power of 1024."""

    name = "size"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> int:
        match = re.fullmatch(r"(\d{1,18}) ?(?:([kmgt])i?)?b?", str(value).lower())
        if match is None or not int(match[1]):
            self.fail(f"{value!r} is not a size such as 4096, 64kb or 2gb", param, ctx)
        return int(match[1]) << 10 * " kmgt".index(match[2] or " ")


def format_size(size: int) -> str:
    letter = max((u for u in _UNITS if _UNITS[u] <= size), key=_UNITS.__getitem__, default="")
    return f"{size / _UNITS[letter]:.1f} {letter.upper()}B" if letter else f"{size} B"
