import struct
from collections import Counter

from probds import GCRALimiter, SlidingWindowLimiter
from tests.models import Clock
from tests.structures.subject import ITEMS, STORED, Subject, each

CENTURY = 3.2e9  # so that saved hits are still inside their window
LIMIT = 100


def with_hits(limiter):
    for item in ITEMS:
        limiter.allow(item, 2)
    return limiter


def fill(limiter, keys):
    for key in keys:
        limiter.allow(key)


def holds(limiter, keys):
    spent = {key: LIMIT - limiter.peek(key).remaining for key in keys}
    return spent == Counter(keys) and limiter.key_count == len(spent)


def spend_the_rest(sample):
    assert [sample.allow(7), sample.allow(7)] == [True, False]


def saved(limiter):
    """Its time, its (limit, window, burst)s and each key's bytes, as docs/formats.md has them."""
    settings, sizes, data = map(bytes, limiter._dump())
    states, end = {}, 0
    for key_size, state_size in struct.iter_unpack("<IQ", sizes):
        middle, end = end + key_size, end + key_size + state_size
        states[data[middle - key_size : middle]] = data[middle:end]
    (now,) = struct.unpack_from("<d", settings)
    return now, list(struct.iter_unpack("<QdQ", settings[16:])), states


def state(limiter):
    """Less what has expired, which any call may drop, even one that fails."""
    now, rates, states = saved(limiter)
    horizon = now - max(window * max(1, burst / limit) for limit, window, burst in rates)
    layout = f"<d{len(rates)}d" if isinstance(limiter, GCRALimiter) else "<dI"
    entries = [(key, *entry) for key in states for entry in struct.iter_unpack(layout, states[key])]
    return now, rates, sorted(entry for entry in entries if entry[1] > horizon)


def check(limiter):
    _, rates, states = saved(limiter)
    most = min(burst if isinstance(limiter, GCRALimiter) else limit for limit, _, burst in rates)
    stepped = limiter.copy(clock=(clock := Clock()))
    for step in (0, 0.5, 1e3, 1e12):
        clock.sleep(step)
        for key in [*list(states)[:8], b"new"]:
            foreseen, decision = stepped.peek(key), stepped.hit(key)
            assert foreseen.allowed == decision.allowed
            assert 0 <= decision.remaining <= most
            assert decision.retry_after >= 0
            assert decision.reset_after >= 0
        type(limiter).from_bytes(stepped.to_bytes())


def subject(cls, **samples):
    return Subject(
        cls=cls,
        samples=samples,
        new=lambda: cls(LIMIT, 60, clock=Clock()),
        fill=fill,
        holds=holds,
        change=spend_the_rest,
        start=lambda clock: cls(200, 2, clock=clock),
        workout=[
            *each("hit", [*range(40), *[0] * 300]),
            *[lambda x, key=key: x.reserve(key).__enter__() for key in range(25, 60)],
            *each("reset", range(50)),
            *STORED,
        ],
        state=state,
        saves_the_time=True,
        timed=lambda clock: cls(3, 1, clock=clock),
        check=check,
    )


SUBJECTS = [
    subject(
        SlidingWindowLimiter,
        window=lambda: with_hits(SlidingWindowLimiter([(3, CENTURY), (9, 1)], clock=Clock(5))),
    ),
    subject(GCRALimiter, gcra=lambda: with_hits(GCRALimiter(1, CENTURY, burst=3, clock=Clock(5)))),
]
