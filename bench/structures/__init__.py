"""A module for each family of structures, which the studies find here. It may define:

SPEED    {the name of a study: a function that yields its `Row`s}
GROWTH   {a class: a function that makes one for a number of items, and returns its `Growth`}
pauses   a function that yields (label, a call that works through `inputs.long_columns()`)
memory   a function that yields the cells of rows of the memory table
errors   a function that yields the cells of rows of the table of filters' error rates
PLACE    where its rows come in the tables; without one, after the others

Peers are imported inside the functions, so that the processes that measure memory do not load them.
"""

import importlib
import math
import pkgutil
from typing import Any


def defined(name: str) -> list[Any]:
    """Return what each module defines under that name, in the order of the tables."""
    found = pkgutil.iter_modules(__path__, f"{__name__}.")
    modules = [importlib.import_module(module.name) for module in found]
    modules.sort(key=lambda module: getattr(module, "PLACE", math.inf))
    return [getattr(module, name) for module in modules if hasattr(module, name)]
