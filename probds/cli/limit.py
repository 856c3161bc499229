"""`probds limit`."""

import json
from collections import Counter
from collections.abc import Sequence

import click

from probds import SlidingWindowLimiter
from probds.cli.files.options import ENCODING, FILE, FORMAT, Reading
from probds.cli.files.sources import Source, opened
from probds.cli.keys import FIELD_NUMBER
from probds.cli.logs.common_format import read_common_format, read_with_client
from probds.cli.logs.requests import ADVICE, Requests
from probds.cli.output import note, print_table
from probds.rates import parse_rates

_SHOWN = 10


def _checked_rate(_: click.Context, __: click.Parameter, texts: Sequence[str]) -> str:
    try:
        parse_rates(text := ";".join(texts))
    except ValueError as error:
        raise click.BadParameter(str(error)) from None
    return text


def _read_requests(source: Source, client: str | None, time: Sequence[str]) -> Requests:
    names = [*time] if client is None else [client, *time]
    has_names = source.format in ("jsonl", "parquet") or not all(map(str.isdecimal, names))
    if client is not None and time and has_names:
        from probds.cli.logs.named_columns import read_named_columns

        return read_named_columns(source, client, time)
    if has_names or (time and client is None):
        raise click.UsageError(f"for {source.name}, {ADVICE}, both")
    if not names:
        return read_common_format(source)
    field, *time_fields = (FIELD_NUMBER.convert(name, None, None) for name in names)
    if not time_fields:
        return read_with_client(source, field)
    from probds.cli.logs.numbered_fields import read_numbered_fields

    return read_numbered_fields(source, field, time_fields)


@click.command()
@click.argument("path", type=FILE, metavar="LOG", default="-")
@click.option(
    "--rate",
    required=True,
    multiple=True,
    callback=_checked_rate,
    help="Such as 10/60s. Repeat it for several at once.",
)
@click.option("--client", metavar="NAME_OR_NUMBER", help="The client's column, or field from 1.")
@click.option(
    "--time",
    metavar="NAME_OR_NUMBER",
    multiple=True,
    help="The time's. Repeat it for a date and a time that stand apart.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@FORMAT
@ENCODING
def limit(
    path: str,
    rate: str,
    client: str | None,
    time: Sequence[str],
    as_json: bool,
    format: str | None,
    encoding: str | None,
) -> None:
    """Show what a limit per client would have done to an access log.

    LOG is in the common or combined format or, with --client and --time, is any log or table. It
    is replayed in time order through an exact sliding window.
    """
    with opened(path, Reading(format, encoding)) as source:
        log = _read_requests(source, client, time)
    times, clients = log.times(), log.clients
    log.skipped.report(used=len(clients), advice=f"; {ADVICE}")
    if clients and not (as_json and client is None and log.taken == "field 1"):  # no news
        example = clients[0][:60].decode(errors="backslashreplace")
        note(f"{log.name}: the client is {log.taken}, such as {example}")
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
        print_table(header, [[str(row[heading]) for heading in header] for row in most], numbers=2)
