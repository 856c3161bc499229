"""What a directory holds after restarts, kills, damage and full disks."""

import itertools
import random
import shutil
import signal
from contextlib import suppress
from pathlib import Path

import pytest
import redis

from probds.commands import STRING, WRITE, CommandTable, Engine, Key, Module, Text
from probds.hosts.server import Limits, Server, frames
from probds.hosts.server.directory import Directory
from probds.storage import FormatError
from tests.platforms import limits_resources, resource, signal_named
from tests.server.harness import ServerProcess, client, figures, opened, run

FIXTURE = Path(__file__).with_name("directory-v1")
WRITES = """
    SET text hello
    SET brief v PX 5000
    APPEND text !
    PFADD visitors ann bo
    PFCOUNT visitors
    BF.INSERT seen CAPACITY 2 ITEMS a b c
    BF.RESERVE fixed 0.1 10 NONSCALING
    ZADD board 1.5 ann 3 bo
    BF.REBUILD fixed board
    GEOADD places 2.2945 48.8584 tower
    RL.HIT window 3 60000 COST 2
    RL.GCRA bucket 3 60000 COST 2
"""
READS = """
    GET text
    PTTL brief
    GET visitors
    BF.SCANDUMP seen 0
    BF.SCANDUMP seen 9
    BF.MEXISTS fixed ann bo
    ZRANGE board 0 -1 WITHSCORES
    GEOHASH places tower
    RL.PEEK window 3 60000 COST 2
    RL.GCRA bucket 3 60000 COST 2
    PTTL window
    DBSIZE
"""


@pytest.mark.parametrize("snapshot", [False, True])
@pytest.mark.parametrize("fsync", ["always", "everysec", "no"])
def test_keys_windows_and_expiries_survive_a_restart(tmp_path, clock, db, snapshot, fsync):
    run(db, WRITES)
    with opened(tmp_path, clock=clock, fsync=fsync) as durable:
        run(durable, WRITES)
        if snapshot:
            durable.save()
    clock.ms += 1234
    with opened(tmp_path, clock=clock) as durable:
        assert run(durable, READS) == run(db, READS)
        assert durable.pttl("brief") == 5000 - 1234


@pytest.mark.parametrize("snapshot", [False, True])
def test_a_top_list_survives_a_restart_and_goes_on_alike(tmp_path, db, snapshot):
    items = " ".join(str(number**2 % 31) for number in range(200))
    before = f"TOP.RESERVE t 3 COUNTERS 8\nTOP.ADD t {items}\nTOP.DECAY t 0.9"
    after = f"TYPE t\nTOP.ADD t {items}\nTOP.LIST t\nTOP.INFO t"
    run(db, before)
    with opened(tmp_path) as durable:
        run(durable, before)
        if snapshot:
            durable.save()
    with opened(tmp_path) as durable:
        assert run(durable, after) == run(db, after)


def test_a_directory_of_format_1_still_opens(tmp_path, clock, db):
    """The fixture is WRITES, then SAVE, then WRITES less BF.RESERVE, at the clock's first time."""
    run(db, WRITES + WRITES.replace("BF.RESERVE fixed 0.1 10 NONSCALING", "PING").strip())
    with opened(shutil.copytree(FIXTURE, tmp_path / "copy"), clock=clock) as durable:
        assert run(durable, READS) == run(db, READS)


LARGE_WRITES = [
    ("BF.RESERVE", "wide", 0.001, 200_000),
    ("BF.MADD", "wide", *range(100)),
    ("SETRANGE", "edited", 300_000, "end"),
    ("SET", "whole", "ab" * 150_000),
    ("ZADD", "long", *(word for n in range(600) for word in (n % 7, f"{n:0500}"))),
    ("TOP.ADD", "many", *(f"{n:0500}" for n in range(600))),
]
LARGE_READS = [
    ("BF.SCANDUMP", "wide", 1),
    ("MGET", "edited", "whole", "x", "y"),
    ("ZRANGE", "long", 0, -1, "WITHSCORES"),
    ("TOP.LIST", "many", "COUNT", 1000),
]
UNUSUAL_WRITES = "MSET x 1 y 2\nRENAME x z\nBF.MADD fixed 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16"


