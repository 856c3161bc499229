import asyncio
import contextlib
import socket

import httpx
import pytest
import uvicorn
from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse
from starlette.routing import Route

from probds import GCRALimiter, SlidingWindowLimiter
from probds.asgi import RateLimitMiddleware, client_address
from probds.remote import RedisLimiter
from tests.remote.sites import eventually


@pytest.fixture
def serve(own_site):
    """Runs a Starlette app under uvicorn, on the loop that the site's asyncio clients use."""

    @contextlib.contextmanager
    def serving(limiter, **options):
        app = Starlette(
            routes=[Route("/{path:path}", lambda _: PlainTextResponse("hi", headers={"a": "b"}))],
            middleware=[Middleware(RateLimitMiddleware, limiter=limiter, **options)],
        )
        settings = {"lifespan": "on", "ws": "none", "log_config": None, "proxy_headers": False}
        server = uvicorn.Server(uvicorn.Config(app, **settings))
        with socket.create_server(("127.0.0.1", 0)) as listener:
            url = f"http://127.0.0.1:{listener.getsockname()[1]}"
            running = own_site.start(server.serve([listener]))
            try:
                eventually(lambda: server.started)
                with httpx.Client(base_url=url, trust_env=False, verify=False) as browser:
                    yield browser
            finally:
                server.should_exit = True
                running.result()

    return serving


def rate_headers(response):
    return {name: value for name, value in response.headers.items() if name.startswith("r")}


def test_a_refused_request_is_told_when_to_come_back(serve):
    now = 0
    with serve(SlidingWindowLimiter("1/2s; 50/hour", clock=lambda: now)) as browser:
        passed = browser.get("/")
        assert (passed.status_code, passed.text, passed.headers["a"]) == (200, "hi", "b")
        assert rate_headers(passed) == {
            "ratelimit-policy": "1;w=2, 50;w=3600",
            "ratelimit-limit": "1",
            "ratelimit-remaining": "0",
            "ratelimit-reset": "2",
        }
        now = 0.5
        refused = browser.get("/")
        assert (refused.status_code, refused.text) == (429, "Too Many Requests\n")
        assert rate_headers(refused) == {**rate_headers(passed), "retry-after": "2"}
        now += 2
        assert browser.get("/").status_code == 200


def test_apps_share_a_limit_that_forwarded_headers_cannot_escape(serve, own_site):
    with (
        serve(RedisLimiter(own_site.client, "3/hour")) as first,
        serve(RedisLimiter(own_site.client, "3/hour")) as second,
    ):
        responses = [
            browser.get("/", headers={"x-forwarded-for": f"192.0.2.{n}", "forwarded": f"for={n}"})
            for n, browser in enumerate([first, second] * 2)
        ]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert [response.headers["ratelimit-remaining"] for response in responses] == list("2100")
    assert own_site.stored() == [b"limit:w3/3600000:{:127.0.0.1}"]


def test_a_key_function_chooses_who_is_counted(serve):
    async def api_key(scope):
        return None if scope["path"] == "/health" else Headers(scope=scope)["x-key"]

    with serve(GCRALimiter("1/hour"), key=api_key) as browser:
        assert [browser.get("/", headers={"x-key": k}).status_code for k in "aab"] == [
            200,
            429,
            200,
        ]
        assert [rate_headers(browser.get("/health")) for _ in range(2)] == [{}, {}]


@pytest.mark.parametrize(
    ("extensions", "refusal"),
    [
        ({"websocket.http.response": {}}, ("websocket.http.response.start", 429)),
        (None, ("websocket.close", None)),
    ],
)
def test_a_websocket_handshake_is_a_hit(extensions, refusal):
    sent = []

    async def send(message):
        sent.append((message["type"], message.get("status")))

    async def app(scope, receive, send):
        await send({"type": "websocket.accept"})

    limited = RateLimitMiddleware(app, SlidingWindowLimiter("1/hour"))
    for _ in range(2):
        asyncio.run(limited({"type": "websocket", "extensions": extensions}, None, send))
    assert sent[:2] == [("websocket.accept", None), refusal]


@pytest.mark.parametrize(
    ("client", "key"),
    [
        (("192.0.2.7", 80), "192.0.2.7"),
        (("::ffff:192.0.2.7", 80), "192.0.2.7"),
        (("2001:db8:1:2:3:4:5:6", 80), "2001:db8:1:2::/64"),
        (("fe80::1%eth0", 80), "fe80::/64"),
        (("not:an:address", 80), "not:an:address"),
        (None, "unknown"),
    ],
)
def test_the_default_key(client, key):
    assert client_address({"client": client}) == key
