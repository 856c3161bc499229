"""`python -m fuzz TARGET CORPUS [libFuzzer's flags]`, or a saved input in place of CORPUS."""

import gc
import hashlib
import importlib
import sys
import time
from pathlib import Path

import atheris

from fuzz import TARGETS

MOST_CPU_SECONDS = 3
LIMITS = ["-max_len=16384", "-malloc_limit_mb=64", "-rss_limit_mb=2048", "-timeout=120"]


def main(name: str, corpus: Path, flags: list[str]) -> None:
    with atheris.instrument_imports(include=["probds"]):
        target = importlib.import_module(f"fuzz.{name}")
        from probds._native.memory import allocated
        from probds.commands import CommandTable

        CommandTable()  # imports the handlers

    def run(data: bytes) -> None:
        held, started = allocated(), time.process_time()
        target.run(data)
        assert time.process_time() - started < MOST_CPU_SECONDS, "a small input took long"
        if allocated() > held + 2**20:
            gc.collect()
            assert allocated() <= held, "the kernels leaked"

    if not corpus.is_file():
        corpus.mkdir(parents=True, exist_ok=True)
        for seed in target.seeds():
            (corpus / hashlib.sha1(seed).hexdigest()).write_bytes(seed)
    found = f"-artifact_prefix={corpus.parent / name}-"
    atheris.Setup([sys.argv[0], *LIMITS, found, "-print_final_stats=1", *flags, str(corpus)], run)
    atheris.Fuzz()


if len(sys.argv) < 3 or sys.argv[1] not in TARGETS:
    sys.exit(f"{__doc__}\nThe targets are {', '.join(TARGETS)}.")
main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
