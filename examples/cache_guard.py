"""A CacheGuard in front of SQLite, beside plain cache-aside, under two kinds of trouble.

    python examples/cache_guard.py redis://127.0.0.1:6379

It writes keys that start with "example-", and they expire within seconds.
"""

import json
import secrets
import sqlite3
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import redis

from probds import BloomFilter
from probds.remote import CacheGuard

PRODUCTS = 20
SHOPPERS = 16
TTL = 1.0

Getter = Callable[[int], Any]


class Shop:
    """The database. A query takes 20 ms, as it might across a network, and is counted."""

    def __init__(self) -> None:
        self.queries = 0
        self._busy = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.execute("CREATE TABLE product (id INTEGER PRIMARY KEY, name TEXT)")
        rows = [(n, f"product {n}") for n in range(PRODUCTS)]
        self._db.executemany("INSERT INTO product VALUES (?, ?)", rows)

    def ids(self) -> list[int]:
        return [row[0] for row in self._db.execute("SELECT id FROM product")]

    def load(self, product_id: int) -> Any:
        time.sleep(0.02)
        with self._busy:
            self.queries += 1
            row = self._db.execute("SELECT name FROM product WHERE id = ?", [product_id]).fetchone()
        return row and {"id": product_id, "name": row[0]}


def plain_cache(client: redis.Redis, shop: Shop, name: str) -> Getter:
    def get(product_id: int) -> Any:
        if cached := client.get(f"{name}:{product_id}"):
            return json.loads(cached)
        if product := shop.load(product_id):
            client.set(f"{name}:{product_id}", json.dumps(product), px=int(TTL * 1000))
        return product

    return get


def guarded_cache(client: redis.Redis, shop: Shop, name: str) -> Getter:
    known = BloomFilter(capacity=1000, error_rate=0.001)
    known.update(shop.ids())
    return CacheGuard(client, shop.load, ttl=TTL, name=name, known=known).get


def flood_of_missing_keys(get: Getter, shop: Shop) -> int:
    with ThreadPoolExecutor(SHOPPERS) as pool:
        assert not any(pool.map(get, range(10_000, 10_500)))
    return shop.queries


def mass_expiry(get: Getter, shop: Shop) -> int:
    for product_id in range(PRODUCTS):
        get(product_id)
    time.sleep(TTL)
    shop.queries = 0
    requests = [product_id for product_id in range(PRODUCTS) for _ in range(SHOPPERS)]
    with ThreadPoolExecutor(SHOPPERS) as pool:
        assert [product["id"] for product in pool.map(get, requests)] == requests
    return shop.queries


def main(url: str) -> None:
    troubles = {
        "500 requests for ids that do not exist": flood_of_missing_keys,
        f"{PRODUCTS} keys expire under {SHOPPERS} shoppers": mass_expiry,
    }
    print(f"{'Database queries':<42}{'plain':>8}{'guarded':>9}")
    with redis.Redis.from_url(url) as client:
        for title, trouble in troubles.items():
            queries = []
            for cache in (plain_cache, guarded_cache):
                shop = Shop()
                queries.append(
                    trouble(cache(client, shop, f"example-{secrets.token_hex(4)}"), shop)
                )
            print(f"{title:<42}{queries[0]:>8}{queries[1]:>9}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
