"""Clients that write transactions until they are stopped, and what any copy must then hold."""

import itertools
import threading
from contextlib import contextmanager, suppress

import redis

from tests.server.harness import client, until

WRITERS = 3


class Traffic:
    """Each transaction counts in two small keys and in a large one, with ballast in between."""

    def __init__(self):
        self.acknowledged = [0] * WRITERS

    @contextmanager
    def running(self, server, *, saves=False, **options):
        stop, goal = threading.Event(), sum(self.acknowledged) + 30
        writers = [
            threading.Thread(target=self._write, args=(server, number, saves, stop, options))
            for number in range(WRITERS)
        ]
        for writer in writers:
            writer.start()
        try:
            until(lambda: sum(self.acknowledged) > goal)
            yield
        finally:
            stop.set()
            for writer in writers:
                writer.join()

    def _write(self, server, number, saves, stop, options):
        with client(server, **options) as db, suppress(redis.ConnectionError):
            db.zadd("large", {f"{member:01000}": 0 for member in range(600)})
            for done in itertools.takewhile(lambda _: not stop.is_set(), itertools.count()):
                pipeline = db.pipeline().incr(f"a{number}").set(f"pad{done % 500}", "x" * 2000)
                pipeline.zincrby("large", 1, number).incr(f"b{number}")
                self.acknowledged[number] = pipeline.execute()[0]
                if saves and number == 0 and done % 10 == 0:
                    db.bgsave()


def counts(db):
    """Return each writer's count, which all three of its keys must agree on."""
    found = []
    for number in range(WRITERS):
        values = *db.mget(f"a{number}", f"b{number}"), db.zscore("large", number)
        (count,) = {int(value or 0) for value in values}
        found.append(count)
    return found
