"""Random commands get the same replies from probds as from a real Redis."""

import random
import re
from contextlib import closing

import pytest
import redis
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from probds._native.numbers import format_double
from probds.commands import CommandTable
from probds.hosts.server import Server
from probds.hosts.server.admin.figures import SECTIONS
from tests.conformance.replay import Connection, difference, normalise
from tests.servers import RealServer

# Only the key "edited" is changed in part, since a corrupt HyperLogLog is a known departure.
# In a template, <name> is drawn from WORDS, {a|b} is one of a and b, and [a] may be left out.
WORDS = {
    "string": ["s", "t", "h", "z"],
    "hll": ["h", "i", "h", "i", "s"],
    "zset": ["z", "y", "x", "z", "y", "s"],
    "key": ["s", "t", "h", "i", "z", "y", "x"],
    "text": ["a", "b", "c", "d", "aa", "", "10", "-3", "9223372036854775807"],
    "score": ["0", "1", "1", "2.5", "-7", "1e-7", "0x10", "1e20", "inf", "-inf"],
    "bound": ["0", "(1", "1", "(2.5", "-inf", "+inf", "(inf", "20"],
    "lex": ["-", "+", "[a", "(a", "[c", "(d", "["],
    "int": ["0", "1", "2", "-1", "-2", "5", "-9", "100"],
    "when": ["1", "9000000000", "9000000001", "9000000002"],
    "point": ["13.36 38.11", "15.08 37.5", "12.5 41.9", "2.29 48.85", "14 38"],
    "size": ["0", "120", "300", "700"],
    "unit": ["m", "km", "KM", "mi", "ft"],
}
BY = "{BYRADIUS <size> <unit>|BYBOX <size> <size> <unit>}"
FROM = "{FROMMEMBER <text>|FROMLONLAT <point>}"
EXTRAS = "[WITHDIST] [WITHHASH] [WITHCOORD]"
COMBINE = "[WEIGHTS <score> <score>] [AGGREGATE {SUM|MIN|MAX|COUNT}]"
LIMIT = "[LIMIT <int> <int>]"
TEMPLATES = f"""
SET <string> <text> [{{NX|XX}}] [{{IFEQ|IFNE}} <text>] [GET] [{{EXAT <when>|KEEPTTL}}]
{{GET|GETDEL|STRLEN|INCR|DECR|TYPE|PERSIST|EXPIRETIME|PEXPIRETIME}} <key>
SET <string> <text> {{IFEQ|IFNE}} <text> {{NX|XX}}
SET <string> <text>
{{SETNX|GETSET}} <string> <text>
GETEX <key> [{{EXAT <when>|PERSIST|PXAT <int>}}]
INCRBYFLOAT <string> {{<score>|<text>}}
APPEND edited <text>
COPY edited <string> REPLACE
{{INCRBY|DECRBY}} <string> <text>
GETRANGE <string> <int> <int>
SETRANGE edited <int> <text>
{{MSET|MSETNX}} <string> <text> [<string> <text>]
{{MGET|EXISTS|DEL|UNLINK|WATCH}} <key> [<key>]
DELEX <key> [{{IFEQ|IFNE}} <text>]
{{RENAME|RENAMENX}} <key> <key>
COPY <key> <key> [DB {{0|0|99}}] [REPLACE]
EXPIREAT <key> <when> [{{NX|XX}}] [{{GT|LT}}]
{{MULTI|EXEC|EXEC|DISCARD|UNWATCH|DBSIZE}}
PFADD <hll> [<text>] [<text>]
{{PFCOUNT|PFMERGE}} <hll> [<hll>]
ZADD <zset> <score> <text> <score> <text> <score> <text>
ZADD <zset> [{{NX|XX}}] [{{GT|LT}}] [CH] [INCR] <score> <text> [<score> <text>]
ZINCRBY <zset> <score> <text>
{{ZREM|ZMSCORE}} <zset> <text> [<text>]
{{ZRANK|ZREVRANK}} <zset> <text> [WITHSCORE]
ZSCORE <zset> <text>
ZCARD <zset>
{{ZCOUNT|ZREMRANGEBYSCORE}} <zset> <bound> <bound>
ZREMRANGEBYRANK <zset> <int> <int>
{{ZRANGE|ZRANGESTORE <zset>}} <zset> {{<int> <int>|<bound> <bound> BYSCORE {LIMIT}}} [REV]
{{ZRANGE|ZREVRANGE}} <zset> <int> <int> [WITHSCORES]
{{ZRANGEBYSCORE|ZREVRANGEBYSCORE}} <zset> <bound> <bound> [WITHSCORES] {LIMIT}
ZADD lex 0 <text> 0 <text>
{{ZLEXCOUNT|ZREMRANGEBYLEX}} lex <lex> <lex>
{{ZRANGEBYLEX|ZREVRANGEBYLEX}} lex <lex> <lex> {LIMIT}
ZRANGE lex <lex> <lex> BYLEX [REV] {LIMIT}
{{ZPOPMIN|ZPOPMAX}} <zset> [<int>]
ZMPOP 2 <zset> <zset> {{MIN|MAX}} [COUNT <int>]
{{ZUNION|ZINTER}} 2 <zset> <zset> {COMBINE} [WITHSCORES]
{{ZUNIONSTORE|ZINTERSTORE}} <zset> 2 <zset> <zset> {COMBINE}
{{ZDIFF|ZDIFFSTORE <zset>|ZINTERCARD}} {{1|2 <zset>}} <zset>
ZINTERCARD 2 <zset> <zset> LIMIT <int>
GEOADD geo [{{NX|XX}}] [CH] <point> <text>
{{GEOPOS|GEOHASH}} geo <text> [<text>]
GEODIST geo <text> <text> [<unit>]
GEOSEARCH geo {FROM} {BY} [{{ASC|DESC}}] {EXTRAS}
GEOSEARCHSTORE found geo {FROM} {BY}
{{GEORADIUS geo <point>|GEORADIUSBYMEMBER geo <text>}} <size> <unit> {{STORE found|{EXTRAS}}}
""".strip().splitlines()
LONG_NUMBER = re.compile(r"-?([\d.]{16,})(e[-+]\d+)?")
PARTS = re.compile(r"\{([^{}]*)\}|\[([^][]*)\]")