def write_large_fixture(db):
    run(db, WRITES)
    for request in LARGE_WRITES:
        db.execute_command(*request)
    yield
    run(db, UNUSUAL_WRITES)


@pytest.mark.parametrize("version", [1, 2])
def test_a_directory_of_each_format_opens_with_its_large_values(tmp_path, clock, db, version):
    """A fixture is `write_large_fixture`, with a SAVE at its yield and a kill at its end."""
    list(write_large_fixture(db))
    expected = [db.execute_command(*request) for request in LARGE_READS]
    shutil.unpack_archive(FIXTURE.with_name(f"large-values-v{version}.zip"), tmp_path)
    assert frames.read_header(tmp_path / "snapshot", frames.SNAPSHOT_MAGIC).version == version
    for total in (1, 2, 3):  # as it is; with a journal of today's after it; from today's snapshot
        with opened(tmp_path, clock=clock) as durable:
            assert [durable.execute_command(*request) for request in LARGE_READS] == expected
            assert durable.incr("starts") == total
            if total == 2:
                durable.save()
    db.incr("starts")
    with opened(tmp_path, clock=clock) as durable:
        assert run(durable, READS) == run(db, READS)


@pytest.mark.parametrize("how", [*map(signal_named, ["SIGTERM", "SIGINT"]), "SHUTDOWN", "block"])
def test_a_clean_stop_leaves_nothing_to_replay(tmp_path, how):
    if how == "block":
        with Server(directory=tmp_path) as server, client(server) as db:
            db.set("k", "v")
    else:
        with ServerProcess("--dir", tmp_path) as server, client(server) as db:
            db.set("k", "v")
            if how == "SHUTDOWN":
                db.shutdown()
            else:
                server.process.send_signal(getattr(signal, how))
            assert server.process.wait() == 0
    assert [path.stat().st_size for path in tmp_path.glob("journal.*")] == [frames.FILE_START]
    saved = (tmp_path / "snapshot").stat().st_ino
    with Server(directory=tmp_path) as server, client(server) as db:
        assert (db.get("k"), figures(db)["rdb_changes_since_last_save"]) == (b"v", 0)
    assert (tmp_path / "snapshot").stat().st_ino == saved


def test_replay_sees_expiry_as_the_first_run_did(tmp_path, clock):
    with opened(tmp_path, clock=clock) as db:
        run(
            db, "SET kept 1 PX 100\nINCR kept\nPERSIST kept\nSET lapsed 1 PX 100\nSET back 1 PX 200"
        )
        clock.ms += 101
        assert db.incr("lapsed") == 1
        clock.ms += 100
        assert db.get("back") is None
        clock.ms -= 150
        assert db.incr("back") == 1
    with opened(tmp_path, clock=clock) as db:
        assert db.mget("kept", "lapsed", "back") == [b"2", b"1", b"1"]


def test_the_journal_outlives_renames_and_holds_what_a_handler_replicates(tmp_path):
    module = Module("dice")

    @module.command("DICE.SET", flags=WRITE, args=[Key("key"), Text("face")])
    def set_face(db, key, face):
        db.put(key, STRING, face)

    @module.command("DICE.ROLL", flags=WRITE, args=[Key("key")])
    def roll(db, key):
        face = random.randbytes(8)
        set_face(db, key, face)
        db.replicate(b"DICE.SET", key, face)
        return face

    table = CommandTable(["strings", module])
    table.rename("INCR", "BUMP")
    with opened(tmp_path, table=table) as db:
        face, _ = run(db, "DICE.ROLL die\nBUMP n")
    table = CommandTable(["strings", module])
    table.disable("INCR")
    with opened(tmp_path, table=table) as db:
        assert db.mget("die", "n") == [face, b"1"]


