"""The fuzz targets on their seeds, so that they keep working between runs of `make fuzz`."""

import importlib

import pytest

from fuzz import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_finds_no_fault_in_its_seeds_whole_or_cut_short(name):
    target = importlib.import_module(f"fuzz.{name}")
    seeds = list(target.seeds())
    assert len(seeds) > 5
    for seed in (b"", *seeds, *(seed[:-3] for seed in seeds[:8])):
        target.run(seed)
