import pytest

from tests.module.harness import FLAVOURS, Client, module_server


@pytest.fixture(scope="session", params=FLAVOURS)
def flavour(request):
    return request.param


@pytest.fixture(scope="session")
def server(flavour, tmp_path_factory):
    with module_server(flavour, tmp_path_factory.mktemp(flavour)) as server:
        yield server


@pytest.fixture
def db(server):
    """A client of an empty server that tests share."""
    with Client(server) as client:
        client.flushall()
        yield client
        client("CONFIG", "SET", "maxmemory", 0, "maxmemory-policy", "noeviction")
