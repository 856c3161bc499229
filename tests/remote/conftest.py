"""`site` runs a test on every kind of server, each with another style of client.

Set PROBDS_EVERY_CLIENT=1 to cross every server with every style.
"""

import contextlib
import itertools
import os

import pytest

from probds.hosts.server import Server
from tests.cluster import RealCluster
from tests.redis.harness import loading
from tests.remote.network import Network
from tests.remote.sites import Clients, Site, Style
from tests.servers import RealServer

SITES = [
    ("redis", Style()),
    ("redis7", Style(is_async=True, protocol=3, decodes=True)),
    ("valkey", Style(protocol=3, decodes=True)),
    ("redis7-cluster", Style(decodes=True)),
    ("valkey-cluster", Style(is_async=True, protocol=3)),
    ("redis-cluster-module", Style(is_async=True, decodes=True)),
    ("valkey-module", Style(package="valkey")),
    ("valkey-cluster-module", Style(is_async=True, decodes=True, package="valkey")),
    ("serve", Style(protocol=3)),
    ("serve", Style(is_async=True, decodes=True)),
]
if os.environ.get("PROBDS_EVERY_CLIENT"):
    names = sorted({name for name, _ in SITES} | {"redis-cluster"})
    choices = (False, True), (2, 3), (False, True), ("redis", "valkey")
    styles = itertools.starmap(Style, itertools.product(*choices))
    SITES = list(itertools.product(names, styles))


@pytest.fixture(scope="session")
def server_named(tmp_path_factory):
    servers = {}

    def named(name):
        if name == "serve" and name not in servers:
            servers[name] = running.enter_context(Server())
        elif name not in servers:
            flavour, *traits = name.split("-")
            kind = RealCluster if "cluster" in traits else RealServer
            options = loading(["bloom", "limit", "cuckoo"]) if "module" in traits else []
            server = kind(flavour, tmp_path_factory.mktemp(name), *options)
            servers[name] = running.enter_context(server)
        return servers[name]

    with contextlib.ExitStack() as running:
        yield named


@pytest.fixture(params=SITES, ids=lambda pair: f"{pair[0]}-{pair[1]}")
def site(request, server_named):
    name, style = request.param
    with contextlib.closing(Site(name, server_named(name), style)) as site:
        yield site


@pytest.fixture(params=[Style(), Style(is_async=True, protocol=3, decodes=True)], ids=str)
def style(request):
    return request.param


@pytest.fixture
def clients(style):
    with contextlib.closing(Clients(style)) as clients:
        yield clients


@pytest.fixture
def redis_site(style, server_named):
    """One real server that is shared with other tests."""
    with contextlib.closing(Site("redis", server_named("redis"), style)) as site:
        yield site


@pytest.fixture
def own_site(style, tmp_path):
    """One real server that the test may stop, pause or reconfigure."""
    with (
        RealServer("redis", tmp_path) as server,
        contextlib.closing(Site("redis", server, style)) as site,
    ):
        yield site


@pytest.fixture
def network():
    with contextlib.closing(Network()) as network:
        yield network
