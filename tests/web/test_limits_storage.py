import asyncio
import os
import pickle
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import limits
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from limits.errors import ConfigurationError, StorageError
from limits.storage import MemoryStorage, storage_from_string
from limits.strategies import STRATEGIES

import probds.limits_storage  # noqa: F401
from probds.shared import SharedLimiter
from tests.cli.conftest import run
from tests.models import Clock
from tests.platforms import IS_WINDOWS
from tests.shared import layout
from tests.shared.processes import together

strategies = pytest.mark.parametrize("strategy", STRATEGIES)
ITEMS = limits.parse_many("3/second; 10 per 4 seconds; 40/minute; 0/hour")


@pytest.fixture(params=["in process", "in a file"])
def url(request, tmp_path):
    return "probds://" if request.param == "in process" else f"probds://{tmp_path}/my%20limits"


@pytest.fixture
def clock(monkeypatch):
    """The memory storage's timer is kept from running, since it moves an edge by chance."""
    monkeypatch.setattr(threading.Timer, "start", lambda _: None)
    monkeypatch.setattr(time, "time", clock := Clock(1.7e9))
    return clock


def compare(url, strategy, clock, steps):
    storage = storage_from_string(url)
    storage.reset()
    ours, theirs = STRATEGIES[strategy](storage), STRATEGIES[strategy](MemoryStorage())
    for pause, call, item, key, cost in steps:
        clock.sleep(pause)
        options = {} if call == "clear" else {"cost": cost}
        got, want = (getattr(each, call)(item, key, **options) for each in (ours, theirs))
        assert got == want
        got, want = (each.get_window_stats(item, key) for each in (ours, theirs))
        assert got.remaining == want.remaining
        assert got.reset_time == want.reset_time or want.remaining == item.amount


PAUSES, CALLS = [0, 0, 0, 0.1, 0.25, 1, 4, 60], ["hit"] * 8 + ["test", "clear"]
CHOICES = PAUSES, CALLS, ITEMS, ["a", "a", "é" * 300], [1, 1, 1, 2, 7, 0]


@strategies
@settings(max_examples=50)
@given(
    start=st.sampled_from([600, 1.7e9, 1.7e9 + 0.1]),
    steps=st.lists(st.tuples(*map(st.sampled_from, CHOICES)), min_size=20, max_size=80),
)
def test_it_answers_as_the_memory_storage_does(url, strategy, clock, start, steps):
    clock.now = start
    compare(url, strategy, clock, steps)


@strategies
def test_a_long_run_over_many_keys_does_too(url, strategy, clock):
    rng, choices = random.Random(1), ([0, 0, 0.01], CALLS, ITEMS, range(30), [1, 1, 2, 7])
    compare(url, strategy, clock, [tuple(map(rng.choice, choices)) for _ in range(6000)])


@strategies
def test_the_async_storage_answers_as_the_blocking_one(url, strategy, clock):
    blocking = STRATEGIES[strategy](storage_from_string("probds://"))
    ours = limits.aio.strategies.STRATEGIES[strategy](storage_from_string(f"async+{url}"))

    async def calls():
        for call in ["hit", "hit", "test", "hit", "hit", "get_window_stats", "clear", "hit"]:
            clock.sleep(0.125)
            assert await getattr(ours, call)(ITEMS[0]) == getattr(blocking, call)(ITEMS[0])
        return await ours.storage.check(), await ours.storage.reset(), await ours.storage.reset()

    assert asyncio.run(calls()) == (True, 1, 0)


@strategies
def test_racing_workers_get_exactly_the_limit(url, strategy):
    limiter, item = STRATEGIES[strategy](storage_from_string(url)), limits.parse("3000/90 years")

    def hits(_):
        return sum(limiter.hit(item) for _ in range(2000))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(hits, range(4)) if url == "probds://" else together(hits)) == 3000


