"""What a file's first bytes say that it is."""

import re

PARQUET = b"PAR1\x15"  # with the first byte of a header, since a line of text may start with PAR1

_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b",
    "bzip2": rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}
_UNPACK = "unpack it, or use gzip, zstd, xz or bzip2"
_EXPORT = "export it as CSV, JSON Lines or Parquet"
_NOT_READ = {
    rb"PK\x03\x04|PK\x05\x06": f"packed with zip, as an Excel workbook is; unpack it, or {_EXPORT}",
    rb"\x04\x22\x4d\x18": f"packed with LZ4; {_UNPACK}",
    rb"7z\xbc\xaf\x27\x1c": f"packed with 7-Zip; {_UNPACK}",
    rb"Rar!\x1a\x07": f"packed with RAR; {_UNPACK}",
    rb"\x1f\x9d": f"packed with compress; {_UNPACK}",
    rb"\xff\x06\x00\x00sNaPpY": f"packed with Snappy; {_UNPACK}",
    rb"(?s).{257}ustar(?:\x00|  \x00)": "a tar archive; pipe its files in with tar -xOf",
    rb"ARROW1\x00\x00|FEA1\x00|\xff{4}..\x00\x00": f"an Arrow or Feather file; {_EXPORT}",
    rb"Obj\x01": f"an Avro file; {_EXPORT}",
    rb"SQLite format 3\x00|(?s:.{8})DUCK.\x00": f"a database; {_EXPORT}",
    rb"\xd0\xcf\x11\xe0": f"an Excel workbook or another Office file; {_EXPORT}",
    rb"\x93NUMPY": f"a numpy array; {_EXPORT}",
    rb"\x80[\x02-\x05][\x95\]}(c]": f"a pickle; {_EXPORT}",
    rb"%PDF-\d\.\d\s": "a PDF file",
}
_SAMPLE = 8192
# Less those that text has: bells, tabs, colours and ASCII's separators.
_CONTROLS = frozenset((*range(7), *range(14, 27), 127))
_SEPARATORS = frozenset((1, 2, 3))  # Hive's
# zlib and MessagePack. Text in an old encoding could start so too.
_WEAK_SIGNATURES = rb"\x78[\x01\x9c\xda]|[\x81-\x9f](?:[\xa1-\xbf][A-Za-z_@]|[\xca-\xd3])"


def compression_of(start: bytes) -> str | None:
    return next((name for name, magic in _COMPRESSIONS.items() if re.match(magic, start)), None)


def other_format(start: bytes) -> str | None:
    """Name a format that probds does not read, with the way out."""
    if (
        start[:300].translate(None, b"\t\r\n").decode("latin-1").isprintable()
        and b"%" not in start[:1]
    ):
        return None  # compiling the patterns takes a millisecond
    return next((what for magic, what in _NOT_READ.items() if re.match(magic, start)), None)


def is_binary(start: bytes) -> bool:
    """A line may hold any bytes, so it takes more than one zero or a foreign letter."""
    sample = start[:_SAMPLE]
    if bytes(64) in sample:  # a crash leaves a run of zeros in a log
        sample = re.sub(rb"\x00{64,}", b"", sample)
    zeros, kinds = sample.count(0), _CONTROLS.intersection(sample)
    has_lines = b"\n" in sample
    if zeros > 1 and (not has_lines or 10 * zeros >= 3 * len(sample)):
        return True
    if "\ufffd" not in sample.decode(errors="replace")[:-1]:
        return len(kinds - _SEPARATORS) >= 6
    return (
        len(kinds) >= 3
        or (len(sample) > 1000 and not has_lines)
        or bool(re.match(_WEAK_SIGNATURES, sample))
    )
