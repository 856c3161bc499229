import gc

import pytest


@pytest.fixture(scope="module")
def quick_collections():
    """Hide from the collector what exists already. Walking pandas and Dask takes 0.1 s a time."""
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()
