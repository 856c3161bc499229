"""How long importing probds takes in a new interpreter."""

import os
import subprocess
import sys
from statistics import median

from bench.harness import figure, print_header, print_row

BARS_MS = {"import probds": 30, "from probds import HyperLogLog": "", "from probds import *": ""}
ROUNDS = 21


def seconds(statement: str) -> float:
    program = f"from time import perf_counter as now; t = now(); {statement}; print(now() - t)"
    cached = {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}  # as an installer leaves it
    return float(subprocess.check_output([sys.executable, "-c", program], env=cached))


def main() -> None:
    print_header("Start-up", "ms", "Bar")
    for statement, bar in BARS_MS.items():
        _, *times = (seconds(statement) for _ in range(1 + ROUNDS))
        print_row(f"`{statement}`", figure(1000 * median(times)), bar)
