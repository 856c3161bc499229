"""Run studies, and print their tables as Markdown."""

import argparse
import subprocess
import sys
from pathlib import Path

from bench import accuracy, footprint, overlap, pauses, plots, shell, speed, startup

IN_PROCESS = {
    "memory": footprint.memory,
    "growth": footprint.growth,
    "pauses": pauses.main,
    "startup": startup.main,
    "shell": shell.main,
    "overlap": overlap.main,
}
APART = ("server", "keyspace", "restart", "module", "remote", "shared", "throttling")
DEFAULT = ("speed", "memory", "shell", "server")
ALL = ("speed", *IN_PROCESS, *APART, "accuracy")
STUDIES = (*ALL, *speed.FAMILIES)

parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
parser.add_argument(
    "studies",
    nargs="*",
    help=f"all, or any of {', '.join(STUDIES)}; by default {', '.join(DEFAULT)}",
)
parser.add_argument("--plots", type=Path, metavar="DIRECTORY", help="draw speed and accuracy here")


def run(study: str, pictures: Path | None) -> None:
    if study in APART:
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
    else:
        IN_PROCESS[study]()


if __name__ == "__main__":
    options = parser.parse_args()
    if unknown := set(options.studies) - {"all", *STUDIES}:
        parser.error(f"no study is called {min(unknown)}")
    for chosen in ALL if "all" in options.studies else options.studies or DEFAULT:
        run(chosen, options.plots)