def expand(template, chance):
    def choose(match):
        return chance.choice(match[1].split("|") if match[1] else [match[2], ""])

    while PARTS.search(template):
        template = PARTS.sub(choose, template)
    slots = [word.strip("<>") if word[0] == "<" else None for word in template.split()]
    chosen = [
        chance.choice(WORDS[slot]) if slot else word
        for slot, word in zip(slots, template.split(), strict=True)
    ]
    return [part for word in chosen for part in word.split(" ")]


@pytest.fixture(scope="module")
def ports(tmp_path_factory):
    with RealServer("redis", tmp_path_factory.mktemp("redis")) as real, Server() as ours:
        with real.client() as client:
            if tuple(map(int, client.info()["redis_version"].split(".")[:2])) < (8, 8):
                pytest.skip("the replies are those of Redis 8.8")
        yield real.port, ours.port


def shortest_digits(reply):
    """Undo a stated departure: Redis prints a few doubles with more digits than they need."""
    if isinstance(reply, list):
        return [shortest_digits(part) for part in reply]
    if isinstance(reply, dict) and "double" in reply:
        return {"double": shortest_digits(reply["double"])}
    if isinstance(reply, str) and (number := LONG_NUMBER.fullmatch(reply)):
        digits = number[1].replace(".", "").strip("0")
        needed = repr(abs(float(reply))).split("e")[0].replace(".", "").strip("0")
        if digits != needed and (float(reply) % 1 or abs(float(reply)) > 2**63):
            return format_double(float(reply)).decode()
    return reply


class Twins:
    def __init__(self, ports, protocol):
        self.connections = [Connection("127.0.0.1", port, protocol, 30) for port in ports]
        for connection in self.connections:
            connection.call(["HELLO", str(protocol)])

    def close(self):
        for connection in self.connections:
            connection.close()

    def call(self, *words):
        return [connection.call(words) for connection in self.connections]

    def compare(self, *words, order="exact"):
        real, ours = (normalise(reply, order) for reply in self.call(*words))
        tolerance = 1e-9 if words[0].startswith("GEO") else 0
        if difference(real, ours, tolerance):
            assert difference(shortest_digits(real), ours, tolerance) is None, words


class SameAsRedis(RuleBasedStateMachine):
    def __init__(self, ports):
        super().__init__()
        self.ports = ports
        self.clients = []

    @initialize(protocol=st.sampled_from([2, 3]))
    def connect(self, protocol):
        self.clients = [Twins(self.ports, protocol) for _ in range(2)]
        self.clients[0].compare("FLUSHALL")

    @rule(
        who=st.sampled_from([0, 0, 0, 1]),
        templates=st.lists(st.sampled_from(TEMPLATES), min_size=1, max_size=12),
        chance=st.randoms(use_true_random=True),
    )
    def send(self, who, templates, chance):
        for template in templates:
            words = expand(template, chance)
            if words[0].startswith(("GEOSEARCH", "GEORADIUS")):  # ties come in no stated order
                self.clients[who].call("DISCARD")
                self.clients[who].compare(*words, order="unordered")
            else:
                self.clients[who].compare(*words)

    def teardown(self):
        for twins in self.clients:
            with closing(twins):
                twins.call("DISCARD")
                for key in (*WORDS["key"], "edited", "lex", "geo", "found"):
                    twins.compare("PEXPIRETIME", key)
                    twins.compare("GET", key)
                    twins.compare("ZRANGE", key, "0", "-1", "WITHSCORES")


def test_a_state_machine_finds_no_difference(ports):
    unshrunk = settings(max_examples=100, phases=[Phase.generate], report_multiple_bugs=False)
    run_state_machine_as_test(lambda: SameAsRedis(ports), settings=unshrunk)


