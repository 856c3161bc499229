"""The sorted set's rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.harness import Cells, Growth, Pauses, Row, Side, in_new_process, resident
from bench.inputs import MILLION, long_columns, scattered, shuffled
from probds import SortedSet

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
    from sortedcontainers import SortedList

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
        1.8,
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


def pauses() -> Pauses:
    ids, _, scores = long_columns()
    empty, tied, started = SortedSet(), SortedSet(), SortedSet(x=0)
    yield "An empty sorted set", lambda: empty.add_many(ids, scores)
    yield "The same, all scores equal", lambda: tied.add_many(ids, np.broadcast_to(0, len(ids)))
    yield "A sorted set with a member", lambda: started.add_many(ids, scores)


def bytes_per_member(ours: bool) -> float:
    from sortedcontainers import SortedList

    before, zset, order, scores = resident(), SortedSet(), SortedList(), {}
    for i in range(MILLION):
        member, score = f"user:{i:07}", scattered(i)
        if ours:
            zset[member] = score
        else:
            scores[member] = score
            order.add((score, member))
    return (resident() - before) / MILLION


def memory() -> Cells:
    ours, theirs = (in_new_process(bytes_per_member, side) for side in (True, False))
    compared = f"SortedList and dict: {theirs:.0f} B"
    yield "Sorted set, per 12-byte member", f"{ours:.0f} B", compared, "100 B", "50 B"


def growth(size: int) -> Growth:
    zset = SortedSet()
    return Growth(lambda i: zset.add(i, scattered(i)), lambda i: zset.discard(shuffled(i, size)))


PLACE = 4
SPEED = {"zset": sorted_set}
GROWTH = {SortedSet: growth}
