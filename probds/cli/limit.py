"""`probds limit`."""

import functools
import json
import re
from array import array
from collections import Counter
from datetime import datetime

import click

from probds import SlidingWindowLimiter
from probds.cli.output import Skipped, print_table
from probds.cli.sources import FILE, name_of, whole_lines
from probds.rates import parse_rates

_VIRTUAL_HOST = rb"(?:\S+:\d+ (?=\S+ \S+ \S+ \[))?"  # Apache's vhost_combined starts with it
_REQUEST = re.compile(rb"\s*" + _VIRTUAL_HOST + rb"(\S+)\s[^\[]*\[([^\]]{8,40})\]")
_LOG_TIME = re.compile(r"(\d\d?)/([a-z]{3})/(\d{4})[: ]([\d:.]+) ?(?:([+-]\d\d):?(\d\d))?")
_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec"
_SHOWN = 10


@functools.lru_cache(4096)
def _seconds(stamp: bytes) -> float:
    """Read the log format's time or ISO 8601. One without a zone is taken as UTC."""
    text = iso = stamp.decode(errors="replace").strip()
    # strptime would be ten times slower, and would want the month in the user's language.
    if (parts := _LOG_TIME.fullmatch(text.lower())) and parts[2] in _MONTHS.split():
        day, month, year, time, hours, minutes = parts.groups("00")
        zone = f"{hours:+>3}:{minutes}"
        iso = f"{year}-{_MONTHS.index(month) // 4 + 1:02}-{day:0>2}T{time}{zone}"
    try:
        moment = datetime.fromisoformat(iso.replace("Z", "+00:00"))
    except ValueError:
        raise ValueError(f"the time {text!r} is not like 17/May/2015:10:05:03 +0000") from None
    return moment.timestamp() if moment.tzinfo else (moment - datetime(1970, 1, 1)).total_seconds()


def _read_requests(path: str) -> tuple["array[float]", list[bytes]]:
    times, clients, skipped = array("d"), [], Skipped(name_of(path))
    interned: dict[bytes, bytes] = {}
    lines = (line for text in whole_lines(path) for line in text[:-1].split(b"\n"))
    for number, line in enumerate(lines, 1):
        try:
            if request := _REQUEST.match(line):
                times.append(_seconds(request[2]))
                clients.append(interned.setdefault(request[1], request[1]))
            elif line.strip():
                raise ValueError("it is not in the common or combined log format")
        except ValueError as error:
            skipped.add(number, error)
    skipped.report(used=len(times))
    return times, clients


def _checked_rate(_: click.Context, __: click.Parameter, text: str) -> str:
    try:
        parse_rates(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return text


@click.command()
@click.argument("path", type=FILE, metavar="LOG", default="-")
@click.option(
    "--rate", required=True, callback=_checked_rate, help='Such as 10/60s, or "2/second; 100/hour".'
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def limit(path: str, rate: str, as_json: bool) -> None:
    """Show what a limit per client would have done to an access log.

    LOG is in the common or combined format, and is replayed in time order through an exact
    sliding window.
    """
    times, clients = _read_requests(path)
    now = 0.0
    limiter = SlidingWindowLimiter(rate, clock=lambda: now)
    refusals: Counter[bytes] = Counter()
    for position in sorted(range(len(times)), key=times.__getitem__):
        now = times[position]
        if not limiter.allow(clients[position]):
            refusals[clients[position]] += 1
    requests, refused = Counter(clients), refusals.total()
    most = [
        {
            "client": client.decode(errors="backslashreplace"),
            "refused": n,
            "requests": requests[client],
        }
        for client, n in sorted(refusals.items(), key=lambda pair: (-pair[1], pair[0]))[:_SHOWN]
    ]
    if as_json:
        totals = {"passed": len(times) - refused, "refused": refused, "clients": len(requests)}
        click.echo(json.dumps(totals | {"clients_refused": len(refusals), "most_refused": most}))
        return
    click.echo(
        f"{len(times) - refused} passed, {refused} refused; "
        f"{len(refusals)} of {len(requests)} clients were refused at least once"
    )
    if most:
        header = ["refused", "requests", "client"]
        print_table(header, [[str(row[title]) for title in header] for row in most], numbers=2)
