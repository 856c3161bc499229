"""The sorted set, the geo index and the limiter beside their peers."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import geohashr
import limits
import numpy as np
from numpy.typing import NDArray
from scipy.spatial import cKDTree
from sortedcontainers import SortedList

from bench.harness import Row, Side, each
from bench.inputs import MILLION, cities
from probds import GeoIndex, SlidingWindowLimiter, SortedSet, geohash

EARTH_KM = 6372.797560856
Pairs = list[tuple[str, float]]


def set_ours(zset: SortedSet, pairs: Pairs) -> None:
    for member, score in pairs:
        zset[member] = score


def set_theirs(peer: tuple[Any, dict[str, float]], pairs: Pairs) -> None:
    order, scores = peer
    for member, score in pairs:
        if (old := scores.get(member)) is not None:
            order.remove((old, member))
        scores[member] = score
        order.add((score, member))


def sorted_set() -> Iterator[Row]:
    rng, sample = np.random.default_rng(0), 200_000
    members = [f"user:{i:07}" for i in rng.permutation(MILLION).tolist()]
    pairs = list(zip(members, rng.random(MILLION).tolist(), strict=True))
    lowest, peer_name = min(pairs, key=lambda pair: pair[1]), "SortedList and dict"
    zset, order, scores = SortedSet(), SortedList(), dict[str, float]()
    set_ours(zset, pairs)
    set_theirs((order, scores), pairs)

    def row(work: str, items: int, ours: Side, theirs: Side, bar: float, goal: float) -> Row:
        return Row(f"Sorted set, {work}", items, ours, [theirs], bar, goal, rounds=5)

    yield row(
        "insert",
        MILLION,
        Side("probds", lambda z: set_ours(z, pairs), lambda z: z.pop_min() == lowest, SortedSet),
        Side(
            peer_name,
            lambda peer: set_theirs(peer, pairs),
            lambda peer: peer[0][0] == lowest[::-1],
            lambda: (SortedList(), {}),
        ),
        3.5,
        8,
    )
    asked = [members[i] for i in rng.integers(0, MILLION, sample).tolist()]
    ranks = np.searchsorted(np.sort([s for _, s in pairs]), [scores[m] for m in asked]).tolist()
    yield row(
        "rank",
        sample,
        Side("probds", lambda _: [zset.rank(m) for m in asked], ranks.__eq__),
        Side(peer_name, lambda _: [order.bisect_left((scores[m], m)) for m in asked], ranks.__eq__),
        3.5,
        8,
    )

    starts = rng.integers(0, MILLION - 10, sample).tolist()
    is_total = sum(order[start + 9][0] for start in starts).__eq__
    yield row(
        "range of 10",
        sample,
        Side("probds", lambda _: sum(zset.range(i, i + 10)[9][1] for i in starts), is_total),
        Side(peer_name, lambda _: sum(order[i : i + 10][9][0] for i in starts), is_total),
        1.5,
        3,
    )

    def changes() -> Pairs:
        return list(zip(asked, rng.random(sample).tolist(), strict=True))

    yield row(
        "update",
        sample,
        Side(
            "probds",
            lambda new: set_ours(zset, new),
            lambda new: zset[asked[-1]] == new[-1][1],
            changes,
        ),
        Side(
            peer_name,
            lambda new: set_theirs((order, scores), new),
            lambda new: new[-1][::-1] in order and len(order) == MILLION,
            changes,
        ),
        3.5,
        8,
    )


def geohashes() -> Iterator[Row]:
    _, lon, lat = cities()
    # Few enough pairs to stay in the cache, or fetching them would cost as much as encoding.
    points = list(zip(lon[-5000:].tolist(), lat[-5000:].tolist(), strict=True))
    points = (points * (len(lon) // len(points) + 1))[-len(lon) :]

    def ours(_: None) -> int:
        encode = geohash.encode
        for x, y in points:
            cell = encode(lon=x, lat=y)
        return cell

    def theirs(_: None) -> str:
        encode = geohashr.encode
        for x, y in points:
            cell: str = encode(y, x)
        return cell

    def is_last(position: Any) -> bool:
        return math.dist(position, points[-1]) < 1e-5

    def peer() -> Side:
        return Side("geohashr", theirs, lambda cell: is_last(geohashr.decode(cell)[::-1]))

    one = Side("probds", ours, lambda cell: is_last(geohash.decode(cell)))
    many = Side(
        "probds",
        lambda _: geohash.encode_many(lon=lon, lat=lat),
        lambda cells: is_last(geohash.decode(cells[-1])),
    )
    yield Row("Geohash `encode`", len(points), one, [peer()], 2, 3, rounds=15)
    yield Row("Geohash `encode_many`", len(points), many, [peer()], 20, 60, rounds=15)


def unit_vectors(lon: NDArray[np.float64], lat: NDArray[np.float64]) -> NDArray[np.float64]:
    x, y = np.radians(lon), np.radians(lat)
    return np.column_stack([np.cos(y) * np.cos(x), np.cos(y) * np.sin(x), np.sin(y)])


def geo() -> Iterator[Row]:
    names, lon, lat = cities()
    vectors = unit_vectors(*geohash.decode_many(geohash.encode_many(lon=lon, lat=lat)))
    yield Row(
        "Geo `add_many`",
        len(names),
        Side("probds", lambda g: g.add_many(names, lon=lon, lat=lat), len(names).__eq__, GeoIndex),
        [Side("scipy cKDTree", lambda _: cKDTree(vectors).n, len(names).__eq__)],
        1,
        3.3,
    )
    index, tree = GeoIndex(), cKDTree(vectors)
    index.add_many(names, lon=lon, lat=lat)
    chosen = np.random.default_rng(0).integers(0, len(names), 5000)
    centres = list(zip(lon[chosen].tolist(), lat[chosen].tolist(), strict=True))
    centre_vectors = list(unit_vectors(lon[chosen], lat[chosen]))

    def ours(km: float, _: None) -> list[int]:
        return [len(index.search(lon=x, lat=y, radius=km, unit="km")) for x, y in centres]

    def ours_listed(km: float, _: None) -> list[int]:
        return [len(index.search(lon=x, lat=y, radius=km, unit="km").members) for x, y in centres]

    def ours_as_objects(km: float, _: None) -> list[int]:
        return [len(list(index.search(lon=x, lat=y, radius=km, unit="km"))) for x, y in centres]

    def theirs(km: float, _: None) -> list[int]:
        chord = 2 * math.sin(km / EARTH_KM / 2)
        return [len(tree.query_ball_point(centre, chord)) for centre in centre_vectors]

    for km, search, how, bar, goal in [
        (1, ours, "", 4, 10),
        (10, ours, "", 3, 8),
        (100, ours, "", 1.2, 4),
        (100, ours_listed, ", then `.members`", None, None),
        (100, ours_as_objects, ", then every `Hit`", None, None),
    ]:
        counts = theirs(km, None)
        yield Row(
            f"Radius {km} km ({np.mean(counts):.0f} hits){how}",
            len(centres),
            Side("probds", functools.partial(search, km), counts.__eq__),
            [Side("scipy cKDTree", functools.partial(theirs, km), counts.__eq__)],
            bar,
            goal,
        )


def limiter() -> Iterator[Row]:
    keys = [f"198.18.{i // 250}.{i % 250}" for i in range(1000)] * 100
    rate = limits.parse("100/minute")

    def theirs(peer: Any) -> None:
        hit = peer.hit
        for key in keys:
            hit(rate, key)

    yield Row(
        "Limiter `allow`, admitted",
        len(keys),
        Side(
            "probds",
            lambda ours: each(ours.allow, keys),
            lambda ours: ours.peek(keys[-1]).remaining == 0,
            lambda: SlidingWindowLimiter(100, 60),
        ),
        [
            Side(
                "limits, moving window",
                theirs,
                lambda peer: peer.get_window_stats(rate, keys[-1]).remaining == 0,
                lambda: limits.strategies.MovingWindowRateLimiter(limits.storage.MemoryStorage()),
            )
        ],
        20,
        60,
    )
