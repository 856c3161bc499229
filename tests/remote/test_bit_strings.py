"""A shared filter on a server without BF.*: each way to send items, against one model."""

import collections
import contextlib
import itertools
import json
from pathlib import Path

import mmh3
import numpy as np
import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st
from redis.backoff import NoBackoff
from redis.retry import Retry

from probds._native import bit_strings
from probds.remote import FilterUnavailable, RedisBloomFilter
from tests import interrupts
from tests.remote.sites import Site, Style, connect

SITES = [
    ("redis", Style(package="valkey")),
    ("redis7", Style(is_async=True, protocol=3, decodes=True)),
    ("valkey", Style(protocol=3, decodes=True)),
    ("redis7-cluster", Style(decodes=True)),
    ("valkey-cluster", Style(is_async=True, protocol=3)),
    ("valkey-cluster", Style(is_async=True, decodes=True, package="valkey")),
    ("valkey-cluster", Style(package="valkey")),
]
# With the settings below, so many items at once take each way.
BATCHES = {"fields": 1, "script": 30, "whole string": 400}
SETTINGS = {"capacity": 50_000, "error_rate": 1e-6, "shards": 2}

each_way = pytest.mark.parametrize("size", BATCHES.values(), ids=BATCHES)


def offsets(item, bits, probes):
    return [1 + mmh3.hash128(item, 1000 + i) % bits for i in range(probes)]


def ones_of(string):
    return set(np.flatnonzero(np.unpackbits(np.frombuffer(string, np.uint8))).tolist())


