"""Run studies, and print their tables as Markdown."""

import argparse
import subprocess
import sys
from pathlib import Path

from bench import accuracy, footprint, overlap, pauses, plots, shell, speed

WITH_SERVERS = ("server", "restart", "module", "remote", "shared", "throttling")
DEFAULT = ("speed", "memory", "shell", "server")
STUDIES = (*DEFAULT, "growth", "pauses", "accuracy", "overlap", *WITH_SERVERS[1:], *speed.FAMILIES)

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument(
    "studies", nargs="*", help=f"any of {', '.join(STUDIES)}; by default the first four"
)
parser.add_argument("--plots", type=Path, metavar="DIRECTORY", help="draw speed and accuracy here")


def run(study: str, pictures: Path | None) -> None:
    if study in WITH_SERVERS:
        subprocess.run([sys.executable, "-m", f"bench.{study}"], check=True)
    elif study == "accuracy":
        errors, rates = accuracy.hyperloglog(), accuracy.bloom()
        accuracy.other_filters()
        if pictures:
            plots.accuracy(errors, rates, pictures / "accuracy.png")
    elif study == "speed" or study in speed.FAMILIES:
        results = speed.main([] if study == "speed" else [study])
        if pictures and study == "speed":
            plots.speed(results, pictures / "speed.png")
    elif study in ("pauses", "overlap"):
        (pauses if study == "pauses" else overlap).main()
    else:
        {"memory": footprint.memory, "growth": footprint.growth, "shell": shell.main}[study]()


if __name__ == "__main__":
    options = parser.parse_args()
    if unknown := set(options.studies) - set(STUDIES):
        parser.error(f"no study is called {min(unknown)}")
    for chosen in options.studies or DEFAULT:
        run(chosen, options.plots)
