"""Coverage-guided fuzzing of every parser in probds. `make fuzz` builds the kernels and runs it.

A target is a module with `run(data)`, which raises if the input shows a fault, and `seeds()`.
Only `__main__` needs atheris.
"""

TARGETS = ("saved", "hll", "chunks", "resp", "directory", "commands")

CUT = b"\xfe|\xfe"
"""Parts an input into sections or frames. Unlike a length, it survives insertions."""
