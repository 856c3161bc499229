"""Three primaries, resharded while a client writes."""

import contextlib
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from redis.crc import key_slot

from tests.cluster import RealCluster
from tests.redis.harness import Client, eventually, loading
from tests.redis.workload import HOUR

TAGS = [f"{{user{n}}}" for n in range(12)]
LIMIT = 10**9


@pytest.fixture(scope="module")
def cluster(flavour, tmp_path_factory):
    with RealCluster(flavour, tmp_path_factory.mktemp("cluster"), *loading()) as cluster:
        yield cluster


def move_key_by_key(source, target, slot, nodes):
    source_id, target_id = source("CLUSTER", "MYID"), target("CLUSTER", "MYID")
    target("CLUSTER", "SETSLOT", slot, "IMPORTING", source_id)
    source("CLUSTER", "SETSLOT", slot, "MIGRATING", target_id)
    while keys := source("CLUSTER", "GETKEYSINSLOT", slot, 1):
        source("MIGRATE", "127.0.0.1", target.server.port, keys[0], 0, 60_000)
    for node in dict.fromkeys([target, source, *nodes]):
        node("CLUSTER", "SETSLOT", slot, "NODE", target_id)


def move_atomically(source, target, slot, nodes):
    if "valkey_version" in source.info("server"):
        source(
            "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", target("CLUSTER", "MYID")
        )
    else:
        target("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
    eventually(lambda: all(owner_port(node, slot) == target.server.port for node in nodes))


def owner_port(node, slot):
    ranges = node("CLUSTER", "SLOTS")
    return next((owner[1] for first, last, owner, *_ in ranges if first <= slot <= last), None)


def write_until(stop, cluster, rounds):
    with cluster.client() as client:
        while not stop.is_set():
            for tag in TAGS:
                client.execute_command("BF.ADD", f"{tag}seen", len(rounds))
                client.execute_command("RL.HIT", f"{tag}log", LIMIT, HOUR)
                client.execute_command("HIST.ADD", f"{tag}latency", len(rounds))
            rounds.append(None)


@pytest.mark.parametrize("move", [move_key_by_key, move_atomically])
def test_no_write_is_lost_or_repeated_while_slots_move(cluster, flavour, move):
    if move is move_atomically and flavour == "redis7":
        pytest.skip("Redis 7.0 has no atomic slot migration")
    stop, rounds = threading.Event(), []
    with contextlib.ExitStack() as stack:
        nodes = [stack.enter_context(Client(server)) for server in cluster.servers]
        for node in nodes:
            node.flushall()
        with cluster.client() as client:
            for tag in TAGS:
                client.execute_command("HIST.CREATE", f"{tag}latency", 10)
        writer = stack.enter_context(ThreadPoolExecutor()).submit(
            write_until, stop, cluster, rounds
        )
        stack.callback(stop.set)
        for tag in TAGS[:4]:
            done = len(rounds)
            eventually(lambda done=done: len(rounds) > done + 1 or writer.done())
            slot = key_slot(tag.encode())
            port = owner_port(nodes[0], slot)
            source, target = next(
                pair for pair in itertools.pairwise(nodes * 2) if pair[0].server.port == port
            )
            move(source, target, slot, nodes)
            assert target("CLUSTER", "COUNTKEYSINSLOT", slot) == 3
        stop.set()
        writer.result()
    with cluster.client() as client:
        for tag in TAGS:
            assert all(client.execute_command("BF.MEXISTS", f"{tag}seen", *range(len(rounds))))
            assert client.zcard(f"{tag}log") == len(rounds)
            assert client.execute_command("HIST.ADD", f"{tag}latency", 0) == len(rounds) + 1


def test_keys_decide_where_a_command_runs(cluster):
    with Client(cluster.owner("{a}seen")) as owner:
        assert owner("BF.REBUILD", "{a}seen", "{a}history") == b"OK"
        for request in ("BF.REBUILD {a}seen {b}history", "NOTE.COPY {a}notes TO {b}notes"):
            with pytest.raises(redis.exceptions.ClusterCrossSlotError):
                owner(*request.split())
    other = next(server for server in cluster.servers if server is not owner.server)
    with Client(other) as other_node, pytest.raises(redis.exceptions.MovedError):
        other_node("RL.HIT", "{a}log", 1, HOUR)
