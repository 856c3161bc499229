"""Any log or table without names, by the numbers of its client's and its time's fields."""

import csv
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, islice

from probds.cli.files.sources import Source
from probds.cli.logs.addresses import address_in, named_client
from probds.cli.logs.requests import Requests, numbered_lines
from probds.cli.logs.times import Moment, moment_at_start, not_a_time

_SAMPLED_LINES = 200
_TIME_WORDS = 6
_CLOCK = re.compile(rb"\d\d?:\d\d")

_Split = Callable[[bytes], list[bytes]]


def _by(separator: str) -> _Split:
    def split(line: bytes) -> list[bytes]:
        if b'"' not in line or separator == "\t":
            return line.split(separator.encode())
        try:
            cells = next(
                csv.reader([line.decode("latin-1")], delimiter=separator, skipinitialspace=True)
            )
        except csv.Error as error:
            raise ValueError(f"bad quoting ({error})") from None
        return [cell.encode("latin-1") for cell in cells]

    return split


_SPLITS: dict[str, _Split] = {
    "tabs": _by("\t"),
    "commas": _by(","),
    "semicolons": _by(";"),
    "bars": _by("|"),
    "blanks": bytes.split,
    "blanks outside of quotes and brackets": re.compile(
        rb'"(?:\\.|[^"\\])*"|\[[^\[\]]*\]|\S+'
    ).findall,
}


def _time_in(fields: list[bytes], numbers: Sequence[int]) -> tuple[Moment, Sequence[int]]:
    """Return the time, and the numbers of the fields that it takes up."""
    text = b" ".join(fields[number - 1].strip() for number in numbers)
    first = numbers[0] - (numbers[0] > 1 and _CLOCK.match(text) is not None)  # after its date
    if b" " in text and (moment := moment_at_start(text)):
        return moment, numbers
    words = [field.strip() for field in fields[first - 1 : first - 1 + _TIME_WORDS]]
    if len(numbers) > 1 or not (moment := moment_at_start(b" ".join(words))):
        raise not_a_time(text)
    size, last, (_, _, whole_size) = len(words[0]), first, moment
    while size < whole_size:
        size, last = size + 1 + len(words[last - first + 1]), last + 1
    return moment, range(first, last + 1)


def _request(fields: list[bytes], client: int, time: Sequence[int]) -> tuple[bytes, Moment]:
    if len(fields) < (last := max(client, *time)):
        raise ValueError(f"it has no field {last}")
    moment, taken = _time_in(fields, time)
    if client in taken:
        raise ValueError(f"field {client} is part of the time")
    return named_client(fields[client - 1].strip()), moment


def _fit(split: _Split, lines: list[bytes], client: int, time: Sequence[int]) -> tuple[int, int]:
    """How many lines it can read, an address counting twice, and how many have enough fields."""
    read = wide = 0
    for line in lines:
        with suppress(ValueError):
            wide += len(fields := split(line)) >= max(client, *time)
            read += 2 if address_in(_request(fields, client, time)[0]) else 1
    return read, 0 if read else wide


def read_numbered_fields(source: Source, client: int, time: Sequence[int]) -> Requests:
    lines = (pair for pair in numbered_lines(source) if not pair[1].startswith(b"#"))
    first = list(islice(lines, _SAMPLED_LINES))
    sample = [line for _, line in first]
    between = max(_SPLITS, key=lambda name: _fit(_SPLITS[name], sample, client, time))
    requests, split = Requests(source), _SPLITS[between]
    requests.taken = f"field {client} between {between}"
    for number, line in chain(first, lines):
        try:
            requests.add(*_request(split(line), client, time))
        except ValueError as error:
            requests.skipped.add(number, error)
    return requests
