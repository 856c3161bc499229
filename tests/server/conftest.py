import pytest

from probds.hosts.server import Server
from tests.server.harness import Clock, client


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def server(clock):
    with Server(clock=clock) as running:
        yield running


@pytest.fixture
def db(server):
    with client(server) as connected:
        yield connected
