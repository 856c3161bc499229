"""Compiles every .pyx under _ext/ into probds/_native/. All other settings are in pyproject.toml.

PROBDS_CHECKED=1 builds with bounds checks, assertions and signatures that stubtest can read.
PROBDS_QUICK=1 optimises less, and compiles in two thirds of the time.
"""

import ast
import gc
import multiprocessing
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

CHECKED = os.environ.get("PROBDS_CHECKED") == "1"
QUICK = os.environ.get("PROBDS_QUICK") == "1"
SOURCES = Path("_ext")
BUILD = Path("build", "checked" if CHECKED else "release")
STUBS = Path("probds", "_native")
STAGED = BUILD / STUBS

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
OPTIMISATION = ["-O1", "-g1"] if CHECKED else ["-O1" if QUICK else "-O3", "-g0"]
QUIET = ["-Wno-sign-compare", "-Wno-unused-function"]  # both are about what Cython generates
MSVC = ["/std:c11", "/utf-8", "/fp:precise"]  # `restrict` needs the first
FLAGS = MSVC if sys.platform == "win32" else [*OPTIMISATION, *FLOATS, *QUIET]

DEFINITION = re.compile(
    r'^\n?((?: *@.*\n)*( *)(?:cdef class|class|def) (\w+)[^:]*:\n)( *""")?', re.MULTILINE
)


def help_texts(parent: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The docstrings of a stub by qualified name. A class's starts with its signature."""
    for node in parent.body:
        if isinstance(node, ast.ClassDef):
            yield from help_texts(node, f"{node.name}.")
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and (text := ast.get_docstring(node)):
            yield prefix + node.name, signature(node) + text


def signature(node: ast.ClassDef | ast.FunctionDef) -> str:
    """CPython's convention, by which `inspect.signature` reads a compiled class."""
    if isinstance(node, ast.FunctionDef):
        return ""  # Cython writes these
    parameters = ""
    for method in node.body:
        if isinstance(method, ast.FunctionDef) and method.name in ("__init__", "__new__"):
            for part in ast.walk(method.args):
                if isinstance(part, ast.arg):
                    part.annotation = None
            parameters = ast.unparse(method.args).partition(", ")[2]
    return f"{node.name}({parameters})\n--\n\n"


def with_help(source: str, stub: Path) -> str:
    """Give a kernel its stub's docstrings. Editors read only stubs, and `help` only modules."""
    texts, owner = dict(help_texts(ast.parse(stub.read_text("utf-8")))), ""

    def documented(definition: re.Match[str]) -> str:
        nonlocal owner
        head, indent, name, own_text = definition.groups()
        owner = owner if indent else name
        if (text := texts.get(f"{owner}.{name}" if indent else name)) is None:
            return definition[0]
        if own_text:
            raise SystemExit(f"{name} has a docstring in {stub}, so its kernel must have none")
        return f"{head}{indent}    {text!r}\n"  # for the blank line above, to keep line numbers

    return DEFINITION.sub(documented, source)


def stage_sources() -> None:
    """Copy the folders' files into one package, which is where `cimport` and `#include` look."""
    sources: dict[str, Path] = {}
    for source in SOURCES.rglob("[!.]*"):
        if source.suffix not in (".pyx", ".pxd", ".h", ".c"):
            continue
        if sources.setdefault(source.name, source) != source:
            raise SystemExit(f"{source} and {sources[source.name]} need different names")
    STAGED.mkdir(parents=True, exist_ok=True)
    for staged in STAGED.iterdir():
        if staged.suffix != ".c" and staged.name not in sources:
            staged.unlink()
    for source in sources.values():
        text, staged = source.read_text("utf-8"), STAGED / source.name
        if source.suffix == ".pyx":
            text = with_help(text, STUBS / f"{source.stem}.pyi")
        if not staged.exists() or staged.read_text("utf-8") != text:  # or all would compile again
            staged.write_text(text, "utf-8")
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

gc.set_threshold(100_000)  # at the default, Cython spends a sixth of its time in the collector
# A worker that is not forked would run this file again.
workers = os.cpu_count() if multiprocessing.get_start_method() == "fork" else 0
kernels = cythonize(
    extensions, include_path=[str(BUILD)], compiler_directives=DIRECTIVES, nthreads=workers
)
loader = Extension(
    "probds._native._loader",
    [(STAGED / "module_loader.c").as_posix()],
    depends=[(STAGED / "module_api.h").as_posix()],
    libraries=["dl"] if sys.platform == "linux" else [],
)
for extension in (*kernels, loader):
    # What runs inside a Redis server needs POSIX, as the server does. The rest works without it.
    extension.optional = bool(re.search(r"\.(_loader|module_)", extension.name))

setup(
    ext_modules=[one for one in (*kernels, loader) if os.name == "posix" or not one.optional],
    options={"build": {"build_base": str(BUILD), "parallel": os.cpu_count()}},
)
