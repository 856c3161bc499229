"""Every in-process row beside its peer."""

from collections.abc import Sequence
from typing import Any

from bench.harness import figure, print_header, print_row
from bench.structures import defined

FAMILIES = {name: rows for studies in defined("SPEED") for name, rows in studies.items()}


def verdict(ratio: float, bar: float | None, goal: float | None) -> str:
    if bar is not None and ratio < bar:
        return "**under the bar**"
    reached = "goal" if goal is not None and ratio >= goal else "bar" if bar is not None else ""
    return ", ".join(filter(None, [reached, "**slower**" * (ratio < 1)]))


def main(families: Sequence[str] = ()) -> list[dict[str, Any]]:
    print_header("Work", "probds, ns", "Peer", "Peer, ns", "Ratio", "Bar", "Goal", "Reached")
    results = []
    for family in families or FAMILIES:
        for row in FAMILIES[family]():
            results.append(result := row.measure())
            print_row(
                row.work,
                figure(result["ours_ns"]),
                result["peer"],
                *map(figure, (result["peer_ns"], result["ratio"], row.bar, row.goal)),
                verdict(result["ratio"], row.bar, row.goal),
            )
    return results
