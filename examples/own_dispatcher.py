"""probds's commands inside someone else's server, whose keys are a plain dict."""

import math
import time

from probds.commands import WRONG_TYPE, CommandError, CommandTable, Context


class Store(Context):
    def __init__(self):
        self.values, self.deadlines = {}, {}

    def get(self, key, kind):
        if self.deadlines.get(key, math.inf) < self.now:
            self.delete(key)
        held, value = self.values.get(key, (kind, None))
        if held is not kind:
            raise CommandError(WRONG_TYPE)
        return value

    def put(self, key, kind, value, *, keep_expiry=False):
        self.values[key] = kind, value
        if not keep_expiry:
            self.expire(key, None)

    def delete(self, key):
        self.deadlines.pop(key, None)
        return self.values.pop(key, None) is not None

    def expire(self, key, at):
        self.deadlines[key] = math.inf if at is None else at


table, store = CommandTable(["hll", "bloom", "zset", "geo", "limit"]), Store()


def dispatch(line):
    request = line.encode().split()
    store.now = time.time_ns() // 1_000_000
    return table.resolve(request).call(store, request)


if __name__ == "__main__":
    dispatch("PFADD visitors ann bo ann")
    print("visitors:", dispatch("PFCOUNT visitors"))
    print("new:", dispatch("BF.MADD seen /home /about /home"))
    print("allowed:", [dispatch("RL.HIT api:ann 2 60000")[0] for _ in range(3)])
