"""Both middlewares, through one set of tests. tests/remote/test_asgi.py has what only ASGI has."""

import asyncio
import math
import socket
from wsgiref.util import setup_testing_defaults
from wsgiref.validate import validator

import flask
import pytest
import redis
from hypothesis import given
from hypothesis import strategies as st
from starlette.responses import Response

from probds import GCRALimiter, SlidingWindowLimiter, asgi, wsgi
from probds.remote import RedisLimiter
from tests.models import Clock


class Wsgi:
    limited, response = wsgi.RateLimitMiddleware, flask.Response

    @staticmethod
    def get(app, path="/", method="GET"):
        environ = {"PATH_INFO": path, "path": path, "REMOTE_ADDR": "192.0.2.1"}
        environ |= {"SCRIPT_NAME": "", "QUERY_STRING": "", "REQUEST_METHOD": method}
        setup_testing_defaults(environ)
        started = []
        body = validator(app)(environ, lambda *start: started.extend(start))
        text = b"".join(body)
        body.close()
        return answer(int(started[0][:3]), started[1], text, environ)


class Asgi:
    limited, response = asgi.RateLimitMiddleware, Response

    @staticmethod
    def get(app, path="/"):
        async def send(message):
            sent.append(message)

        sent, scope = [], {"type": "http", "path": path, "client": ("192.0.2.1", 1)}
        asyncio.run(app(scope, None, send))
        headers = [(name.decode(), value.decode()) for name, value in sent[0]["headers"]]
        return answer(sent[0]["status"], headers, sent[1]["body"], scope)


def answer(status, headers, body, request):
    told = {name.lower().removeprefix("ratelimit-"): value for name, value in headers}
    assert len(told) == len(headers), "a header is repeated"
    return told | {"status": status, "body": body, "decision": request.get("probds.decision")}


@pytest.fixture(params=[Wsgi, Asgi])
def web(request):
    return request.param


def site(web, limiter, **options):
    return web.limited(web.response("hello", headers={"own": "kept"}), limiter, **options)


def figures(told):
    return [told.get(name) for name in ("status", "limit", "remaining", "reset", "retry-after")]


def test_the_figures_are_those_of_the_rate_that_binds(web):
    app = site(web, SlidingWindowLimiter("2/second; 3/hour", clock=(clock := Clock())))
    answers = [web.get(app) for clock.now in (0, 0, 0.5, 1000, 2000)]
    assert list(map(figures, answers)) == [
        [200, "2", "1", "1", None],
        [200, "2", "0", "1", None],
        [429, "2", "0", "1", "1"],
        [200, "3", "0", "3600", None],
        [429, "3", "0", "1600", "1600"],
    ]
    assert {told["policy"] for told in answers} == {"2;w=1, 3;w=3600"}
    assert (answers[0]["body"], answers[0]["own"]) == (b"hello", "kept")
    assert (answers[2]["body"], answers[2]["decision"].retry_after) == (b"Too Many Requests\n", 0.5)


@pytest.mark.parametrize("kind", [SlidingWindowLimiter, GCRALimiter])
@given(
    st.lists(
        st.tuples(st.integers(1, 6), st.sampled_from([0.5, 2, 8, 64])), min_size=1, max_size=3
    ),
    st.lists(st.tuples(st.sampled_from([0, 0, 0.25, 1, 7]), st.integers(1, 2)), max_size=20),
)
def test_the_headers_agree_with_a_limiter_for_each_rate(kind, rates, steps):
    clock = Clock()
    app = site(Wsgi, kind(rates, clock=clock), cost=lambda _: cost)
    alone = {rate: kind([rate], clock=clock) for rate in rates}
    for pause, cost in steps:
        clock.sleep(pause)
        told = Wsgi.get(app)
        call = kind.hit if told["status"] == 200 else kind.peek
        each = {rate: call(limiter, "key", cost) for rate, limiter in alone.items()}
        assert all(each.values()) == (told["status"] == 200)
        policies = [policy.split(";w=") for policy in told["policy"].split(", ")]
        windows = {int(limit): int(window) for limit, window in policies}
        assert len(windows) == len(policies)
        limit = int(told["limit"])
        binding = each[limit, windows[limit] if windows[limit] > 1 else 0.5]
        assert (
            int(told["remaining"]) == binding.remaining == min(d.remaining for d in each.values())
        )
        wait = max(decision.retry_after for decision in each.values())
        own_wait = binding.retry_after if binding.retry_after < math.inf else 0
        assert int(told["reset"]) == math.ceil(own_wait or binding.reset_after)
        assert told.get("retry-after") == (str(math.ceil(wait)) if 0 < wait < math.inf else None)
        assert cost > 1 or told.get("retry-after", told["reset"]) == told["reset"]