def test_items_refused_for_memory_stay_out_after_a_restart(tmp_path):
    with opened(tmp_path, limits=Limits(memory=100_000)) as db:
        db.execute_command("BF.RESERVE", "f", 0.001, 10, "EXPANSION", 30_000)
        *added, refusal = db.execute_command("BF.MADD", "f", *range(20))
        assert (len(added), type(refusal)) == (10, redis.OutOfMemoryError)
    with opened(tmp_path) as db:
        assert db.execute_command("BF.CARD", "f") == 10


@pytest.mark.parametrize("save", [False, True])
def test_a_third_partys_type_survives_a_kill(tmp_path, save):
    options = ("--dir", tmp_path, "--load", "histogram_module")
    with ServerProcess(*options) as server, client(server) as db:
        run(db, "HIST.CREATE latency 10\nHIST.ADD latency 3 12 14 250" + "\nSAVE" * save)
    with pytest.raises(FormatError, match=r"histogram.*module|module histogram"), opened(tmp_path):
        pass
    with ServerProcess(*options) as server, client(server) as db:
        assert run(db, "TYPE latency\nHIST.QUANTILE latency 0.5") == [b"histogram", b"20"]


def contents(engine):
    return {key: engine.execute("GET", key) for key in engine.execute("KEYS", "*")}


@pytest.mark.parametrize("flush", [False, True])
def test_a_crash_at_every_step_of_a_compaction_keeps_every_write_once(tmp_path, flush):
    engine, chance = Engine(), random.Random(2)
    directory = Directory(tmp_path / "live", engine, "no", 2**40)
    for number in range(100):
        engine.execute("SET", number, "x" * (3000 if number % 30 else 300_000))
    directory.start_compaction()
    for step in itertools.count():
        directory.step(waits=True)
        for _ in range(10):
            engine.execute("APPEND", chance.randrange(110), step)
        engine.execute("DEL", chance.randrange(100))
        if flush and step == 6:
            engine.execute("FLUSHALL")
        directory.commit()
        recovered, image = Engine(), shutil.copytree(directory.path, tmp_path / str(step))
        Directory(image, recovered, "no", 2**40).close()
        assert contents(recovered) == contents(engine)
        assert not list(image.glob("*.tmp"))
        if not directory.is_compacting:
            break
    directory.close()
    assert step > 6
    assert {path.name for path in directory.path.iterdir()} == {"lock", "snapshot", "journal.1"}


def test_the_journal_compacts_itself(tmp_path):
    with opened(tmp_path, compact_after=10_000) as db:
        while b"aof_rewrites:0" in db.info("persistence"):
            db.set("k", "v" * 1000)
    assert not (tmp_path / "journal.0").exists()


@pytest.fixture
def three_commits(tmp_path):
    """A journal's path, and its size after each commit: INCR, a transaction of two, INCR."""
    path, sizes = tmp_path / "journal.0", []
    with opened(tmp_path) as db:
        for write in (db, db.pipeline().incr("n"), db):
            write.incr("n")
            getattr(write, "execute", int)()
            sizes.append(path.stat().st_size)
    return path, sizes


def recover(path):
    engine = Engine()
    Directory(path.parent, engine, "no", 2**40).close()
    return int(engine.execute("GET", "n") or 0)


def test_a_tail_torn_at_any_byte_is_dropped_with_a_warning(three_commits, caplog):
    path, (first, second, _) = three_commits
    whole = path.read_bytes()
    for size in range(first + 1, second):
        for padding in (0, 4096):
            caplog.clear()
            path.write_bytes(whole[:size] + bytes(padding))
            assert recover(path) == 1
            assert "torn tail" in caplog.text
            assert path.stat().st_size == first


def test_damage_to_any_byte_before_the_last_commit_stops_start_up(three_commits):
    path, (_, second, third) = three_commits
    whole = path.read_bytes()
    for at in (*range(second), *range(second + frames.PAYLOAD_START, third)):
        damaged = whole[:at] + bytes([whole[at] ^ 0x10]) + whole[at + 1 :]
        path.write_bytes(damaged)
        with pytest.raises(FormatError, match=r"journal\.0 is damaged"):
            recover(path)
        assert path.read_bytes() == damaged


