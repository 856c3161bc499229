"""The cores serve an owner that is no part of probds, and the kernels' folders are layers."""

import importlib
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import probds
from probds import GCRALimiter, HyperLogLog, ScalableBloomFilter, SlidingWindowLimiter
from tests import wine
from tests.models import Clock

SOURCES = Path(__file__).parents[2] / "_ext"
pytestmark = pytest.mark.skipif(not SOURCES.exists(), reason="the kernels' sources are not here")

KERNELS = [path for path in SOURCES.rglob("[!.]*") if path.suffix in (".pyx", ".pxd", ".h", ".c")]
MAY_IMPORT = {
    "core": set(),
    "input": {"core"},
    "shared": {"core", "input"},
    "structures": {"core", "input", "shared"},
    "protocol": {"core", "input"},
    "redis": {"core", "input", "protocol"},
}


class Moving:
    """Memory that has a new address for every call, and leaves only rubbish at the old ones."""

    def __init__(self):
        self.copies = [bytearray(1 << 15), bytearray(1 << 15), bytearray(1 << 15)]

    def __call__(self):
        old = self.copies.pop(0)
        self.copies[0][:], old[:] = old, b"\xff" * len(old)
        self.copies.append(old)
        return self.copies[0]


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    """Its package has only headers, so a core that needed a lock or the allocator would fail."""
    if wine.IS_RUNNING:
        pytest.skip("there is no compiler inside Wine")
    package = tmp_path_factory.mktemp("cores") / "cores"
    package.mkdir()
    (package / "__init__.py").touch()
    for source in [*SOURCES.rglob("*.pxd"), *SOURCES.rglob("*.h")]:
        shutil.copy(source, package)
    shutil.copy(Path(__file__).with_name("flat_owner.pyx"), package)
    build = [sys.executable, "-m", "Cython.Build.Cythonize", "-iq", "cores/flat_owner.pyx"]
    flags = {"CFLAGS": "-O0 -g0 -ffp-contract=off"}
    subprocess.run(build, cwd=package.parent, env=os.environ | flags, check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(package.parent)
        return importlib.import_module("cores.flat_owner")


def test_a_state_that_moves_between_calls_gives_the_plain_objects_answers(owner):
    memory, sketch = Moving(), HyperLogLog()
    for start in range(0, 4000, 100):
        sketch.update(items := [b"%d" % n for n in range(start, start + 100)])
        assert owner.hll_update(memory(), items) == (sketch.count(), sketch.to_redis()[16:])
    assert not sketch.is_sparse

    for layout in ("blocked", "redis"):
        memory, bloom = Moving(), ScalableBloomFilter(20, 0.05, layout=layout)
        for item in (b"%d" % (n % 700) for n in range(900)):
            is_new, layers = owner.bloom_add(memory(), item, layout == "blocked", 20, 0.05)
            assert is_new == bloom.add(item)
        assert layers == list(map(bytes, bloom._dump()[1:]))
        assert len(layers) == 6

    rates = [(9, 1), (300, 64)]
    for kind, hit in [(SlidingWindowLimiter, owner.window_hit), (GCRALimiter, owner.gcra_hit)]:
        memory, rng, limiter = Moving(), random.Random(1), kind(rates, clock=(clock := Clock()))
        refusals = 0
        for _ in range(3000):
            clock.sleep(rng.choice([0, 0.125, 0.25]))
            expected = limiter.hit("key", cost := rng.choice([1, 1, 4]))
            outcome = hit(memory(), rates, clock.now, cost)
            figures = {
                name: getattr(expected, "_" * ("binding" in name) + name) for name in outcome
            }
            assert outcome == pytest.approx(figures)
            refusals += not expected
        assert 0 < refusals < 3000


def homes():
    return {path.stem: path.relative_to(SOURCES).parent.parts for path in KERNELS}


def imported_kernels(path):
    pattern = r'from (?:\.|probds\._native\.)(\w+) c?import|(?:from|#include) "(\w+)\.h"'
    text = path.read_text(encoding="utf-8")
    names = {"".join(groups) for groups in re.findall(pattern, text)}
    return names.union(*(s.split(", ") for s in re.findall(r"probds\._native import (.*)", text)))


def test_kernels_import_only_their_own_folder_and_the_layers_below():
    home = homes()
    crossings = {
        (home[path.stem], home[name])
        for path in KERNELS
        for name in imported_kernels(path) & home.keys()
        if home[name] != home[path.stem] and home[name][0] not in MAY_IMPORT[home[path.stem][0]]
    }
    assert crossings == {
        (("structures", "expiring"), ("structures", "cuckoo")),
        (("structures", "geo"), ("structures", "sortedset")),
        (("structures", "hll_map"), ("structures", "hll")),
    }


def test_a_host_imports_no_structures_kernel():
    """import-linter sees all compiled modules as one."""
    home, hosts = homes(), Path(probds.__file__).with_name("hosts").rglob("*.py")
    layers = {home[name][0] for path in hosts for name in imported_kernels(path) & home.keys()}
    assert layers == {"core", "protocol", "redis"}
