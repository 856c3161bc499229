"""Applications for real servers. Each says which worker answered."""

import os
import time

from probds.asgi import RateLimitMiddleware
from probds.shared import SharedLimiter

limiter = SharedLimiter(os.environ["LIMITS_FILE"], "50/hour")


def wsgi(environ, start_response):
    admitted = environ["PATH_INFO"] == "/worker" or limiter.allow(environ["REMOTE_ADDR"])
    time.sleep(0.002)  # so that one worker does not take every request
    start_response(
        "200 OK" if admitted else "429 Too Many Requests", [("worker", f"{os.getpid()}")]
    )
    return []


async def hello(scope, receive, send):
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body"})


limited = RateLimitMiddleware(hello, limiter)


async def asgi(scope, receive, send):
    async def signed(message):
        headers = [*message.get("headers", ()), (b"worker", b"%d" % os.getpid())]
        await send({**message, "headers": headers})

    time.sleep(0.002)
    await (hello if scope["path"] == "/worker" else limited)(scope, receive, signed)
