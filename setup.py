"""Compiles every .pyx under _ext/ into probds/_native/. All other settings are in pyproject.toml.

PROBDS_CHECKED=1 builds with bounds checks, assertions and signatures that stubtest can read.
"""

import os
import shutil
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("PROBDS_CHECKED") == "1"
SOURCES = Path("_ext")
BUILD = Path("build", "checked" if CHECKED else "release")
STAGED = BUILD / "probds" / "_native"

DIRECTIVES = {
    "language_level": 3,
    "binding": CHECKED,
    "boundscheck": CHECKED,
    "initializedcheck": CHECKED,
    "wraparound": False,
    "cdivision": True,
    "auto_pickle": False,
    "annotation_typing": False,
    "embedsignature": not CHECKED,
    "embedsignature.format": "clinic",
    "freethreading_compatible": True,
}

# Fused multiply-adds round differently, and scores and estimates must equal Redis's.
FLOATS = ["-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math"]
# With sanitizers, -O3 takes twice as long to compile, and the tests run no faster.
OPTIMISATION = ["-O1", "-g1"] if CHECKED else ["-O3", "-g0"]
QUIET = ["-Wno-sign-compare", "-Wno-unused-function"]  # both are about what Cython generates
FLAGS = [] if sys.platform == "win32" else [*OPTIMISATION, *FLOATS, *QUIET]


def stage_sources() -> None:
    """Copy the folders' files into one package, which is where `cimport` and `#include` look."""
    sources: dict[str, Path] = {}
    for source in SOURCES.rglob("*.*"):
        if sources.setdefault(source.name, source) != source:
            raise SystemExit(f"{source} and {sources[source.name]} need different names")
    STAGED.mkdir(parents=True, exist_ok=True)
    for staged in STAGED.iterdir():
        if staged.suffix != ".c" and staged.name not in sources:
            staged.unlink()
    for source in sources.values():
        shutil.copy2(source, STAGED)
    for directory in (STAGED, STAGED.parent):
        (directory / "__init__.py").touch()


stage_sources()
extensions = [
    Extension(
        f"probds._native.{source.stem}",
        [source.as_posix()],
        extra_compile_args=FLAGS,
        depends=[header.as_posix() for header in sorted(STAGED.glob("*.h"))],
        undef_macros=["NDEBUG"] if CHECKED else [],
    )
    for source in sorted(STAGED.glob("*.pyx"))
]

kernels = cythonize(extensions, include_path=[str(BUILD)], compiler_directives=DIRECTIVES)
loader = Extension(
    "probds._native._loader",
    [(STAGED / "module_loader.c").as_posix()],
    depends=[(STAGED / "module_api.h").as_posix()],
    libraries=["dl"] if sys.platform == "linux" else [],
)
for extension in (*kernels, loader):
    # What runs inside a Redis server needs POSIX, and the rest of probds works without it.
    extension.optional = extension is loader or ".module_" in extension.name

setup(
    ext_modules=[one for one in (*kernels, loader) if os.name == "posix" or not one.optional],
    options={"build": {"build_base": str(BUILD), "parallel": os.cpu_count()}},
)
