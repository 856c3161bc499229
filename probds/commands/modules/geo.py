"""Positions and searches around them. The key is a sorted set of geohash scores."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from probds import geohash
from probds._native.geohash import redis_base32
from probds.commands import errors
from probds.commands.command import GROWS, Module, Trait
from probds.commands.context import Context
from probds.commands.grammar import (
    Choice,
    Flag,
    Float,
    Int,
    Key,
    Many,
    Maybe,
    OneOf,
    Option,
    Switches,
    Text,
    Word,
    Words,
)
from probds.commands.modules.zset.common import (
    CHECKED_SOURCE,
    DESTINATION,
    KEY,
    MEMBER,
    collect,
    find,
    set_scores,
    store,
)
from probds.commands.replies import NULL_ARRAY, CommandError, Reply
from probds.geo import GeoIndex, Hit
from probds.sortedset import SortedSet

module = Module("geo", "Positions on the Earth, in sorted sets.")

Centre = bytes | tuple[float, float]
"""A member, or a longitude and a latitude."""
Shape = tuple[float, str] | tuple[float, float, str] | list[tuple[float, float]]
"""A radius, or a width and a height, and their unit; or a polygon's vertices."""


def check_position(lon: float, lat: float) -> None:
    if abs(lon) > 180 or abs(lat) > geohash.MAX_LATITUDE:
        raise CommandError(f"ERR invalid longitude,latitude pair {lon:f},{lat:f}")


class Vertices(Many):
    """A number and then that many positions, with Valkey's errors."""

    count = Int(
        "num-vertices", least=-(2**31), most=2**31 - 1, error="ERR invalid number of vertices"
    )

    def read(self, words: Words) -> list[object]:
        count = self.count.convert(words.take())
        if not 3 <= count <= words.left // 2:
            raise CommandError("ERR GEOSEARCH BYPOLYGON must have at least 3 vertices")
        vertices: list[object] = []
        for _ in range(count):
            lon, lat = (axis.convert(words.take()) for axis in POINT)
            check_position(lon, lat)
            vertices.append((lon, lat))
        return vertices

    def syntax(self) -> str:
        return f"{self.count.name} {super().syntax()}"

    def describe(self) -> dict[str, object]:
        arguments = [self.count.describe(), super().describe()]
        return {"name": "polygon", "type": "block", "arguments": arguments}


SCORES_END = 2**54
DEGREE = math.pi / 180
POINT = (Float("longitude"), Float("latitude"))
UNIT = Choice(
    "unit", ["M", "KM", "FT", "MI"], error="ERR unsupported unit provided. please use M, KM, FT, MI"
)
RADIUS = (Float("radius", error="ERR need numeric radius"), UNIT)
BOX = (
    Float("width", error="ERR need numeric width"),
    Float("height", error="ERR need numeric height"),
    UNIT,
)
AREA = (
    OneOf("centre", Option("FROMMEMBER", MEMBER), Option("FROMLONLAT", *POINT)),
    OneOf(
        "shape",
        Option("BYRADIUS", *RADIUS),
        Option("BYBOX", *BOX),
        Option("BYPOLYGON", Vertices(*POINT)),
    ),
)
ORDER_AND_COUNT: tuple[OneOf | Option | Word, ...] = (
    OneOf("order", Flag("ASC"), Flag("DESC"), last_wins=True),
    Int("COUNT", least=1, range_error="ERR COUNT must be > 0"),
    Flag("ANY"),
)
EXTRAS = (Flag("WITHDIST"), Flag("WITHHASH"), Flag("WITHCOORD"))
STORING = OneOf(
    "into", Option("STORE", Key("key")), Option("STOREDIST", Key("key")), last_wins=True
)
NO_EXTRAS = "is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
FOUND = "the members; with extras, each as an array of member, distance, score and position"
SEARCH_TIME = "O(log N + members near the area)"


def score_of(zset: SortedSet, member: bytes) -> float | None:
    """Return a member's score if it has one that is a position, which ZADD does not ensure."""
    score = zset.get(member)
    return score if score is not None and 0 <= score < SCORES_END else None


def format_distance(distance: float) -> bytes:
    return b"%d.%04d" % divmod(round(distance * 10000), 10000)


