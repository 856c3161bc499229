"""Random runs of hits and reservations, for every kind of limiter, and what they should give."""

import math
from fractions import Fraction

from hypothesis import strategies as st

from probds import Decision, RateLimitExceeded

rates = st.lists(
    st.tuples(st.integers(1, 30), st.sampled_from([1, 2, 8, 64])), min_size=1, max_size=3
)
CALLS = ["hit"] * 3 + ["reserve"] * 5 + ["settle"] * 5 + ["peek", "reset"]
COSTS = [1, 1, 1, 2, 3, 9]
ACTUAL_COSTS = [0, 0, 0, 1, 2, 5, 12, 70]
steps = st.lists(
    st.tuples(
        st.sampled_from([0, 0, 0, 0, 0.25, 0.25, 1, 7, 200]),
        st.sampled_from(CALLS),
        st.sampled_from(COSTS),
        st.sampled_from(ACTUAL_COSTS),
        st.integers(0, 5),
    ),
    min_size=10,
    max_size=80,
)


def random_steps(rng, count, pauses):
    choices = pauses, CALLS, COSTS, ACTUAL_COSTS, range(6)
    return [tuple(map(rng.choice, choices)) for _ in range(count)]


class Driver:
    """Makes one step's call on a limiter, and returns its Decision or else a peek's."""

    def __init__(self, limiter):
        self.limiter, self.open = limiter, []

    def step(self, call, cost, actual, which):
        if call == "reserve":
            try:
                with self.limiter.reserve("key", cost) as held:
                    self.open.append(held)
                    return held.decision
            except RateLimitExceeded as refusal:
                return refusal.decision
        if call == "settle" and self.open:
            self.open.pop(which % len(self.open)).settle(actual)
        if call == "reset":
            self.limiter.reset("key")
        return (self.limiter.hit if call == "hit" else self.limiter.peek)("key", cost)


class Hit:
    def __init__(self, time, cost):
        self.time, self.cost = time, cost


class Window:
    """The sliding window as a list of hits, each of which a reservation may change."""

    def __init__(self, limits, clock):
        self.limits, self.clock, self.hits, self.open = limits, clock, [], []

    def rooms(self, now):
        return [
            limit - sum(hit.cost for hit in self.hits if hit.time > now - window)
            for limit, window in self.limits
        ]

    def step(self, call, cost, actual, which):
        now, windows = self.clock(), [window for _, window in self.limits]
        if call == "settle" and self.open:
            hit = self.open.pop(which % len(self.open))
            if actual > hit.cost and (hit not in self.hits or hit.time <= now - min(windows)):
                self.hits.append(Hit(now, actual - hit.cost))
            else:
                hit.cost = actual
        if call == "reset":
            self.hits = []
        moments = [now] + [hit.time + window for hit in self.hits for window in windows]
        fits = [then - now for then in moments if then >= now and min(self.rooms(then)) >= cost]
        retry = min(fits, default=math.inf)
        if not retry and call in ("hit", "reserve"):
            self.hits.append(Hit(now, cost))
            self.open += self.hits[-1:] * (call == "reserve")
        reset = max([0] + [hit.time + max(windows) - now for hit in self.hits if hit.cost])
        return Decision(not retry, max(0, min(self.rooms(now))), retry, reset)


def ideal_room(hits, limits, now):
    """What GCRA would have left, had every hit been charged its final cost from the start."""
    rooms = []
    for limit, window in limits:
        level, last = 0, Fraction(hits[0].time if hits else now)
        for time, cost in [*((hit.time, hit.cost) for hit in hits), (now, 0)]:
            level = max(0, level - (Fraction(time) - last) * limit / window) + cost
            last = Fraction(time)
        rooms.append(max(0, math.floor(limit - level)))
    return min(rooms)
