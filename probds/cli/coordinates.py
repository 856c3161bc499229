"""Longitudes and latitudes as tables have them: which columns, and how they are written."""

import re

import click

from probds.cli.files.headings import Headings, NoColumnError, normalized

_FLAGS = "name them with --lon-column and --lat-column"
_WORDS = {"lon": ("longitude", "long", "lng", "lon"), "lat": ("latitude", "lat")}
_USUAL = {
    "lon": ("lon", "longitude", "lng", "long", "lon_deg", "longitude_deg", "decimalLongitude"),
    "lat": ("lat", "latitude", "lat_deg", "latitude_deg", "decimalLatitude"),
}
_LETTERS = {"lon": "x", "lat": "y"}
_HEMISPHERES = {"lon": "EW", "lat": "NS"}
_SIDES = ("dir", "direction", "hem", "hemisphere", "ns", "ref")
_PART = r"(\d{1,3}(?:\.\d+)?)"
_SEXAGESIMAL = (
    rf"([NSEW]|[-+])? ?{_PART}"
    rf"(?:(?: ?(?:[°º˚:D]|DEG) ?|[ -]){_PART}"
    rf"(?:(?: ?['\u2032\u2019\u00b4:M] ?|[ -]){_PART}"
    rf" ?(?:[\"\u2033\u201d]|['\u2032\u2019\u00b4]{{2}})?"
    r"| ?['\u2032\u2019\u00b4M])?| ?(?:[°º˚D]|DEG))? ?([NSEW])?"
)


def decimal(text: str) -> float:
    return float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").rstrip("° "))


def degrees(text: str, axis: str) -> float:
    """Read decimal degrees, or degrees, minutes and seconds, with a sign or a hemisphere."""
    try:
        return decimal(text)
    except ValueError:
        if not text:
            raise ValueError(f"{axis} is empty") from None
    plain = " ".join(text.replace(",", ".").replace("\N{MINUS SIGN}", "-").split())
    plain = re.sub(r"(m ?[\d.]+)s", r'\1"', plain)  # seconds, not south
    if not (found := re.fullmatch(_SEXAGESIMAL, plain.upper())) or (found[1] and found[5]):
        raise ValueError(f"{axis} {text[:40]!r} is not like 46.948 or 46°56'53\"N")
    side, parts = found[1] or found[5] or "+", [part for part in found.groups()[1:4] if part]
    if side not in _HEMISPHERES[axis] + "+-":
        raise ValueError(f"{axis} {text[:40]!r} has the other coordinate's hemisphere")
    if any(float(part) > 60 for part in parts[1:]) or "." in "".join(parts[:-1]):
        raise ValueError(f"{axis} {text[:40]!r} has impossible minutes or seconds")
    value: float = sum(float(part) / 60**place for place, part in enumerate(parts))
    return -value if side in "SW-" else value


def name_stem(lon_heading: str) -> str:
    """Return "stop_" for "stop_lon", since such a table also has stop_id and stop_name."""
    return re.split("(?i)lon|lng", lon_heading)[0]


def _stems(headings: Headings, axis: str) -> list[tuple[int, tuple[str, str]]]:
    """Return the columns with a word for this axis, and what stands before and after it."""
    word = re.compile("|".join(_WORDS[axis]))
    return [
        (position, (name[: found.start()], name[found.end() :]))
        for position, name in enumerate(normalized(heading[:100]) for heading in headings.names)
        for found in word.finditer(name)
    ]


def _pairs(headings: Headings) -> list[tuple[int, int]]:
    """Return the columns whose names differ only by lon and lat, as stop_lon and stop_lat do."""
    lats = {stem: position for position, stem in _stems(headings, "lat")}
    return [(lon, lats[stem]) for lon, stem in _stems(headings, "lon") if stem in lats]


def _whole(headings: Headings, lon: int, lat: int) -> tuple[int, int]:
    """Refuse a pair whose minutes or hemispheres stand in columns of their own."""
    name = normalized(headings.names[lat])
    stem = re.sub("deg(?:rees)?$", "", name)
    parts = _SIDES + (("min", "minutes") if stem != name else ())
    if (part := headings.find(*(stem + part for part in parts))) is not None:
        raise click.ClickException(
            f"{headings.names[lat]} seems to go on in the column {headings.names[part]}; write "
            "degrees, minutes, seconds and hemisphere in one cell or, if the two columns are "
            f"whole, {_FLAGS}"
        )
    return lon, lat


def coordinate_columns(
    headings: Headings, lon_name: str | None, lat_name: str | None
) -> tuple[int, int]:
    lon = None if lon_name is None else headings.require(lon_name)
    lat = None if lat_name is None else headings.require(lat_name)
    if lon is not None and lat is not None:
        if lon == lat:
            raise click.UsageError("--lon-column and --lat-column name the same column")
        return lon, lat
    pairs = [pair for pair in _pairs(headings) if lon in (None, pair[0]) and lat in (None, pair[1])]
    if (lon is not None or lat is not None) and len(pairs) == 1:
        return pairs[0]
    lon = headings.find(*_USUAL["lon"]) if lon is None else lon
    lat = headings.find(*_USUAL["lat"]) if lat is None else lat
    if lon is not None and lat is not None:
        return _whole(headings, lon, lat)
    lon = headings.find(_LETTERS["lon"]) if lon is None else lon
    lat = headings.find(_LETTERS["lat"]) if lat is None else lat
    if lon is not None and lat is not None:
        pairs.append((lon, lat))
    if len(pairs) > 1:
        named = "; ".join(f"{headings.names[x]} and {headings.names[y]}" for x, y in pairs[:4])
        raise click.ClickException(
            f"several pairs of columns could be the position ({named}); {_FLAGS}"
        )
    if not pairs:
        lacking = ["longitude column"] * (lon is None) + ["latitude column"] * (lat is None)
        raise NoColumnError(" and no ".join(lacking), _FLAGS)
    return _whole(headings, *pairs[0])