class Model:
    """The layout in docs/formats.md, with a set of offsets for each shard."""

    def __init__(self, client, name="seen"):
        self._client, self._layout = client, json.loads(client.get(name))["current"]
        self.keys = [f"{name}:{self._layout['id']}:{n}" for n in range(self._layout["shards"])]
        self._ones = [{0} for _ in self.keys]

    def ask(self, numbers, adding=True):
        found = []
        for item in map(str, numbers):
            ones = self._ones[mmh3.hash128(item) % len(self.keys)]
            probes = offsets(item, self._layout["bits"], self._layout["probes"])
            found.append(ones.issuperset(probes))
            ones.update(probes * adding)
        return found

    def is_stored(self):
        strings = [self._client.get(key) for key in self.keys]
        assert {len(string) for string in strings} == {self._layout["bits"] // 8 + 1}
        return list(map(ones_of, strings)) == self._ones


@pytest.fixture(params=SITES, ids=lambda pair: f"{pair[0]}-{pair[1]}")
def site(request, server_named):
    name, style = request.param
    with contextlib.closing(Site(name, server_named(name), style)) as site:
        yield site


@pytest.fixture
def lone(server_named):
    with contextlib.closing(Site("redis", server_named("redis"), Style())) as site:
        yield site


def created(site, client=None, **settings):
    seen = site.blocking(RedisBloomFilter(client or site.client, "seen", **SETTINGS | settings))
    seen.rebuild([])
    return seen, Model(site.plain)


def calls_during(client, call):
    client.config_resetstat()
    call()
    stats = client.info("commandstats").items()
    return collections.Counter({name.partition("_")[2]: each["calls"] for name, each in stats})


items = st.lists(st.binary(max_size=50) | st.sampled_from([b"", b"a"]), max_size=8).map(tuple)


@given(items, st.integers(1, 2**32 - 1) | st.just(2**32 - 1), st.integers(1, 30))
def test_offsets_follow_from_mmh3(items, bits, probes):
    packed = np.frombuffer(bit_strings.packed_offsets(items, bits, probes), "<u4")
    assert packed.tolist() == [at for item in items for at in offsets(item, bits, probes)]


@given(items, st.integers(1, 99), st.integers(1, 3), st.binary(max_size=20), st.booleans())
def test_whole_strings_of_any_length_follow_from_mmh3(items, bits, probes, old, adding):
    each = [offsets(item, bits, probes) for item in items]
    assert ones_of(bit_strings.bit_string(items, bits, probes)) == set().union(*each)
    ones = ones_of(old)
    expected = [ones.union(*each[: n * adding]).issuperset(own) for n, own in enumerate(each)]
    assert bit_strings.found_in_string(old, items, bits, probes, adding) == expected


def test_a_manifest_of_no_bits_is_an_error(lone):
    created(lone)
    manifest = json.loads(lone.plain.get("seen"))
    manifest["current"]["bits"] = 0
    lone.plain.set("seen", json.dumps(manifest))
    for size in BATCHES.values():
        with pytest.raises(ValueError, match="at least one bit"):
            RedisBloomFilter(lone.plain, "seen", 1).update(range(size))


def test_the_first_format_opens_and_takes_more(site):
    stored = json.loads(Path(__file__).with_name("filter-format-1.json").read_text())
    for key, value in stored.items():
        site.plain.set(key, value if key == "seen" else bytes.fromhex(value))
    seen, old = site.make(RedisBloomFilter, "seen", 1), [*range(50), "apple", "é", b"\x00\xff\x80"]
    assert all(map(seen.contains, old))
    assert seen.add_many([*old, *range(50, 90)]).tolist() == [False] * 53 + [True] * 40
    assert seen.contains_many(range(100)).tolist() == [True] * 90 + [False] * 10
    assert site.plain.get("seen").decode() == stored["seen"]


def test_every_way_gives_the_models_answers_and_bytes(site):
    seen, model = created(site)
    random = np.random.default_rng(0)
    for size in BATCHES.values():
        first, second, third = random.integers(3 * size, size=(3, size))
        seen.update(first)
        model.ask(first)
        assert (~seen.add_many(second)).tolist() == model.ask(second)
        assert seen.contains_many(third).tolist() == model.ask(third, adding=False)
    assert model.is_stored()
    assert len(site.stored()) == 3


@pytest.mark.parametrize(
    ("size", "settings", "scripts", "merges"),
    [
        (BATCHES["fields"], {}, 0, 0),
        (BATCHES["script"], {}, 2, 0),
        (BATCHES["whole string"], {}, 2, 2),
        (15 * 1024, {"capacity": 4_000_000, "error_rate": 0.01, "shards": 1}, 15, 0),
    ],
    ids=[*BATCHES, "a string that would hold up the server"],
)
def test_the_way_follows_from_the_sizes(lone, size, settings, scripts, merges):
    seen, _ = created(lone, **settings)
    calls = calls_during(lone.plain, lambda: seen.update(range(size)))
    assert (calls["eval"], calls["bitop"]) == (scripts, merges)


def test_a_shards_items_stay_in_order_over_several_round_trips(lone):
    seen, model = created(lone, capacity=6_000_000, error_rate=0.1)
    batch = np.random.default_rng(0).integers(2000, size=3000)
    found = []
    calls = calls_during(lone.plain, lambda: found.extend(~seen.add_many(batch)))
    assert found == model.ask(batch)
    assert (calls["set"], calls["bitop"]) == (3, 0)  # a receipt for each round trip


def test_a_script_takes_an_offset_that_some_servers_would_write_with_an_exponent(lone):
    layout = {"id": "0", "capacity": 1, "error_rate": 0.1, "shards": 1, "bits": 10**8, "probes": 7}
    lone.plain.set("seen", json.dumps({"format": 1, "current": layout, "next": None}))
    lone.plain.setbit("seen:0:0", 0, 1)
    batch = [*range(20), 1_469_718]
    assert 10**8 in offsets(str(batch[-1]), 10**8, 7)
    assert RedisBloomFilter(lone.plain, "seen", 1).add_many(batch).all()
    assert lone.plain.getbit("seen:0:0", 10**8)


@pytest.mark.parametrize("rate", [0.1, 0.01, 0.001])
def test_a_full_filter_keeps_its_error_rate(lone, rate):
    seen = RedisBloomFilter(lone.plain, "seen", 50_000, rate)
    seen.update(np.arange(50_000))
    assert seen.contains_many(np.arange(50_000)).all()
    assert rate / 2 < seen.contains_many(np.arange(50_000, 250_000)).mean() <= rate


def test_among_racing_writers_an_item_is_new_once_and_none_is_lost(site):
    seen, model = created(site)
    starts = itertools.product(range(0, 1200, 150), BATCHES.values())
    batches = [np.arange(start, start + size) for start, size in starts]
    answers = site.together([lambda batch=batch: seen.target.add_many(batch) for batch in batches])
    new = np.concatenate([batch[is_new] for batch, is_new in zip(batches, answers, strict=True)])
    assert sorted(new) == list(range(1450))
    model.ask(range(1450))
    assert model.is_stored()


@each_way
def test_a_lost_shard_is_an_error_and_stays_one(lone, size):
    seen, model = created(lone)
    lone.plain.delete(*model.keys)
    for _ in range(2):
        for use in (seen.contains_many, seen.update, seen.add_many):
            with pytest.raises(FilterUnavailable):
                use(range(size))
        for key in model.keys:
            lone.plain.setbit(key, 9, 1)  # as another's late write would


@each_way
def test_an_expiry_is_kept(lone, size):
    seen, model = created(lone)
    lone.plain.pexpireat(model.keys[0], 4_000_000_000_123)
    seen.update(range(size))
    assert list(map(lone.plain.pexpiretime, model.keys)) == [4_000_000_000_123, -1]


@pytest.mark.parametrize("flavour", ["redis", "redis7"])
@pytest.mark.parametrize("forbidden", ["@scripting", "bitop", "getrange", "pexpireat"])
def test_a_user_who_may_not_run_a_way_takes_another_from_then_on(server_named, flavour, forbidden):
    with contextlib.closing(Site(flavour, server_named(flavour), Style())) as site:
        _, model = created(site)
        for key in model.keys:
            site.plain.expire(key, 1000)
        site.plain.execute_command(f"ACL SETUSER filler reset on >pw ~seen* +@all -{forbidden}")
        seen = RedisBloomFilter(site.to(site.server, username="filler", password="pw"), "seen", 1)
        for batch in (range(400), range(390, 420), range(410, 810)):
            site.plain.acl_log_reset()
            assert (~seen.add_many(batch)).tolist() == model.ask(batch)
        assert site.plain.acl_log() == []
        assert model.is_stored()
        assert len(site.stored()) == 3
        assert min(map(site.plain.ttl, model.keys)) > 0
        site.plain.acl_deluser("filler")


@each_way
def test_a_user_who_may_only_read_can_look_up_and_is_refused_an_add(lone, size):
    created(lone)[0].update(range(0, size, 2))
    lone.plain.execute_command("ACL SETUSER looker reset on >pw %R~* +@read +@connection")
    seen = RedisBloomFilter(lone.to(lone.server, username="looker", password="pw"), "seen", 1)
    assert seen.contains_many(range(size)).tolist() == [n % 2 == 0 for n in range(size)]
    with pytest.raises(redis.exceptions.NoPermissionError):
        seen.update(range(size))
    lone.plain.acl_deluser("looker")


@pytest.mark.parametrize("site", SITES[3:], indirect=True, ids=lambda pair: str(pair[1]))
def test_a_shard_takes_items_while_its_slot_moves(site):
    seen, model = created(site, shards=1, capacity=20_000)
    slot, owner = site.plain.keyslot(model.keys[0]), site.server.owner(model.keys[0])
    other = next(server for server in site.server.servers if server is not owner)
    source, target = (site.keep(connect(end.port)).execute_command for end in (owner, other))
    target("CLUSTER", "SETSLOT", slot, "IMPORTING", source("CLUSTER", "MYID"))
    source("CLUSTER", "SETSLOT", slot, "MIGRATING", target("CLUSTER", "MYID"))
    try:
        seen.update(range(400))
        model.ask(range(400))
        assert (~seen.add_many(range(300, 700))).tolist() == model.ask(range(300, 700))
    finally:
        for node in (source, target):
            node("CLUSTER", "SETSLOT", slot, "STABLE")
    assert model.is_stored()


@each_way
def test_after_a_lost_reply_no_item_is_lost_or_called_seen(lone, network, size):
    client = lone.to(network.before(lone.server)[0], retry=Retry(NoBackoff(), 3))
    seen, model = created(lone, client)
    network.lose(1)
    seen.update(range(size))
    assert network.mend()
    is_new = None
    network.lose(1)
    with contextlib.suppress(redis.ConnectionError):
        is_new = seen.add_many(range(size, 2 * size))
    assert network.mend()
    assert is_new is None or is_new.all()  # a long request may be cut off before it has run
    model.ask(range(2 * size))
    assert model.is_stored()


@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
def test_an_interrupted_update_leaves_no_key_and_can_be_repeated(lone):
    seen, model = created(lone, capacity=4000, error_rate=0.01, shards=1)
    for n in itertools.count(1):
        batch = range(16 * n, 16 * n + 16)
        was_interrupted = interrupts.control_c(n, lambda batch=batch: seen.target.update(batch))
        assert lone.plain.dbsize() == 2
        calls = calls_during(lone.plain, lambda batch=batch: seen.update(batch))
        model.ask(batch)
        if not was_interrupted:
            break
    assert n > 50
    assert calls["bitop"]
    assert model.is_stored()


def test_a_stream_is_added_as_it_comes_and_up_to_where_it_fails(lone):
    seen = RedisBloomFilter(lone.plain, "seen", 10_000)

    def stream():
        yield from range(4096)
        assert seen.contains_many(range(4096)).all()
        yield from range(4096, 6200)
        raise OSError("the source went away")

    with pytest.raises(OSError, match="went away"):
        seen.update(stream())
    assert seen.contains_many(range(6144)).all()


def test_a_history_of_long_items_is_not_held_whole(redis_site):
    seen, merged_before_the_end = redis_site.make(RedisBloomFilter, "seen", 1000), []

    def history():
        yield from itertools.repeat(bytes(4200), 4096)
        generation = json.loads(redis_site.plain.get("seen"))["next"]
        merged_before_the_end.append(redis_site.plain.bitcount(f"seen:{generation['id']}:0") > 1)

    async def async_history():
        for item in history():
            yield item

    seen.rebuild(async_history() if redis_site.style.is_async else history())
    assert merged_before_the_end == [True]
