"""How long `import probds` takes in a new interpreter."""

import os
import subprocess
import sys
from statistics import median

from bench.harness import figure, print_header, print_row

BAR_MS = 30
TIMED = "from time import perf_counter as now; start = now(); import probds; print(now() - start)"


def main() -> None:
    # The first run writes the bytecode, as an installer does.
    options = {"env": {**os.environ, "PYTHONDONTWRITEBYTECODE": ""}, "text": True}
    _, *times = (
        subprocess.check_output([sys.executable, "-c", TIMED], **options) for _ in range(32)
    )
    print_header("Start-up", "ms", "Bar")
    print_row("`import probds`", figure(1000 * median(map(float, times))), BAR_MS)
