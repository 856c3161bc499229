from probds import ExpiringFilter
from tests.models import Clock
from tests.structures.bloom.subjects import holds
from tests.structures.subject import (
    NUMBERS,
    PROBES,
    ROOM,
    STORED,
    WORDS,
    Subject,
    batches,
    each,
    filled,
)

CENTURY = 3.2e9  # so that saved items are still there


def of_two_ages():
    recent = filled(ExpiringFilter(10, ttl=5 * CENTURY, refresh=True, clock=(clock := Clock())), 30)
    clock.sleep(2 * CENTURY)
    recent.update(range(120, 150))
    return recent


def state(recent):
    """All but the times, which say when it was saved."""
    settings, *tables = map(bytes, recent._dump())
    return settings[:-24], tables


def check(recent):
    stepped = recent.copy(clock=(clock := Clock()))
    for wait in (0, 0.5, 1e3, 1e12):
        clock.sleep(wait)
        for item in PROBES:
            assert (item in stepped) != stepped.add(item)
        assert stepped.contains_many(PROBES).all()
        ExpiringFilter.from_bytes(stepped.to_bytes())


SUBJECTS = [
    Subject(
        cls=ExpiringFilter,
        samples={
            "expiring": lambda: filled(ExpiringFilter(50, 1e-6, ttl=CENTURY, clock=Clock())),
            "expiring-grown": of_two_ages,
        },
        new=lambda: ExpiringFilter(ROOM, 1e-4, ttl=3600, clock=Clock()),
        holds=holds,
        start=lambda clock: ExpiringFilter(5, ttl=3600, clock=clock),
        workout=[
            *each("add", range(40)),
            *batches("add_many", [WORDS[:200], NUMBERS[:300]]),
            *each("contains_many", [WORDS]),
            *STORED,
        ],
        state=state,
        saves_the_time=True,
        timed=lambda clock: ExpiringFilter(30, ttl=3600, clock=clock),
        ages=lambda recent: recent.ttl < CENTURY,
        check=check,
        requests=["EF.INFO key", "EF.MADD key x y x", "EF.MEXISTS key x z"],
    )
]
