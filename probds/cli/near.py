"""`probds near`."""

import json
import re
from array import array
from typing import Any, NamedTuple

import click

from probds import GeoIndex, geohash
from probds._native.geohash import metres_in
from probds.cli.output import Skipped, note, print_table
from probds.cli.sources import FILE, name_of
from probds.cli.tables import read_table

_LONGITUDE = [
    "lon",
    "longitude",
    "lng",
    "long",
    "lon_deg",
    "longitude_deg",
    "decimalLongitude",
    "x",
]
_LATITUDE = ["lat", "latitude", "lat_deg", "latitude_deg", "decimalLatitude", "y"]


def _number(text: str, name: str) -> float:
    try:
        return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").rstrip("° "))
    except ValueError:
        problem = f"{text[:40]!r} is not a number" if text.strip() else "is empty"
        raise ValueError(f"{name} {problem}") from None


class _Length(NamedTuple):
    amount: float
    unit: str


def _length(_: click.Context, __: click.Parameter, text: str) -> _Length:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}\D*", text.strip()):
        raise click.BadParameter(f"the comma in {text!r} could mean thousands or decimals")
    parts = re.fullmatch(r"((?:\d+[.,]?\d*|[.,]\d+)(?:e\d+)?) ?(m|km|ft|mi)?", text.lower().strip())
    if not parts:
        raise click.BadParameter(f"{text!r} is not a length such as 500m, 50km, 3mi or 90ft")
    return _Length(_number(parts[1], "the radius"), parts[2] or "m")


def _read_places(path: str, id_column: str | None) -> tuple[GeoIndex, list[str], list[list[str]]]:
    """Return the positions, the titles of the columns to show, and each place's cells in those.

    A position's member is an index into the last of these, so that ids may repeat.
    """
    wanted = {"longitude column (lon, lng, longitude, x)": _LONGITUDE}
    wanted["latitude column (lat, latitude, y)"] = _LATITUDE
    if id_column is not None:
        wanted[f"column {id_column!r}"] = [id_column]
    skipped, scores = Skipped(name_of(path)), array("d")
    labels: list[list[str]] = []
    with read_table(path, wanted) as table:
        lon, lat = table.column(_LONGITUDE) or 0, table.column(_LATITUDE) or 0
        named = table.column(["id"] if id_column is None else [id_column]), table.column(["name"])
        shown = list(dict.fromkeys(column for column in named if column is not None))
        for line, row in table.aligned_rows(skipped):
            row_number = len(labels) + skipped.count + 1
            try:
                x, y = _number(row[lon], "lon"), _number(row[lat], "lat")
                scores.append(geohash.encode(lon=x, lat=y))
            except ValueError as error:
                skipped.add(line, error)
            else:
                labels.append([row[column].strip() for column in shown] or [str(row_number)])
    skipped.report(used=len(labels))
    index = GeoIndex()
    index.sorted_set.add_many(range(len(scores)), scores)
    return index, [table.header[column] for column in shown] or ["row"], labels


@click.command()
@click.argument("path", type=FILE, metavar="CSV")
@click.option("--lon", type=click.FloatRange(-180, 180), required=True, help="Of the centre.")
@click.option("--lat", type=click.FloatRange(-90, 90), required=True, help="Of the centre.")
@click.option("--radius", callback=_length, required=True, help="Such as 500m, 50km or 3mi.")
@click.option(
    "--id", "id_column", metavar="NAME", help="The column to print.  [default: id, name or row]"
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object a line.")
def near(
    path: str, lon: float, lat: float, radius: _Length, id_column: str | None, as_json: bool
) -> None:
    """List the places of a CSV file within a radius, nearest first.

    The coordinates are found by their usual column names. A row with a bad or out-of-range one is
    reported and skipped. Distances are in the radius's unit, and in JSON in metres.
    """
    index, titles, labels = _read_places(path, id_column)
    metres = metres_in(radius.unit)
    hits = index.search(lon=lon, lat=lat, radius=radius.amount * metres)
    found = [(hit.distance, labels[int(hit.member)]) for hit in hits]
    if as_json:
        for distance, label in found:
            place: dict[str, Any] = dict(zip(("id", "name"), label, strict=False))
            click.echo(json.dumps(place | {"distance_m": round(distance, 2)}))
    elif found:
        digits = 3 if metres > 1 else 1
        rows = [(f"{distance / metres:.{digits}f}", *label) for distance, label in found]
        print_table([radius.unit, *titles], rows, numbers=1)
    if not found:
        note(f"none of {len(labels):,} places is within {radius.amount:g} {radius.unit}")