@module.command(
    "GEOADD",
    flags=GROWS,
    args=[KEY, Switches("NX", "XX", "CH"), Many(*POINT, MEMBER)],
    reply="members added, or with CH also those moved",
    complexity="O(log N) a member",
)
def add(
    db: Context, key: bytes, switches: set[str], places: list[tuple[float, float, bytes]]
) -> Reply:
    """Set members' positions. Latitudes reach 85.05112878 either way."""
    if switches >= {"nx", "xx"}:
        raise CommandError(errors.SYNTAX)
    pairs = []
    for lon, lat, member in places:
        check_position(lon, lat)
        pairs.append((float(geohash.encode(lon=lon, lat=lat)), member))
    return set_scores(db, key, pairs, switches)


@module.command(
    "GEOPOS",
    args=[KEY, Many(MEMBER, optional=True)],
    reply="longitude and latitude of each, or null",
    complexity="O(1) a member",
)
def positions(db: Context, key: bytes, members: list[bytes]) -> Reply:
    """Return members' positions."""
    zset = find(db, key)
    scores = [score_of(zset, member) for member in members]
    return [NULL_ARRAY if score is None else list(geohash.decode(score)) for score in scores]


@module.command(
    "GEOHASH",
    args=[KEY, Many(MEMBER, optional=True)],
    reply="11 characters for each, or null",
    complexity="O(1) a member",
)
def hashes(db: Context, key: bytes, members: list[bytes]) -> Reply:
    """Return members' positions as standard geohash strings."""
    zset = find(db, key)
    scores = [score_of(zset, member) for member in members]
    return [None if score is None else redis_base32(score).encode() for score in scores]


@module.command(
    "GEODIST", args=[KEY, MEMBER, MEMBER, Maybe(UNIT)], reply="the distance to 4 decimals, or null"
)
def distance(db: Context, key: bytes, member: bytes, other: bytes, unit: str | None) -> Reply:
    """Return the distance between two members, in metres unless a unit is given."""
    zset = find(db, key)
    if score_of(zset, member) is None or score_of(zset, other) is None:
        return None
    return format_distance(GeoIndex(zset).distance(member, other, unit=unit or "m"))


def centre_of(vertices: list[tuple[float, float]]) -> tuple[float, float]:
    """Return the direction of the vertices' mean in space, which Valkey measures from."""
    x = y = z = 0.0
    for lon, lat in vertices:
        x += math.cos(lat * DEGREE) * math.cos(lon * DEGREE)
        y += math.cos(lat * DEGREE) * math.sin(lon * DEGREE)
        z += math.sin(lat * DEGREE)
    return math.atan2(y, x) / DEGREE, math.atan2(z, math.hypot(x, y)) / DEGREE


def area_of(centre: Centre, shape: Shape) -> dict[str, Any]:
    """Return the arguments of `GeoIndex.search`, or of its like for a polygon."""
    if isinstance(shape, list):
        polygon = {"type": "Polygon", "coordinates": [[*shape, shape[0]]]}
        return {"polygon": polygon, "lon": centre[0], "lat": centre[1]}
    area: dict[str, Any] = {"member": centre}
    if not isinstance(centre, bytes):
        check_position(*centre)
        area = {"lon": centre[0], "lat": centre[1]}
    if len(shape) == 2:
        if shape[0] < 0:
            raise CommandError("ERR radius cannot be negative")
        return {**area, "radius": shape[0], "unit": shape[1]}
    if min(shape[:2]) < 0:
        raise CommandError("ERR height or width cannot be negative")
    return {**area, "width": shape[0], "height": shape[1], "unit": shape[2]}


def find_hits(
    zset: SortedSet, area: dict[str, Any], descending: bool, count: int | None, any_match: bool
) -> Iterable[Hit]:
    if any_match and count is None:
        raise CommandError("ERR the ANY argument requires COUNT argument")
    if not zset:
        return []
    if "member" in area and score_of(zset, area["member"]) is None:
        raise CommandError("ERR could not decode requested zset member")
    index = GeoIndex(zset)
    search = index._search_polygon if "polygon" in area else index.search
    hits = search(**area, count=None if descending and not any_match else count)
    ranks = range(len(hits))
    return (hits[rank] for rank in ranks[::-1][:count]) if descending else hits


