"""The manual's examples run, and its links lead somewhere.

A page's blocks share one namespace and one directory. `python` blocks are run, `pycon` blocks are
doctests, and `py` blocks are fragments. The `console` blocks of command-line.md go to a shell.
"""

import doctest
import importlib
import os
import pkgutil
import re
import subprocess
import sys
import types
from pathlib import Path

import pytest

import probds
from tests.servers import RealServer

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    found = FENCED.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for language, code in found if language in languages]


def check(test):
    report = []
    results = doctest.DocTestRunner().run(test, out=report.append, clear_globs=False)
    assert not results.failed, "".join(report)


@pytest.fixture
def redis_url(tmp_path_factory):
    with RealServer("redis", tmp_path_factory.mktemp("redis")) as server:
        yield f"redis://127.0.0.1:{server.port}"


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python", "pycon")], ids=lambda page: page.name
)
def test_python_examples(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    examples, scope = blocks(page, "python", "pycon"), vars(module)
    if any("REDIS_URL" in code for _, code in examples):
        scope["REDIS_URL"] = request.getfixturevalue("redis_url")
    for language, code in examples:
        if language == "python":
            exec(compile(code, page.name, "exec"), scope)
        else:
            test = doctest.DocTestParser().get_doctest(code, {}, page.name, page.name, 0)
            test.globs = scope
            check(test)


@pytest.mark.skipif(os.name != "posix", reason="the examples are for a POSIX shell")
def test_shell_examples(tmp_path):
    transcript = "".join(code for _, code in blocks(ROOT / "docs/command-line.md", "console"))
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE)
    assert len(steps) == transcript.count("\n$ ") + 1
    for command, expected in steps:
        script = f'probds() {{ "$0" -m probds "$@"; }}; {command}'
        printed = subprocess.check_output(["sh", "-c", script, sys.executable], cwd=tmp_path)
        assert printed.decode() == expected, command


def test_docstring_examples():
    names = [module.name for module in pkgutil.iter_modules(probds.__path__, "probds.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith("__main__")]
    tests = [test for module in modules for test in doctest.DocTestFinder().find(module)]
    assert sum(bool(test.examples) for test in tests) >= 9
    for test in tests:
        check(test)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", FENCED.sub("", page.read_text("utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    prose = FENCED.sub("", page.read_text(encoding="utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
