"""Real servers with probds loaded."""

import os
import time
from pathlib import Path

import pytest
import redis

from probds.hosts.redis import module_args
from tests.servers import RealServer

FLAVOURS = ("redis", "redis7", "valkey")
# Valkey loads modules with RTLD_DEEPBIND, which ASan refuses.
HOSTS = ("redis", "redis7", pytest.param("valkey", marks=pytest.mark.unsanitized))
HERE = Path(__file__).parent
EXAMPLES = HERE.parents[1] / "examples"
EVERYTHING = ("bloom", "limit", "cuckoo", "expiring", "histogram_module", "probe_module")


def loading(modules=EVERYTHING, **settings):
    """Return the options of a server that loads these modules."""
    try:
        words = module_args(modules, paths=[EXAMPLES, HERE], **settings)
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))
    return ["--loadmodule", *words]


def module_server(flavour, directory, *options, **settings):
    return RealServer(
        flavour,
        directory,
        *("--enable-debug-command", "yes", "--repl-diskless-sync-delay", "0"),
        *options,
        *loading(**settings),
    )


class Client(redis.Redis):
    """Called with a request, it returns the reply as it was sent, and it never retries."""

    def __init__(self, server, protocol=2, **options):
        super().__init__(
            "127.0.0.1", server.port, protocol=protocol, retry=None, socket_timeout=60, **options
        )
        self.server = server

    def __call__(self, *words):
        pool = self.connection_pool
        connection = pool.get_connection()
        try:
            connection.send_command(*words)
            return connection.read_response()
        finally:
            pool.release(connection)

    def many(self, requests):
        with self.pipeline(transaction=False) as pipeline:
            for request in requests:
                pipeline.execute_command(*request)
            return pipeline.execute(raise_on_error=False)

    def figure(self, name):
        return self.info("probds")[f"probds_{name}"]

    def digest(self):
        """A hash of every key's name and value, and of whether it expires."""
        return self("DEBUG", "DIGEST")

    def contents(self):
        return self.digest(), {key: self.pexpiretime(key) for key in self.scan_iter(count=1000)}


def eventually(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)
    return result


def wait_for_child(db):
    """Wait until no save or rewrite is running or due, and return INFO persistence."""
    busy = ("rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled")
    eventually(lambda: not any(map(db.info("persistence").get, busy)))
    return db.info("persistence")
