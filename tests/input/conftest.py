from tests.structures.conftest import quick_collections  # noqa: F401
