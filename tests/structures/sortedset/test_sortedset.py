import gc
import math
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from probds import SortedSet

members = st.sampled_from([b"", b"a", b"a\x00", b"\xff"]) | st.integers(0, 40).map(b"m%d".__mod__)
scores = st.sampled_from([-math.inf, -0.0, 0.0, 1.0, 2.0, math.inf]) | st.floats(allow_nan=False)
indexes = st.none() | st.integers(-30, 30)
ends = st.tuples(st.booleans(), st.booleans())


def within(value, low, high, inclusive):
    return (low is None or low < value or (inclusive[0] and low == value)) and (
        high is None or value < high or (inclusive[1] and high == value)
    )


def in_order(model):
    return sorted(model.items(), key=lambda pair: (pair[1], pair[0]))


class AgainstADict(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.zset, self.model = SortedSet(), {}

    def drop(self, pairs):
        for member, _ in pairs:
            del self.model[member]
        return len(pairs)

    @rule(
        member=members, score=scores, flags=st.sampled_from(["", "nx", "xx", "gt", "lt", "xx gt"])
    )
    def add(self, member, score, flags):
        old = self.model.get(member)
        is_new = self.zset.add(member, score, **dict.fromkeys(flags.split(), True))
        assert is_new == (old is None and "xx" not in flags)
        if is_new or not (old is None or "nx" in flags or ("gt" if score < old else "lt") in flags):
            self.model[member] = score

    @rule(pairs=st.lists(st.tuples(members, scores), max_size=40))
    def update(self, pairs):
        self.zset.update(pairs)
        self.model.update(pairs)

    @rule(member=members, n=st.integers(0, 9) | st.just(2**63 - 1), reverse=st.booleans())
    def around(self, member, n, reverse):
        if member not in self.model:
            with pytest.raises(KeyError):
                self.zset.around(member, n, reverse=reverse)
            return
        pairs = in_order(self.model)[:: -1 if reverse else 1]
        rank = pairs.index((member, self.model[member]))
        expected = [pair for at, pair in enumerate(pairs) if abs(at - rank) <= n]
        assert self.zset.around(member, n, reverse=reverse) == expected

    @rule(member=members, by=scores)
    def incr(self, member, by):
        if math.isnan(total := self.model.get(member, 0) + by):
            with pytest.raises(ValueError, match="NaN"):
                self.zset.incr(member, by)
        else:
            assert self.zset.incr(member, by) == total
            self.model[member] = total

    @rule(member=members)
    def discard(self, member):
        assert self.zset.discard(member) == (self.model.pop(member, None) is not None)

    @rule(start=indexes, stop=indexes, reverse=st.booleans(), remove=st.booleans())
    def by_rank(self, start, stop, reverse, remove):
        expected = in_order(self.model)[:: -1 if reverse else 1][start:stop]
        assert self.zset.range(start, stop, reverse=reverse) == expected
        if remove:
            assert self.zset.remove_range(start, stop, reverse=reverse) == self.drop(expected)

    @rule(
        bounds=st.tuples(st.none() | scores, st.none() | scores),
        inclusive=ends,
        reverse=st.booleans(),
        offset=st.integers(0, 5),
        count=st.none() | st.integers(0, 9),
        remove=st.booleans(),
    )
    def by_score(self, bounds, inclusive, reverse, offset, count, remove):
        expected = [pair for pair in in_order(self.model) if within(pair[1], *bounds, inclusive)]
        assert self.zset.count_by_score(*bounds, inclusive=inclusive) == len(expected)
        page = self.zset.range_by_score(
            *bounds, inclusive=inclusive, reverse=reverse, offset=offset, count=count
        )
        assert page == expected[:: -1 if reverse else 1][offset:][:count]
        if remove:
            assert self.zset.remove_by_score(*bounds, inclusive=inclusive) == self.drop(expected)

    @rule(count=st.integers(0, 3))
    def pop_both_ends(self, count):
        assert self.zset.pop_min(count) == (lowest := in_order(self.model)[:count])
        self.drop(lowest)
        assert self.zset.pop_max(count) == (highest := in_order(self.model)[::-1][:count])
        self.drop(highest)

    @invariant()
    def agrees(self):
        self.zset._check()
        expected = in_order(self.model)
        assert list(self.zset.items()) == expected
        assert self.zset == self.model
        for rank, (member, score) in enumerate(expected):
            assert self.zset.rank(member) == rank
            assert self.zset.rank(member, reverse=True) == len(expected) - 1 - rank
            assert self.zset.rank(member, ties=True) == sum(s < score for _, s in expected)


def test_every_operation_matches_a_dict(small_leaves):
    run_state_machine_as_test(AgainstADict)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("size", [1, 2, 20])
def test_around_every_member_is_cut_at_both_ends(small_leaves, size, reverse):
    model = {b"m%d" % i: i % 3 for i in range(size)}
    zset, pairs = SortedSet(model), in_order(model)[:: -1 if reverse else 1]
    for rank, (member, _) in enumerate(pairs):
        for n in (*range(size + 1), 2**63 - 1):
            assert zset.around(member, n, reverse=reverse) == pairs[max(rank - n, 0) : rank + n + 1]


@pytest.mark.parametrize("spread", [3, 10**6])
def test_full_size_leaves_through_growth_churn_and_shrinking(spread):
    rng, zset, model = random.Random(spread), SortedSet(), {}
    for removals in (0.1, 0.5, 0.98):
        for step in range(40_000):
            member = b"%d" % rng.randrange(12_000)
            if rng.random() < removals:
                assert zset.pop(member, None) == model.pop(member, None)
            else:
                zset[member] = model[member] = rng.randrange(spread)
            if step % 4000 == 0:
                zset._check()
        assert zset.range() == in_order(model)
        assert list(reversed(zset)) == [member for member, _ in reversed(in_order(model))]
        assert zset.nbytes < 200 * len(zset)


def test_text_of_any_length_comes_back_with_an_accent_at_any_place():
    plain = ["abcdefghijklmnopqrstu"[:size] for size in range(20)]
    texts = plain + [text[:at] + "é" + text[at:] for text in plain for at in range(len(text) + 1)]
    zset = SortedSet(zip(texts, range(len(texts)), strict=True))
    assert [member for member, _ in zset.range()] == texts


@pytest.mark.parametrize("read", [SortedSet.range, lambda zset: zset.scan(0, 9999)[1]])
def test_a_collection_does_not_run_half_way_through_a_read(read):
    zset = SortedSet((number, number) for number in range(5000))
    gc.callbacks.append(lambda *_: len(zset) > 4000 and zset.pop_min())
    try:
        pairs = sorted(read(zset))
    finally:
        gc.callbacks.pop()
    assert pairs == [(number, number) for number in range(5000 - len(pairs), 5000)]
    assert gc.isenabled()


@given(st.sets(members), st.none() | members, st.none() | members, ends)
def test_ranges_by_member(small_leaves, present, low, high, inclusive):
    zset = SortedSet(dict.fromkeys(present, 0))
    expected = [(member, 0) for member in sorted(present) if within(member, low, high, inclusive)]
    assert zset.range_by_member(low, high, inclusive=inclusive) == expected
    assert zset.count_by_member(low, high, inclusive=inclusive) == len(expected)
    assert zset.remove_by_member(low, high, inclusive=inclusive) == len(expected)
    assert set(zset) == present - {member for member, _ in expected}


@given(
    st.lists(st.dictionaries(members, scores, min_size=1), min_size=3, max_size=3),
    st.lists(st.sampled_from([0, 1, -2, 0.1]), min_size=3, max_size=3),
    st.sampled_from(["sum", "min", "max"]),
)
def test_set_operations_equal_a_real_servers(real, mappings, weights, aggregate):
    real.flushall()
    for size, (key, mapping) in enumerate(zip("abc", mappings, strict=True)):
        mapping.update({b"pad%d" % i: 1 for i in range(50 * size)})  # equal sizes have no order
        real.zadd(key, mapping)
    first, *others = map(SortedSet, mappings)
    for name in ("union", "intersection"):
        getattr(real, f"z{name[:5]}store")("out", dict(zip("abc", weights, strict=True)), aggregate)
        ours = getattr(first, name)(*others, weights=weights, aggregate=aggregate)
        assert ours.range() == real.zrange("out", 0, -1, withscores=True)
    real.zdiffstore("out", ["a", "b", "c"])
    assert first.difference(*others).range() == real.zrange("out", 0, -1, withscores=True)


@pytest.mark.parametrize("shape", ["uniform", "skewed", "ties", "wide"])
def test_a_bulk_build_sorts_any_scores(shape):
    rng = np.random.default_rng(1)
    values = {
        "uniform": rng.random(30_000),
        "skewed": rng.pareto(0.2, 30_000),
        "ties": rng.integers(-3, 3, 30_000),
        "wide": rng.choice([-1, 1], 30_000) * 10.0 ** rng.integers(-300, 300, 30_000),
    }[shape]
    names = [b"%d" % i for i in rng.integers(0, 25_000, 30_000)]
    zset = SortedSet()
    assert zset.add_many(names, values) == len(set(names))
    zset._check()
    assert zset.range() == in_order(dict(zip(names, values.tolist(), strict=True)))


def test_scan_returns_each_lasting_member_once_while_the_table_grows_and_shrinks():
    zset, seen, cursor, step = SortedSet((i, i) for i in range(3000)), [], 0, 0
    while cursor or not step:
        cursor, pairs = zset.scan(cursor, 20)
        assert len(pairs) < 80
        seen += [member for member, _ in pairs if isinstance(member, int)]
        if (step := step + 1) % 40 == 10:
            zset.update((f"{step}:{i}", -1) for i in range(20_000))
        elif step % 40 == 30:
            zset.remove_by_score(high=-1)
    assert sorted(seen) == list(range(3000))


def test_a_member_keeps_the_type_it_came_with():
    zset = SortedSet([(7, 1), ("8", 2), (bytearray(b"9"), 3), (np.int8(-1), 4), (10**30, 5)])
    zset.update({"7": 1.5, b"8": 2.5, 9: 3.5, "é": 6})
    assert list(zset.copy()) == [7, "8", b"9", -1, 10**30, "é"]
    assert list(zset.values()) == [1.5, 2.5, 3.5, 4, 5, 6]


def test_ranks_with_and_without_ties():
    zset = SortedSet({"a": 10, "b": 10, "c": 5})
    assert [zset.rank(member, reverse=True) for member in "bac"] == [0, 1, 2]
    assert [zset.rank(member, reverse=True, ties=True) for member in "bac"] == [0, 0, 2]


def test_a_score_past_two_to_the_53_rounds_as_documented():
    assert SortedSet({"m": 9007199254740993})["m"] == 9007199254740992
    assert "2**53" in SortedSet.__doc__


@pytest.mark.parametrize("size", [1, 3, 1000])
@pytest.mark.parametrize(
    "change", [lambda z: z.clear(), lambda z: z.incr(0), lambda z: z.incr("x")]
)
def test_a_change_while_iterating_raises(size, change):
    zset = SortedSet((i, i) for i in range(size))
    next(members := iter(zset))
    change(zset)
    with pytest.raises(RuntimeError, match="changed during iteration"):
        next(members)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda z: z.add("b", math.nan), ValueError, "score must not be NaN"),
        (lambda z: z.add("b", "1"), TypeError, "score must be a number, not str"),
        (lambda z: z.add("b", 10**400), ValueError, "score is too large"),
        (lambda z: z.add("b", 1, nx=True, gt=True), ValueError, "nx excludes"),
        (lambda z: z.add(None, 1), TypeError, "str, bytes or int"),
        (lambda z: z.update({"b": 1, "c": math.nan}), ValueError, "NaN"),
        (lambda z: z.update({"b": 1, "c": None}), TypeError, "score must be a number"),
        (lambda z: z.update({"b": 1, 2.5: 1}), TypeError, "not float"),
        (lambda z: z.add_many(["b", "c"], [1]), ValueError, "more members"),
        (lambda z: z.add_many(["b"], [1, 2]), ValueError, "1 members but 2 values"),
        (lambda z: z.rank("b"), KeyError, "b"),
        (lambda z: z.pop("b"), KeyError, "b"),
        (lambda z: z.pop_min(-1), ValueError, "count must be at least 0"),
        (lambda z: z.range_by_score(math.nan), ValueError, "low must not be NaN"),
        (lambda z: z.union(z, weights=[1]), ValueError, "weights must be 2 numbers"),
        (lambda z: z.union(z, aggregate="mean"), ValueError, "aggregate must be"),
        (lambda z: SortedSet().pop_max(), KeyError, "empty"),
    ],
)
def test_bad_input_names_the_cause_and_changes_nothing(call, error, message):
    zset = SortedSet({"a": 1})
    with pytest.raises(error, match=message):
        call(zset)
    assert zset.range() == [("a", 1)]


def test_inclusive_may_be_one_bool_for_both_ends():
    zset = SortedSet({"a": 1, "b": 2, "c": 3})
    assert zset.range_by_score(1, 3, inclusive=False) == [("b", 2)]
    assert zset.count_by_score(1, 3, inclusive=True) == 3
    with pytest.raises(TypeError, match="inclusive must be a bool, or a pair"):
        zset.remove_by_score(1, 3, inclusive="no")
