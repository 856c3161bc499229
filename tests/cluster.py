"""A real Redis or Valkey cluster, on loopback ports of its own."""

import contextlib
import time

import redis

from tests.remote.sites import eventually
from tests.servers import RealServer, free_port

SLOTS = 16384


class RealCluster:
    """`size` primaries that share the slots evenly. Extra options go to every server.

    `servers` holds the RealServer of each, in slot order, to be stopped and started again.
    `replicas` holds so many of the first.
    """

    def __init__(self, flavour, directory, *options, size=3, replicas=0):
        self._buses = [free_port() for _ in range(size + replicas)]
        nodes = [
            RealServer(
                flavour,
                directory,
                *("--cluster-enabled", "yes", "--cluster-port", str(bus)),
                *("--cluster-config-file", f"nodes-{bus}.conf"),
                *("--repl-diskless-sync-delay", "0", "--repl-ping-replica-period", "1"),
                *options,
            )
            for bus in self._buses
        ]
        self.servers, self.replicas = nodes[:size], nodes[size:]
        self.port = self.servers[0].port
        self._running = contextlib.ExitStack()

    def client(self, **options):
        return redis.RedisCluster("127.0.0.1", self.port, **options)

    def owner(self, key):
        """The server that holds `key` now."""
        with self.client() as client:
            port = client.get_node_from_key(key).port
        return next(server for server in self.servers if server.port == port)

    def wait_until_ready(self):
        deadline = time.monotonic() + 60
        for server in self.servers:
            with server.client() as node:
                while not self._is_ready(node.cluster("INFO")):
                    if time.monotonic() > deadline:
                        raise RuntimeError(f"the cluster did not form:\n{server.log.read_text()}")
                    time.sleep(0.05)

    def _is_ready(self, info):
        return info["cluster_state"] == "ok" and int(info["cluster_size"]) == len(self.servers)

    def _introduce(self):
        size = len(self.servers)
        for i, server in enumerate(self.servers):
            first, last = SLOTS * i // size, SLOTS * (i + 1) // size - 1
            with server.client() as node:
                node.execute_command("CLUSTER", "ADDSLOTSRANGE", first, last)
                node.execute_command("CLUSTER", "SET-CONFIG-EPOCH", i + 1)
                for earlier, bus in zip(self.servers[:i], self._buses, strict=False):
                    node.execute_command("CLUSTER", "MEET", "127.0.0.1", earlier.port, bus)

    def _replicate(self, replica):
        with self.servers[0].client() as primary, replica.client() as node:
            primary_id = primary.execute_command("CLUSTER", "MYID")
            node.execute_command("CLUSTER", "MEET", "127.0.0.1", self.port, self._buses[0])
            eventually(lambda: self._is_ready(node.cluster("INFO")))
            node.execute_command("CLUSTER", "REPLICATE", primary_id)
            eventually(lambda: node.info("replication")["master_link_status"] == "up")
        for server in self.servers:
            with server.client() as node:
                eventually(
                    lambda n=node: str(replica.port) in str(n.execute_command("CLUSTER", "SLOTS"))
                )

    def __enter__(self):
        with contextlib.ExitStack() as starting:
            for server in (*self.servers, *self.replicas):
                starting.enter_context(server)
            self._introduce()
            self.wait_until_ready()
            for replica in self.replicas:
                self._replicate(replica)
            self._running = starting.pop_all()
        return self

    def __exit__(self, *_):
        self._running.close()
