"""The manual's examples run, and its links lead somewhere.

A page's blocks share one namespace and one directory. `python` blocks are run, `pycon` blocks are
doctests, and `py` blocks are fragments. The `console` blocks of the jobs and of command-line.md go
to a shell; the others need a server, or a terminal.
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
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
WITH_SHELL = [ROOT / "docs/command-line.md", *sorted(ROOT.glob("docs/jobs/*.md"))]
NOT_MODULES = (".__main__", "._loader")  # a program, and the library that Redis loads
if sys.platform == "win32":
    NOT_MODULES += (".redis._startup",)  # it runs only inside Redis
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page, *languages):
    found = FENCED.findall(page.read_text(encoding="utf-8"))
    return [(language, code) for language, code in found if language in languages]


def check(*tests):
    report, runner = [], doctest.DocTestRunner(verbose=False)
    failed = sum(runner.run(test, out=report.append, clear_globs=False).failed for test in tests)
    assert not failed, "".join(report)


@pytest.fixture
def redis_url(tmp_path_factory):
    with RealServer("redis", tmp_path_factory.mktemp("redis")) as server:
        yield f"redis://127.0.0.1:{server.port}"


def run_in_shell(transcript):
    steps = re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", transcript, re.MULTILINE)
    assert len(steps) == transcript.count("\n$ ") + 1
    for command, expected in steps:
        script = f'probds() {{ "$0" -m probds "$@"; }}; {command}'
        printed = subprocess.check_output(["sh", "-c", script, sys.executable])
        assert printed.decode() == expected, command


def examples(page):
    has_shell = page in WITH_SHELL and os.name == "posix"
    return blocks(page, "python", "pycon", *["console"] * has_shell)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "example", module := types.ModuleType("example"))
    scope = vars(module)
    for language, code in examples(page):
        if "REDIS_URL" in code:  # only now, so that the blocks before it run without a server
            scope["REDIS_URL"] = request.getfixturevalue("redis_url")
        if language == "console":
            run_in_shell(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), scope)
        else:
            test = doctest.DocTestParser().get_doctest(code, {}, page.name, page.name, 0)
            test.globs = scope
            check(test)


def docstrings(owner, module):
    """Yield (name, docstring) for a module or a class, and for all that it defines.

    doctest's own finder passes over the properties of a compiled class.
    """
    yield owner.__name__, owner.__doc__
    for name, member in vars(owner).items():
        if isinstance(member, type):
            if member.__module__ == module.__name__ and member is not owner:
                yield from docstrings(member, module)
        elif owner is not module or getattr(member, "__module__", None) == module.__name__:
            function = getattr(member, "__func__", member)  # of a class method or a static one
            if function.__doc__ != type(function).__doc__:  # a constant has its type's
                yield f"{owner.__name__}.{name}", function.__doc__


def docstring_examples():
    """Each docstring once, though a public class repeats those of its compiled base."""
    names = [module.name for module in pkgutil.walk_packages(probds.__path__, "probds.")]
    modules = [importlib.import_module(name) for name in names if not name.endswith(NOT_MODULES)]
    exports, tests = {name: getattr(probds, name) for name in probds.__all__}, {}
    for module in sorted([probds, *modules], key=lambda module: module.__file__.endswith(".py")):
        scope = exports | vars(module) if module.__file__.endswith(".py") else exports
        for name, text in docstrings(module, module):
            if isinstance(text, str) and ">>>" in text and text not in tests:
                tests[text] = doctest.DocTestParser().get_doctest(text, scope, name, name, 0)
    return list(tests.values())


def test_docstring_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check(*docstring_examples())


def test_no_example_in_the_source_is_passed_over():
    paths = [*Path(probds.__file__).parent.rglob("*.py"), *ROOT.glob("_ext/**/*.pyx")]
    paths += Path(probds.__file__).parent.rglob("*.pyi")
    source = "\n".join(path.read_text(encoding="utf-8") for path in paths)
    written = set(re.findall(r"^ *>>> ([^\\\n]+)$", source, re.MULTILINE))  # but for escapes
    found = [example.source for test in docstring_examples() for example in test.examples]
    assert written
    assert written - {code.splitlines()[0] for code in found} == set()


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
    paths = [page.relative_to(ROOT).as_posix() for page in PAGES[1:]]
    assert [path for path in paths if f"({path})" not in readme] == []