def newer(data):
    header = frames.FILE_HEADER.pack(data[:8], frames.VERSION + 1, 1)
    return frames.with_checksum(header) + data[frames.FILE_START :]


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("snapshot", lambda data: data[: -frames.PAYLOAD_START], "cut short"),
        ("snapshot", lambda data: data[:100], "cut short"),
        ("snapshot", lambda data: data[:100] + b"?" + data[101:], "damaged"),
        ("snapshot", newer, "upgrade probds"),
        ("journal.1", newer, "upgrade probds"),
        ("snapshot", None, "is missing"),
        ("journal.1", None, "is missing"),
    ],
)
def test_a_bad_file_stops_start_up(tmp_path, name, edit, message):
    path = shutil.copytree(FIXTURE, tmp_path / "copy") / name
    if edit:
        path.write_bytes(edit(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(FormatError, match=message), opened(path.parent):
        pass


def test_two_servers_cannot_share_a_directory(tmp_path):
    with opened(tmp_path), ServerProcess("--dir", tmp_path) as second:
        assert second.port is None
        assert "in use by another probds server" in second.log


needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")


def limit_file_size(server, size):
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))


@needs_prlimit
def test_a_full_disk_refuses_writes_and_serves_reads_until_there_is_room(tmp_path):
    with ServerProcess("--dir", tmp_path) as server, client(server) as db:
        limit_file_size(server, 20_000)
        db.pfadd("visitors", "ann")
        written = 0
        with suppress(redis.ResponseError):
            while True:
                written = db.append("log", "x" * 10)
        with pytest.raises(redis.ResponseError, match="MISCONF"):
            db.append("log", "x" * 10)
        with pytest.raises(redis.ResponseError):
            db.pipeline().append("log", "x" * 10).execute()
        assert (db.strlen("log"), db.pfcount("visitors")) == (written, 1)
        limit_file_size(server, resource.RLIM_INFINITY)
        db.append("log", "!")
    with opened(tmp_path) as db:
        assert db.get("log") == b"x" * written + b"!"


@needs_prlimit
def test_a_write_that_fails_despite_its_reservation_is_not_acknowledged(tmp_path):
    with ServerProcess("--dir", tmp_path) as server:
        with client(server) as db:
            db.set("before", "x" * 1000)
            limit_file_size(server, (tmp_path / "journal.0").stat().st_size + 10)
            with pytest.raises(redis.ResponseError, match="MISCONF"):
                db.set("unsure", "x" * 1000)
        with client(server) as db:
            with pytest.raises(redis.ResponseError, match="MISCONF"):
                db.set("refused", 1)
            with pytest.raises(redis.ResponseError, match="cannot save"):
                db.save()
            assert db.exists("before", "refused") == 1
            limit_file_size(server, resource.RLIM_INFINITY)
            db.save()
            db.set("after", 1)
    with opened(tmp_path) as db:
        assert (db.exists("before", "after"), db.exists("refused")) == (2, 0)


@needs_prlimit
def test_a_clean_stop_on_a_full_disk_keeps_the_journal(tmp_path):
    with ServerProcess("--dir", tmp_path) as server, client(server) as db:
        db.setrange("k", 100_000, "v")
        limit_file_size(server, 20_000)
        server.process.terminate()
        assert "cannot save a snapshot" in server.process.stderr.read()
    with opened(tmp_path) as db:
        assert db.strlen("k") == 100_001


@limits_resources
def test_a_directory_of_format_1_serves_reads_when_no_file_can_be_made(tmp_path):
    def no_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, resource.RLIM_INFINITY))

    copy = shutil.copytree(FIXTURE, tmp_path / "copy")
    with ServerProcess("--dir", copy, preexec_fn=no_room) as server, client(server) as db:
        assert db.get("text") == b"hello!"
        with pytest.raises(redis.ResponseError, match="MISCONF"):
            db.set("text", "other")
