"""Help is where people look: in the stubs for an editor, and in the objects for `help`."""

import ast
import importlib
import inspect
import pkgutil
from pathlib import Path

import pytest

import probds

STUBS = Path(probds.__file__).with_name("_native")


def exported():
    names = [module.name for module in pkgutil.walk_packages(probds.__path__, "probds.")]
    modules = [probds, *(importlib.import_module(name) for name in names if "._" not in name)]
    found = [
        getattr(module, name) for module in modules for name in vars(module).get("__all__", ())
    ]
    return sorted({one for one in found if callable(one) and hasattr(one, "__name__")}, key=repr)


CLASSES = [one for one in exported() if isinstance(one, type) and "probds" in one.__module__]
classes = pytest.mark.parametrize("cls", CLASSES, ids=lambda cls: cls.__name__)


def stubbed(parent):
    """By name, the help of each class or function in a part of a stub. Overloads share one."""
    texts = {}
    for node in parent.body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef) and not node.name.startswith("_"):
            texts[node.name] = texts.get(node.name) or ast.get_docstring(node)
    return texts


TREES = {path.stem: ast.parse(path.read_text(encoding="utf-8")) for path in STUBS.glob("*.pyi")}
COMPILED = {
    getattr(importlib.import_module(f"probds._native.{name}"), node.name): node
    for name, tree in TREES.items()
    for node in tree.body
    if isinstance(node, ast.ClassDef) and not (name.startswith("module_") or node.name[0] == "_")
}


def test_signatures_have_the_real_parameters():
    assert str(inspect.signature(probds.HyperLogLog)) == "(precision=14)"
    parameters = inspect.signature(probds.Decision).parameters
    assert probds.Decision(**dict.fromkeys(parameters, 1)) == probds.Decision(True, 1, 1, 1)


@classes
def test_a_public_class_has_a_signature_and_help_for_every_method(cls):
    inspect.signature(cls)
    assert cls.__doc__
    assert "\n--\n" not in cls.__doc__
    for base in cls.__mro__:
        for name, member in vars(base).items() if "probds" in base.__module__ else ():
            is_method = inspect.isroutine(member) or isinstance(member, property)
            if is_method and not name.startswith("_"):
                assert inspect.getdoc(getattr(cls, name)), name


@pytest.mark.parametrize(
    "base",
    [base for base in COMPILED if any(issubclass(cls, base) for cls in CLASSES)],
    ids=lambda base: base.__name__,
)
def test_an_editor_sees_the_help_of_every_compiled_method(base):
    for name, text in stubbed(COMPILED[base]).items():
        assert text, name
        if inspect.isroutine(member := getattr(base, name)):
            assert inspect.getdoc(member) == text
