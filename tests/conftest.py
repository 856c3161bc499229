import pytest
from hypothesis import HealthCheck, settings

from tests.servers import RealServer

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.too_slow, HealthCheck.function_scoped_fixture],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", params=["redis", "valkey"])
def real_server(request, tmp_path_factory):
    with RealServer(request.param, tmp_path_factory.mktemp(request.param)) as server:
        yield server


@pytest.fixture
def real(real_server):
    """A client of an empty real server."""
    with real_server.client() as client:
        client.flushall()
        yield client
