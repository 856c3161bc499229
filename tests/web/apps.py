"""Sites for real servers, written as the manual shows them.

Each kind of site is under /<its name>, and /worker is not limited. Every response says which worker
gave it.
"""

import os
import time

import redis
import redis.asyncio

from probds.remote import RedisLimiter
from probds.shared import SharedLimiter

RATE, FILES, PORT = "20/hour", os.environ["FILES"], int(os.environ["REDIS_PORT"])
STORAGE = f"probds://{FILES}/storage"
STRATEGIES = "fixed-window", "moving-window", "sliding-window-counter"
LONG_RATE = "20 per 90 years"  # so that no sliding counter's window ends during a test

urlpatterns = []


def limiters(framework, client):
    yield f"{framework}-shared", SharedLimiter(f"{FILES}/{framework}", RATE)
    yield f"{framework}-redis", RedisLimiter(client(port=PORT), RATE, name=framework)


def wsgi():
    import django.conf
    import flask
    import flask_limiter
    from django.core.wsgi import get_wsgi_application
    from django.http import HttpResponse
    from django.urls import re_path

    import probds.limits_storage  # noqa: F401
    from probds.wsgi import RateLimitMiddleware

    def flask_site():
        app = flask.Flask(__name__)
        app.add_url_rule("/<name>", "hello", lambda name: "hello")
        return app

    sites = {"worker": flask_site()}
    for name, limiter in limiters("flask", redis.Redis):
        sites[name] = app = flask_site()
        app.wsgi_app = RateLimitMiddleware(app.wsgi_app, limiter)
    django.conf.settings.configure(ROOT_URLCONF=__name__, ALLOWED_HOSTS=["*"])
    urlpatterns.append(re_path("", lambda request: HttpResponse("hello")))
    for name, limiter in limiters("django", redis.Redis):
        sites[name] = RateLimitMiddleware(get_wsgi_application(), limiter)
    for strategy in STRATEGIES:
        sites[strategy] = app = flask_site()
        options = {"default_limits": [LONG_RATE], "strategy": strategy, "storage_uri": STORAGE}
        flask_limiter.Limiter(lambda: "anyone", app=app, **options)

    def dispatch(environ, start_response):
        def signed(status, headers, *error):
            return start_response(status, [*headers, ("worker", str(os.getpid()))], *error)

        time.sleep(0.002)  # so that one worker does not take every request
        return sites[environ["PATH_INFO"][1:]](environ, signed)

    return dispatch


def asgi():
    import fastapi
    import slowapi

    import probds.limits_storage  # noqa: F401
    from probds.asgi import RateLimitMiddleware

    async def hello(request: fastapi.Request):
        return "hello"

    def site(view=hello):
        app = fastapi.FastAPI()
        app.get("/{name}")(view)
        return app

    limited = slowapi.Limiter(lambda: "anyone", storage_uri=STORAGE).limit(RATE)(hello)
    sites = {"worker": site(), "slowapi": site(limited)}
    for name, limiter in limiters("fastapi", redis.asyncio.Redis):
        sites[name] = app = site()
        app.add_middleware(RateLimitMiddleware, limiter=limiter)

    async def dispatch(scope, receive, send):
        async def signed(message):
            headers = [*message.get("headers", ()), (b"worker", b"%d" % os.getpid())]
            await send({**message, "headers": headers})

        time.sleep(0.002)
        await sites[scope["path"][1:]](scope, receive, signed)

    return dispatch