def test_a_burst_or_a_vast_limit_still_gives_valid_figures(web):
    bursting = web.get(site(web, GCRALimiter("2/second", burst=9, clock=Clock())))
    assert figures(bursting) == [200, "2", "2", "1", None]
    vast = web.get(site(web, GCRALimiter([(2**53, 1e300), (2**52, 1)])))
    assert vast["policy"] == f"{'9' * 15};w={'9' * 15}"
    assert vast["limit"] == vast["remaining"] == "9" * 15


def test_routes_have_their_own_limiters_and_costs(web):
    routes = {"/login": SlidingWindowLimiter("1/hour"), "/health": None}
    usual, costs = SlidingWindowLimiter("10/hour"), {"/search": 4, "/free": 0, "/all": 11}
    app = site(
        web,
        lambda request: routes.get(request["path"], usual),
        cost=lambda request: costs.get(request["path"], 1),
    )
    paths = ["/login", "/login", "/health", "/search", "/free", "/", "/all", "/search", "/search"]
    assert [figures(web.get(app, path))[:3] for path in paths] == [
        *([200, "1", "0"], [429, "1", "0"], [200, None, None], [200, "10", "6"]),
        *(
            [200, None, None],
            [200, "10", "5"],
            [429, "10", "5"],
            [200, "10", "1"],
            [429, "10", "1"],
        ),
    ]


def test_a_refusal_of_ones_own_gets_the_headers(web):
    slow_down = web.response("slow down", 503, {"Retry-After": "1"})
    app = site(web, SlidingWindowLimiter("3/hour", clock=Clock()), cost=2, on_refused=slow_down)
    for told in [web.get(app) for _ in range(3)][1:]:
        assert (told["body"], *figures(told)) == (b"slow down", 503, "3", "1", "3600", "3600")


@pytest.mark.parametrize("limits", [(2, 9), (9, 2)])
def test_of_two_middlewares_the_tighter_is_reported(web, limits):
    inner, outer = (SlidingWindowLimiter(limit, 60, clock=Clock()) for limit in limits)
    app = web.limited(site(web, inner), outer)
    assert [figures(web.get(app)) for _ in range(3)] == [
        [200, "2", "1", "60", None],
        [200, "2", "0", "60", None],
        [429, "2", "0", "60", "60"],
    ]


def test_an_outage_gives_no_figures(web):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = redis.Redis(*unused.getsockname(), retry=None)
        sites = [site(web, RedisLimiter(client, "5/s", on_outage=c)) for c in ("allow", "refuse")]
        assert [figures(web.get(app)) for app in sites] == [
            [200, None, None, None, None],
            [429, None, None, None, "1"],
        ]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"limiter": "5/second"}, TypeError, "limiter must be a Sliding.*not str"),
        ({"limiter": lambda _: 5}, TypeError, "limiter must be a Sliding.*not int"),
        ({"key": "ann"}, TypeError, "key must be a function"),
        ({"cost": 0}, ValueError, "cost must be at least 1"),
        ({"cost": lambda _: -1}, ValueError, "cost must be at least 0"),
        ({"cost": lambda _: "2"}, TypeError, "cost must be an int"),
        ({"on_refused": "slow down"}, TypeError, "on_refused must be an? [WA]SGI application"),
    ],
)
def test_a_bad_option_is_named_and_charges_nothing(web, options, error, message):
    limiter = SlidingWindowLimiter("5/hour")
    with pytest.raises(error, match=message):
        web.get(site(web, **{"limiter": limiter} | options))
    assert limiter.key_count == 0


def test_only_asgi_awaits():
    async def two(_):
        return 2

    assert Asgi.get(site(Asgi, GCRALimiter("5/hour"), cost=two))["remaining"] == "3"
    with pytest.raises(TypeError, match="only the ASGI middleware can await"):
        Wsgi.get(site(Wsgi, GCRALimiter("5/hour"), cost=two))
    with pytest.raises(TypeError, match="use a blocking one under WSGI"):
        site(Wsgi, RedisLimiter(redis.asyncio.Redis(), "5/hour"))


def test_a_refused_head_request_has_no_body():
    assert Wsgi.get(site(Wsgi, GCRALimiter("1/hour"), cost=2), method="HEAD")["body"] == b""


def test_the_default_key_under_wsgi():
    hosts = ["::ffff:192.0.2.7", "2001:db8::1", ""]
    keys = [wsgi.client_address({"REMOTE_ADDR": h, "HTTP_X_FORWARDED_FOR": "a"}) for h in hosts]
    assert keys == ["192.0.2.7", "2001:db8::/64", "unknown"]
