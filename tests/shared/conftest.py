import pytest


@pytest.fixture
def path(tmp_path):
    return tmp_path / "shared"


@pytest.fixture
def new_path(tmp_path):
    """For hypothesis, which runs many examples in one directory."""

    def cleared():
        (tmp_path / "shared").unlink(missing_ok=True)
        return tmp_path / "shared"

    return cleared
