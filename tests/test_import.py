"""The package loads each structure on first use. Each test needs a new interpreter to see that."""

import subprocess
import sys

import pytest

import probds
from tests.structures.samples import SAMPLES


def output_of(program, *arguments):
    return subprocess.check_output([sys.executable, "-c", program, *arguments], text=True).split()


def test_one_structure_loads_no_other_and_no_optional_package():
    loaded = output_of("from probds import HyperLogLog; import sys; print(*sys.modules)")
    assert "probds.hyperloglog" in loaded
    assert not {"probds.bloom", "probds.geo", "probds.limiter", "numpy", "pyarrow"} & set(loaded)


def test_every_name_and_its_module_are_attributes():
    program = (
        "import probds; print(*dir(probds)); probds.geo.Hit, probds.storage.load, probds.rates\n"
        "[getattr(probds, name) for name in probds.__all__]"
    )
    assert set(probds.__all__) <= set(output_of(program))
    with pytest.raises(AttributeError, match="module 'probds' has no attribute 'Sketch'"):
        probds.Sketch  # noqa: B018


def test_load_opens_a_structure_that_nothing_has_imported(tmp_path):
    (sample := next(iter(SAMPLES.values()))()).save(path := tmp_path / "saved")
    program = "import probds, sys; print(type(probds.load(sys.argv[1])).__name__)"
    assert output_of(program, str(path)) == [type(sample).__name__]
