"""Coverage-guided fuzzing of every parser in probds. `make fuzz` builds the kernels and runs it.

A target is a module with `run(data)`, which raises if the input shows a fault, and `seeds()`.
Only `__main__` needs atheris.
"""

from pathlib import Path

TARGETS = [
    ".".join(path.relative_to(Path(__file__).parent).with_suffix("").parts)
    for path in sorted(Path(__file__).parent.glob("*/**/*.py"))
    if "\ndef seeds(" in path.read_text(encoding="utf-8")
]

CUT = b"\xfe|\xfe"
"""Parts an input into sections or frames. Unlike a length, it survives insertions."""