@pytest.mark.parametrize(
    "requests",
    [
        "ZADD z 1 a; SET z v IFNE old NX; SET z v IFEQ old XX",
        "ZADD z 0 a; ZUNION 2 z z WEIGHTS -7 2.5 WITHSCORES; ZUNION 2 z z WEIGHTS -1 -1 WITHSCORES",
        "RANDOMKEY; ZADD z 1 a; RANDOMKEY; GETEX z EX 0; GETEX none EX x; INCRBYFLOAT z x",
        "SET s 1; GETEX s EX 0; GETEX s EX x; GETEX s PERSIST EX 5; GETEX s EX 9 EX 900; TTL s",
        "SET s 1 EX 900; INCRBYFLOAT s 0.1; TTL s; GETSET s 2; TTL s; MSETNX t 1 t 2; GET t",
        "SET s 1; COPY s t DB x; COPY s t DB -1; COPY s t DB 99999999999; COPY s t DB 99 DB 0",
        "ZADD z 1e23 a 4135.68741 b; ZRANGE z 0 -1 WITHSCORES",
    ],
)
def test_rare_cases_get_the_same_replies(ports, requests):
    with closing(Twins(ports, 2)) as twins:
        for request in ("FLUSHALL", *requests.split(";")):
            twins.compare(*request.split())


def test_sums_of_decimals_have_the_same_digits(ports):
    chance = random.Random(1)
    pieces = [*"0123456789" * 3, *"..-+e x\0", "e-4940", "e4932", "e-20", "inf", "nan", "0x1p"]
    with closing(Twins(ports, 2)) as twins:
        twins.compare("FLUSHALL")
        numbers = ["".join(chance.choices(pieces, k=chance.randrange(9))) for _ in range(3000)]
        for step, number in enumerate([*numbers, "0" * 5119, "0" * 5120]):
            if step % 10 == 0:
                twins.compare("SET", "n", chance.choice([number, "0.1", "-0"]))
            real, ours = twins.call("INCRBYFLOAT", "n", number)
            assert ours == real, number


@pytest.mark.parametrize(
    "request_",
    [
        "GeoSearch z FromMember a Asc Asc Asc",
        "geosearchSTORE y z byradius 1 m asc asc",
        "Client SetInfo Foo x",
        "Client SetInfo Lib-Name \u00e9",
        "Hello 2 Foo",
        "Expire z 1 Foo",
        "SetEx s 0 v",
        "GetEx",
        "ZUnion 0 z",
        "Memory Usage",
        "NoSuch Word",
    ],
)
def test_errors_spell_a_requests_words_as_redis_does(ports, request_):
    with closing(Twins(ports, 2)) as twins:
        twins.compare("FLUSHALL")
        twins.compare("ZADD", "z", "1", "a")
        real, ours = twins.call(*request_.split())
        assert "error" in real
        assert ours == real


def test_info_has_only_fields_that_redis_has_in_the_same_sections(ports):
    def fields(port):
        with redis.Redis("127.0.0.1", port) as db:
            return {(title, name) for title in SECTIONS for name in db.info(title)}

    with closing(Twins(ports, 2)) as twins:
        twins.compare("FLUSHALL")
    real, ours = map(fields, ports)
    assert ours - real == {("Server", "probds_version")}


def test_patterns_match_the_same_keys(ports):
    chance = random.Random(1)
    with closing(Twins(ports, 2)) as twins:
        twins.compare("FLUSHALL")
        for key in ("", "a", "b", "ab", "ba", "aab", "-", "]", "a]", "[", "\\", "^", "*", "é"):
            twins.compare("SET", key, "v")
        for _ in range(2000):
            pattern = "".join(chance.choices("ab**?[[]]^-\\é", k=chance.randrange(7)))
            twins.compare("KEYS", pattern, order="unordered")


@pytest.mark.parametrize("head", [["SCAN"], ["ZSCAN", "z"]])
def test_the_same_cursors_are_refused(ports, head):
    chance = random.Random(1)
    pieces = [*"0001-- +\t\n\0x", str(2**63), str(2**63 + 1), str(2**64 - 1), str(2**64), "0" * 99]
    with closing(Twins(ports, 2)) as twins:
        twins.compare("FLUSHALL")
        for _ in range(2000):
            twins.compare(*head, "".join(chance.choices(pieces, k=chance.randrange(4))))


def searches(entry):
    """Return how a COMMAND INFO entry's key specifications find keys, without their flags."""
    return [spec[spec.index("begin_search") :] for spec in entry[8]]


def test_declarations_give_the_arity_and_keys_that_redis_states(ports):
    not_in_redis = ("BF.", "CF.", "EF.", "RL.", "TOP.")
    names = [name for name in CommandTable() if not name.startswith(not_in_redis)]
    chance = random.Random(1)
    with closing(Twins(ports, 2)) as twins:
        for name in names:
            (real,), (ours,) = twins.call("COMMAND", "INFO", name.replace(" ", "|"))
            assert ours[:2] + ours[3:6] == real[:2] + real[3:6]
            for flag in ("write", "denyoom", "movablekeys"):
                assert ({"status": flag} in ours[2]) == ({"status": flag} in real[2]), (name, flag)
            assert searches(ours) == searches(real), name
        for template in TEMPLATES * 5:
            twins.compare("COMMAND", "GETKEYS", *expand(template, chance))
