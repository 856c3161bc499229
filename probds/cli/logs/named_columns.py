"""Any log or table with named columns."""

from collections.abc import Sequence

from probds.cli.files.blocks import Need
from probds.cli.files.headings import Headings, NoColumnError, normalized
from probds.cli.files.sources import Source
from probds.cli.files.tables import TableReader
from probds.cli.logs.addresses import named_client
from probds.cli.logs.requests import Requests
from probds.cli.logs.times import not_a_time, recent_moment


def _position(headings: Headings, name: str) -> int:
    if name.isdecimal() and headings.find(name) is None:
        if not 1 <= int(name) <= len(headings.names):
            raise NoColumnError(f"column {name}")
        return int(name) - 1
    return headings.require(name)


def read_named_columns(source: Source, client: str, time: Sequence[str]) -> Requests:
    def choose(headings: Headings) -> list[int]:
        """The client, the time as it was named, and then any columns called date and time."""
        positions = [_position(headings, name) for name in (client, *time)]
        if len(time) == 1 and normalized(headings.names[positions[1]]) in ("date", "time"):
            positions += [
                found for half in ("date", "time") if (found := headings.find(half)) is not None
            ]
        return positions

    requests = Requests(source)
    table = TableReader(choose, Need.NUMBERS).read(source, requests.skipped)
    requests.taken = f"column {table.headings[0]!r}"
    for block in table.blocks:
        columns = (cells.tolist() for cells in block.columns)
        for number, name, *parts in zip(block.numbers, *columns, strict=True):
            text = b" ".join(parts[: len(time)])
            try:
                if not (
                    moment := recent_moment(text) or recent_moment(b" ".join(parts[len(time) :]))
                ):
                    raise not_a_time(text)
                requests.add(named_client(name), moment)
            except ValueError as error:
                requests.skipped.add(number, error)
    return requests
