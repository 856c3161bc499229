import pytest

from probds._native import runtime, skiplist


@pytest.fixture(params=runtime.VECTOR_PATHS)
def vector_path(request):
    runtime.use_vector_path(request.param)
    yield request.param
    runtime.use_vector_path(runtime.VECTOR_PATHS[-1])


@pytest.fixture
def small_leaves():
    skiplist.use_leaf_capacity(4)
    yield
    skiplist.use_leaf_capacity()


@pytest.fixture(params=[1, 3])
def threads(request):
    runtime.use_threads(request.param)
    yield request.param
    runtime.use_threads()
