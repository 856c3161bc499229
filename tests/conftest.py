import pytest
from hypothesis import HealthCheck, settings

from probds._native import members, processor, skiplist
from probds._native.threads import use_threads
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


@pytest.fixture(params=processor.VECTOR_PATHS)
def vector_path(request):
    processor.use_vector_path(request.param)
    yield request.param
    processor.use_vector_path(processor.VECTOR_PATHS[-1])


@pytest.fixture
def small_leaves():
    skiplist.use_leaf_capacity(4)
    members.use_step_size(16)
    yield
    members.use_step_size()
    skiplist.use_leaf_capacity()


@pytest.fixture(params=[1, 3])
def threads(request):
    use_threads(request.param)
    yield request.param
    use_threads()
