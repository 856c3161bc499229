"""`probds count` and `dedupe` against the usual pipelines, on ten million lines."""

import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from bench.harness import print_header, print_row
from bench.inputs import MILLION

ROUNDS = 2
# A process inherits its parent's peak size, so a small one has to start the command.
LAUNCH = (
    "import os, sys; pid = os.spawnlp(os.P_NOWAIT, 'sh', 'sh', '-c', sys.argv[1]); "
    "_, status, usage = os.wait4(pid, 0); print(usage.ru_maxrss); sys.exit(bool(status))"
)


def run(command: str, output: Path) -> tuple[float, float]:
    """Return the seconds that a pipeline took, and the MB of its largest process."""
    launch = [sys.executable, "-S", "-c", LAUNCH, f"{command} > {shlex.quote(str(output))}"]
    start = time.perf_counter()
    peak = subprocess.check_output(launch, env={**os.environ, "LC_ALL": "C"})
    return time.perf_counter() - start, int(peak) / 1024


def write_lines(path: Path) -> None:
    """Ten million URLs of about 50 bytes, of which some eight million are distinct."""
    ids = np.random.default_rng(0).integers(0, 20 * MILLION, 10 * MILLION)
    with path.open("w") as lines:
        for part in np.split(ids, 100):
            lines.writelines(
                f"https://example.org/articles/{i}/index.html\n" for i in part.tolist()
            )


def lacks_only_a_few(ours: Path, exact: Path) -> bool:
    """Whether `ours` is `exact` less a few lines, which is all that a Bloom filter may lose."""
    lost = 0
    with ours.open("rb") as kept, exact.open("rb") as wanted:
        upcoming = next(kept, None)
        for line in wanted:
            if line == upcoming:
                upcoming = next(kept, None)
            else:
                lost += 1
    return upcoming is None and lost <= 20


def counts_agree(ours: Path, exact: Path) -> bool:
    return abs(int(ours.read_text()) / int(exact.read_text()) - 1) < 0.03


def main() -> None:
    print_header("Command", "probds", "Peer", "Its time and memory", "Faster", "Smaller", "Bars")
    with tempfile.TemporaryDirectory() as directory:
        lines, ours, theirs = (Path(directory, name) for name in ("lines", "ours", "theirs"))
        write_lines(lines)
        source = f"< {shlex.quote(str(lines))}"
        for command, peer, rest, is_right, bar in [
            ("count", "sort -u", " | wc -l", counts_agree, 10),
            ("dedupe", "awk '!s[$0]++'", "", lacks_only_a_few, 3),
        ]:
            our_command = f"{shlex.quote(sys.executable)} -m probds {command} {source}"
            turns = [
                (run(our_command, ours), run(f"{peer} {source}{rest}", theirs))
                for _ in range(ROUNDS)
            ]
            (seconds, size), (peer_seconds, peer_size) = map(min, zip(*turns, strict=True))
            if not is_right(ours, theirs):
                raise AssertionError(f"probds {command} and {peer} disagree")
            print_row(
                f"`probds {command}`",
                f"{seconds:.2f} s, {size:.0f} MB",
                f"`{peer}{rest}`".replace("|", "\\|"),
                f"{peer_seconds:.2f} s, {peer_size:,.0f} MB",
                f"{peer_seconds / seconds:.1f}",
                f"{peer_size / size:.1f}",
                f"{bar}, 10",
            )
