"""The arguments that follow the loader's path. The loader itself reads python= and libpython=."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

DEFAULT_MODULES = ("bloom", "limit")
NAMES = ("python", "libpython", "modules", "prefix", "path")


@dataclass(frozen=True)
class Settings:
    """Which modules to load, under which prefix, and where else to look for them."""

    modules: tuple[str, ...] = DEFAULT_MODULES
    prefix: str = ""
    paths: tuple[str, ...] = ()

    @classmethod
    def parse(cls, words: Iterable[str]) -> Settings:
        """Return the settings that the words give. The last prefix counts; the rest add up."""
        given: dict[str, list[str]] = {name: [] for name in NAMES}
        for word in words:
            name, equals, value = word.partition("=")
            if not equals or name not in given:
                known = ", ".join(f"{name}=" for name in NAMES)
                raise ValueError(f"unknown argument {word!r}; the arguments are {known}")
            given[name].append(value)
        named = [source for listed in given["modules"] for source in listed.split(",") if source]
        return cls(
            tuple(dict.fromkeys(named)) if given["modules"] else DEFAULT_MODULES,
            given["prefix"][-1] if given["prefix"] else "",
            tuple(given["path"]),
        )

    def words(self) -> list[str]:
        """Return the arguments that `parse` would read back, without the defaults."""
        words = [] if self.modules == DEFAULT_MODULES else [f"modules={','.join(self.modules)}"]
        words += [f"prefix={self.prefix}"] if self.prefix else []
        return words + [f"path={path}" for path in self.paths]