def search(
    db: Context,
    key: bytes,
    centre: Centre,
    shape: Shape,
    *,
    order: tuple[str, bool] | None = None,
    count: int | None = None,
    any: bool = False,
    into: tuple[str, bytes] | None = None,
    **extras: bool,
) -> Reply:
    zset = find(db, key)
    area = area_of(centre, shape)
    if into and extras:
        raise CommandError(f"ERR STORE option in GEORADIUS {NO_EXTRAS}")
    hits = find_hits(zset, area, order == ("desc", True), count, any)
    if into:
        by_distance = into[0] == "storedist"
        scored = ((hit.member, hit.distance if by_distance else zset[hit.member]) for hit in hits)
        return store(db, into[1], collect(db, scored))
    if not extras:
        return [hit.member for hit in hits]
    rows: list[list[Reply]] = []
    for hit in hits:
        row: list[Reply] = [hit.member]
        rows.append(row)
        if "withdist" in extras:
            row.append(format_distance(hit.distance))
        if "withhash" in extras:
            row.append(int(zset[hit.member]))
        if "withcoord" in extras:
            row.append([hit.lon, hit.lat])
    return rows


def take_area(options: dict[str, Any]) -> tuple[Centre, Shape]:
    if options.get("shape", [None])[0] == "bypolygon":
        if "centre" in options:
            raise CommandError(errors.SYNTAX)
        vertices = options.pop("shape")[1]
        return centre_of(vertices), vertices
    needed = {"centre": "FROMMEMBER or FROMLONLAT", "shape": "BYRADIUS and BYBOX"}
    for name, keywords in needed.items():
        if name not in options:
            raise CommandError(f"ERR exactly one of {keywords} can be specified for {{name}}")
    return options.pop("centre")[1], options.pop("shape")[1]


@module.command(
    "GEOSEARCH",
    flags=Trait.ECHOES,
    args=[CHECKED_SOURCE],
    options=[*AREA, *ORDER_AND_COUNT, *EXTRAS],
    fewest=6,
    reply=FOUND,
    complexity=SEARCH_TIME,
)
def search_area(db: Context, key: bytes, **options: Any) -> Reply:
    """Find the members in a shape, nearest first. A circle or a box needs a centre.

    A polygon takes none: its distances are in metres, from the mean of its vertices.
    """
    centre, shape = take_area(options)
    return search(db, key, centre, shape, **options)


@module.command(
    "GEOSEARCHSTORE",
    flags=GROWS | Trait.ECHOES,
    args=[DESTINATION, CHECKED_SOURCE],
    options=[*AREA, *ORDER_AND_COUNT, Flag("STOREDIST"), *(extra.hidden() for extra in EXTRAS)],
    fewest=7,
    reply="members stored",
    complexity=SEARCH_TIME,
)
def store_area(
    db: Context, destination: bytes, source: bytes, *, storedist: bool = False, **options: Any
) -> Reply:
    """Store what GEOSEARCH would find, with positions as scores or, with STOREDIST, distances."""
    if options.keys() & {extra.parameter for extra in EXTRAS}:
        raise CommandError(f"ERR GEOSEARCHSTORE {NO_EXTRAS}")
    centre, shape = take_area(options)
    into = "storedist" if storedist else "store", destination
    return search(db, source, centre, shape, into=into, **options)


def around_position(
    db: Context, key: bytes, lon: float, lat: float, radius: float, unit: str, **options: Any
) -> Reply:
    """GEOSEARCH in a circle around a position."""
    return search(db, key, (lon, lat), (radius, unit), **options)


def around_member(
    db: Context, key: bytes, member: bytes, radius: bytes, unit: bytes, **options: Any
) -> Reply:
    """GEOSEARCH in a circle around a member."""
    # Redis does not read the radius when there is no key.
    shape = (RADIUS[0].convert(radius), UNIT.convert(unit)) if find(db, key) else (0.0, "m")
    return search(db, key, member, shape, **options)


def declare_radius(name: str, handler: Callable[..., Reply], circle: Sequence[Word]) -> None:
    declare = partial(module.command, args=[CHECKED_SOURCE, *circle], complexity=SEARCH_TIME)
    options = [*ORDER_AND_COUNT, *EXTRAS]
    found_or_stored = "as GEOSEARCH, or members stored"
    declare(name, flags=GROWS, options=[*options, STORING], reply=found_or_stored)(handler)
    declare(f"{name}_RO", options=options, reply="as GEOSEARCH")(handler)


declare_radius("GEORADIUS", around_position, [*POINT, *RADIUS])
declare_radius("GEORADIUSBYMEMBER", around_member, [MEMBER, Text("radius"), Text(UNIT.syntax())])
