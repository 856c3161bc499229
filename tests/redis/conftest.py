import pytest

from tests.redis.harness import HOSTS, Client, eventually, module_server


@pytest.fixture(scope="session", params=HOSTS)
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
        client.flushall()  # newer servers free on another thread, which queues our values
        eventually(lambda: client.figure("values") == 0)
        yield client
        client("CONFIG", "SET", "maxmemory", 0, "maxmemory-policy", "noeviction")
