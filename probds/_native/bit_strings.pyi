def packed_offsets(items: tuple[bytes, ...], bits: int, probes: int, /) -> bytes:
    """Return the offset of each item's each probe, as little-endian 32-bit integers."""

def bit_string(items: tuple[bytes, ...], bits: int, probes: int, /) -> bytes:
    """Return a whole string in which just the items' bits are set."""

def found_in_string(
    string: bytes, items: tuple[bytes, ...], bits: int, probes: int, adding: bool, /
) -> list[bool]:
    """Return whether each item is in `string`, or with `adding`, in it or the items before."""