@strategies
def test_a_clock_that_steps_back_admits_nothing_extra(url, strategy, clock):
    limiter = STRATEGIES[strategy](storage_from_string(url))
    assert limiter.hit(ITEMS[0], cost=2)
    clock.sleep(-30)
    assert [limiter.hit(ITEMS[0]) for _ in "ab"] == [True, False]
    clock.sleep(30.5)
    assert not limiter.hit(ITEMS[0])


@strategies
def test_idle_keys_room_is_used_again(url, strategy, clock):
    limiter = STRATEGIES[strategy](storage := storage_from_string(url))
    for key in range(20_000):
        clock.sleep(0.01)
        assert limiter.hit(ITEMS[0], key)
    assert storage._counters.nbytes < 100_000


def test_a_file_outlives_its_workers_and_a_reboot_and_probds_info_reads_it(tmp_path):
    url, item = f"probds://{tmp_path}/limits?mode=640", limits.parse("5/90 years")
    storage = pickle.loads(pickle.dumps(storage_from_string(url)))
    assert all(kind(storage).hit(item, cost=4) for kind in STRATEGIES.values())
    storage._counters.close()
    layout.reboot(tmp_path / "limits")
    assert b"3" in run("info", tmp_path / "limits").stdout.split()
    limiters = [kind(storage_from_string(url)) for kind in STRATEGIES.values()]
    assert [each.get_window_stats(item).remaining for each in limiters] == [1, 1, 1]
    assert IS_WINDOWS or (tmp_path / "limits").stat().st_mode & 0o777 == 0o640


def test_a_full_or_cut_file_is_a_storage_error(tmp_path):
    storage = storage_from_string(f"probds://{tmp_path}/f", max_size=1 << 14, wrap_exceptions=True)
    with pytest.raises(StorageError, match="max_size"):
        all(storage.incr(str(key), 60) for key in range(10_000))
    assert (storage.incr("0", 60), storage.check()) == (2, True)
    if IS_WINDOWS:  # which cuts no file that is mapped
        layout.write(tmp_path / "f", 0, bytes(4096))
    else:
        os.truncate(tmp_path / "f", 0)
    assert not storage.check()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("probds://limits", "three slashes"),
        ("async+probds://localhost:6379/0", "three slashes"),
        ("probds:limits", "three slashes"),
        ("probds://{}/a#b", "three slashes"),
        ("probds://?max_size=99999", "no option 'max_size'"),
        ("probds://{}/new?size=1", "no option 'size'"),
        ("probds://{}/new?max_size=1", "max_size must be"),
        ("probds://{}/new?mode=rw", "mode must be"),
        ("probds://{}/missing/new", "No such file or directory"),
        ("probds://{}", "Permission denied" if IS_WINDOWS else "Is a directory"),
        ("probds://{}/limiter", "holds a SharedLimiter"),
    ],
)
def test_a_bad_url_is_explained(tmp_path, url, message):
    SharedLimiter(tmp_path / "limiter", "1/second").close()
    with pytest.raises(ConfigurationError, match=message):
        storage_from_string(url.format(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == ["limiter"]


def test_a_path_may_be_written_as_in_a_file_url(tmp_path):
    storage_from_string((tmp_path / "my limits").as_uri().replace("file", "probds", 1))
    assert [path.name for path in tmp_path.iterdir()] == ["my limits"]


@strategies
def test_a_bad_cost_or_key_charges_nothing(url, strategy):
    limiter = STRATEGIES[strategy](storage := storage_from_string(url))
    for cost, error in [(-1, ValueError), (0.5, TypeError), (None, TypeError), (2**63, ValueError)]:
        with pytest.raises(error, match="cost must be"):
            limiter.hit(ITEMS[0], cost=cost)
    with pytest.raises(ValueError, match="at most 65,535 bytes"):
        limiter.hit(ITEMS[0], "x" * 70_000)
    assert storage.reset() == 0
