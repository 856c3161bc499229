"""The pictures in docs/performance.md."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from bench.accuracy import RATES, Errors

FASTER, SLOWER, BAND = "#2a6fb0", "#c8452d", "#c9dcee"


def speed(results: list[dict[str, Any]], path: Path) -> None:
    figure = Figure((10, 0.28 * len(results) + 1), layout="constrained")
    axes = figure.subplots()
    for y, row in enumerate(results):
        ratio = row["ratio"]
        axes.barh(y, ratio - 1, left=1, height=0.6, color=FASTER if ratio >= 1 else SLOWER)
        rightmost = max(ratio, 1)
        axes.text(rightmost * 1.08, y, f"{ratio:.{2 if ratio < 10 else 0}f}", va="center", size=8)
    labels = [f"{row['work']} / {row['peer']}".replace("`", "") for row in results]
    axes.set_yticks(range(len(results)), labels, size=8)
    axes.set(xscale="log", xlabel="the peer's time divided by ours", ylim=(len(results), -1))
    axes.set_xticks(ticks := [0.3, 1, 3, 10, 30, 100, 300], map(str, ticks))
    axes.axvline(1, color="grey", linewidth=0.8)
    figure.savefig(path, dpi=90)


def accuracy(
    errors: dict[int, Errors], rates: dict[tuple[str, float], dict[int, float]], path: Path
) -> None:
    figure = Figure((11, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    sizes = list(errors)
    lows, highs = (
        np.array([np.median(e[side] - e[0]) for e in errors.values()]) for side in (1, 2)
    )
    left.fill_between(sizes, lows, highs, color=BAND, label="95% bounds")
    for size, trials in errors.items():
        shown = trials.estimates[:60]
        left.plot([size] * len(shown), shown, ".", color=FASTER, markersize=3, alpha=0.5)
    left.plot([], [], ".", color=FASTER, label="one trial")
    left.set(xscale="log", ylim=(-0.04, 0.04), xlabel="distinct items", title="HyperLogLog error")
    left.yaxis.set_major_formatter(PercentFormatter(1, 0))
    left.legend(loc="upper right")

    for (layout, rate), measured in rates.items():
        style, colour = "o-" if layout == "blocked" else "s--", f"C{RATES.index(rate)}"
        right.plot(list(measured), list(measured.values()), style, color=colour, markersize=3)
        right.axhline(rate, color=colour, linewidth=0.8, linestyle=":")
    for style, label in [(":", "requested"), ("o-", "blocked layout"), ("s--", "redis layout")]:
        right.plot([], [], style, color="grey", markersize=3, label=label)
    title = "Scalable Bloom false positives, a colour for each request"
    right.set(xscale="log", yscale="log", xlabel="items", title=title)
    right.legend(loc="lower right", ncols=3, fontsize=9)
    right.set_ylim(bottom=1e-8)
    figure.savefig(path, dpi=90)
