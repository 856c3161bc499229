"""probds's commands inside someone else's server, whose keys are a plain dict."""

import math
import time
from typing import Any

from probds.commands import WRONG_TYPE, CommandError, CommandTable, Context, ValueType

Kind = ValueType[Any]


class Store(Context):
    def __init__(self) -> None:
        self.values: dict[bytes, tuple[Kind, Any]] = {}
        self.deadlines: dict[bytes, float] = {}
        self.now = 0

    def get(self, key: bytes, kind: Kind) -> Any:
        if self.deadlines.get(key, math.inf) < self.now:
            self.delete(key)
        held, value = self.values.get(key, (kind, None))
        if held is not kind:
            raise CommandError(WRONG_TYPE)
        return value

    def put(self, key: bytes, kind: Kind, value: Any, *, keep_expiry: bool = False) -> None:
        self.values[key] = kind, value
        if not keep_expiry:
            self.expire(key, None)

    def delete(self, key: bytes) -> bool:
        self.deadlines.pop(key, None)
        return self.values.pop(key, None) is not None

    def expire(self, key: bytes, at: int | None) -> None:
        self.deadlines[key] = math.inf if at is None else at


table, store = CommandTable(["hll", "bloom", "zset", "geo", "limit"]), Store()


def dispatch(line: str) -> Any:
    request = line.encode().split()
    store.now = time.time_ns() // 1_000_000
    return table.resolve(request).call(store, request)


if __name__ == "__main__":
    dispatch("PFADD visitors ann bo ann")
    print("visitors:", dispatch("PFCOUNT visitors"))
    print("new:", dispatch("BF.MADD seen /home /about /home"))
    print("allowed:", [dispatch("RL.HIT api:ann 2 60000")[0] for _ in range(3)])
