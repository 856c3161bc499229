"""`probds near`."""

import json
import re
from array import array
from bisect import bisect
from typing import Any, NamedTuple

import click

from probds import GeoIndex, geohash
from probds._native.geohash import metres_in
from probds.cli.coordinates import coordinate_columns, decimal, degrees, name_stem
from probds.cli.files.blocks import Need
from probds.cli.files.headings import Choose, Headings
from probds.cli.files.options import ENCODING, FILE, FORMAT, Reading
from probds.cli.files.sources import opened
from probds.cli.files.tables import TableReader
from probds.cli.output import Skipped, note, print_table


class _Length(NamedTuple):
    amount: float
    unit: str


def _length(_: click.Context, __: click.Parameter, text: str) -> _Length:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}\D*", text.strip()):
        raise click.BadParameter(f"the comma in {text!r} could mean thousands or decimals")
    parts = re.fullmatch(r"((?:\d+[.,]?\d*|[.,]\d+)(?:e\d+)?) ?(m|km|ft|mi)?", text.lower().strip())
    if not parts:
        raise click.BadParameter(f"{text!r} is not a length such as 500m, 50km, 3mi or 90ft")
    return _Length(decimal(parts[1]), parts[2] or "m")


class _Places(NamedTuple):
    positions: GeoIndex
    """A member is an index into `labels`, so that ids may repeat."""
    headings: list[str]
    labels: list[list[bytes]]
    unread: int


def _read_places(path: str, reading: Reading, choose: Choose) -> _Places:
    """`choose` gives the longitude, the latitude, and the columns to show."""
    scores, labels = array("d"), list[list[bytes]]()
    with opened(path, reading) as source:
        skipped = Skipped(source.name, source.unit)
        table = TableReader(choose, Need.NUMBERS).read(source, skipped)
        rows = 0
        for block in table.blocks:
            left_out = [line for line, _ in block.skipped]
            columns = (cells.tolist() for cells in block.columns)
            for line, lon, lat, *label in zip(block.numbers, *columns, strict=True):
                rows += 1
                try:
                    x, y = degrees(lon.decode(), "lon"), degrees(lat.decode(), "lat")
                    scores.append(geohash.encode(lon=x, lat=y))
                except ValueError as error:
                    skipped.add(line, error)
                else:
                    labels.append(label or [b"%d" % (rows + bisect(left_out, line))])
            rows += len(left_out)
    lon_heading, lat_heading, *headings = table.headings
    skipped.report(
        used=len(labels), advice=f" (the columns taken are {lon_heading} and {lat_heading})"
    )
    if not labels:
        raise click.ClickException(f"{source.name} has no rows")
    positions = GeoIndex()
    positions.sorted_set.add_many(range(len(scores)), scores)
    return _Places(positions, headings or ["row"], labels, skipped.count)


@click.command()
@click.argument("path", type=FILE, metavar="TABLE")
@click.option("--lon", type=click.FloatRange(-180, 180), required=True, help="Of the centre.")
@click.option("--lat", type=click.FloatRange(-90, 90), required=True, help="Of the centre.")
@click.option("--radius", callback=_length, required=True, help="Such as 500m, 50km or 3mi.")
@click.option(
    "--id", "id_column", metavar="NAME", help="The column to print.  [default: id, name or row]"
)
@click.option("--lon-column", metavar="NAME", help="The places' longitudes.  [default: by name]")
@click.option("--lat-column", metavar="NAME", help="The places' latitudes.  [default: by name]")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
@FORMAT
@ENCODING
def near(
    path: str,
    lon: float,
    lat: float,
    radius: _Length,
    id_column: str | None,
    lon_column: str | None,
    lat_column: str | None,
    as_json: bool,
    format: str | None,
    encoding: str | None,
) -> None:
    """List the places of a table within a radius, nearest first.

    TABLE is CSV, TSV, JSON Lines or Parquet. Its coordinates are found by their usual names, or as
    a pair such as stop_lon and stop_lat. A row with a bad or out-of-range one is reported and
    skipped. Distances are in the radius's unit, and in JSON in metres.
    """

    def choose(headings: Headings) -> list[int]:
        x, y = coordinate_columns(headings, lon_column, lat_column)
        stem = name_stem(headings.names[x])
        shown = (
            headings.find("id", f"{stem}id") if id_column is None else headings.require(id_column),
            headings.find("name", f"{stem}name"),
        )
        return [x, y, *dict.fromkeys(column for column in shown if column is not None)]

    positions, headings, labels, unread = _read_places(path, Reading(format, encoding), choose)
    metres = metres_in(radius.unit)
    hits = positions.search(lon=lon, lat=lat, radius=radius.amount * metres)
    found = [
        (hit.distance, [cell.decode(errors="backslashreplace") for cell in labels[int(hit.member)]])
        for hit in hits
    ]
    if as_json:
        for distance, label in found:
            place: dict[str, Any] = dict(zip(("id", "name"), label, strict=False))
            click.echo(json.dumps(place | {"distance_m": round(distance, 2)}))
    elif found:
        digits = 3 if metres > 1 else 1
        rows = [(f"{distance / metres:.{digits}f}", *label) for distance, label in found]
        print_table([radius.unit, *headings], rows, numbers=1)
    if not found:
        doubt = f"; {unread:,} more could not be read" if unread else ""
        note(f"none of {len(labels):,} places is within {radius.amount:g} {radius.unit}{doubt}")
