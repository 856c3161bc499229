"""Keys and their counts as rows of text."""

from probds import HyperLogLogMap


def key_texts(key: object) -> list[str]:
    """Return the parts of a key that a structure gave back. A null is empty."""
    parts = ("" if part is None else part for part in (key if isinstance(key, tuple) else (key,)))
    return [
        part.decode(errors="backslashreplace") if isinstance(part, bytes) else str(part)
        for part in parts
    ]


def group_rows(groups: HyperLogLogMap) -> list[tuple[str, ...]]:
    """Return each group's count and key: largest first, and ties by key."""
    ranked = sorted((-groups.count(key), key_texts(key)) for key in groups)
    return [(str(-count), *key) for count, key in ranked]
