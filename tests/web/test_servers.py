"""Four workers of a real server admit a limit once, not four times."""

import os
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from tests.platforms import not_on_windows
from tests.servers import RealServer
from tests.shared.processes import ROOT

GUNICORN = "gunicorn tests.web.apps:wsgi() --workers 4 --bind fd://{}"
UVICORN = "uvicorn tests.web.apps:asgi --factory --workers 4 --lifespan off --fd {}"
WSGI = ["flask-shared", "flask-redis", "django-shared", "django-redis"]
WSGI += ["fixed-window", "moving-window", "sliding-window-counter"]  # of Flask-Limiter
SERVERS = {
    "gunicorn": (GUNICORN, WSGI),
    "preloaded": (f"{GUNICORN} --preload", WSGI),
    "uvicorn": (UVICORN, ["fastapi-shared", "fastapi-redis", "slowapi"]),
}


@not_on_windows("the servers take a descriptor, and gunicorn forks")
@pytest.mark.parametrize("server", SERVERS)
def test_four_web_workers_admit_the_limit_once(tmp_path, server):
    def get(site):
        with closing(HTTPConnection(*listener.getsockname(), timeout=60)) as connection:
            connection.request("GET", f"/{site}")
            with connection.getresponse() as response:
                return response.status, response.headers

    line, sites = SERVERS[server]
    with (
        RealServer("redis", tmp_path) as redis,
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(8) as pool,
    ):
        command = [sys.executable, "-m", *line.format(listener.fileno()).split()]
        settings = {"FILES": str(tmp_path), "HOME": str(tmp_path), "REDIS_PORT": str(redis.port)}
        with subprocess.Popen(
            [*command, "--log-level", "warning"],
            cwd=ROOT,
            env=os.environ | settings,
            pass_fds=[listener.fileno()],
        ) as master:
            try:
                workers, deadline = set(), time.monotonic() + 60
                while len(workers) < 4 and time.monotonic() < deadline:
                    workers.update(told["worker"] for _, told in pool.map(get, ["worker"] * 16))
                answers = {site: list(pool.map(get, [site] * 60)) for site in sites}
            finally:
                master.terminate()
    for site, each in answers.items():
        assert Counter(status for status, _ in each) == {200: 20, 429: 40}, site
        if site.endswith(("-shared", "-redis")):
            remaining = [told["ratelimit-remaining"] for status, told in each if status == 200]
            assert sorted(map(int, remaining)) == list(range(20))
    assert len({told["worker"] for each in answers.values() for _, told in each}) > 1
