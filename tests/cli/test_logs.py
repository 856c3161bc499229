"""Which field `limit` takes for the client, and how it reads times."""

import datetime as dt
import json

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds.cli.files.options import Reading
from probds.cli.files.sources import opened
from probds.cli.limit import _read_requests
from probds.cli.logs.addresses import address_in, named_client
from probds.cli.logs.times import moment_at_start
from tests.cli.conftest import output, refusal, run
from tests.cli.formats import FORMATS

START = 1715940300  # 2024-05-17T10:05:00Z
ADDRESSES = ["192.0.2.1", "192.0.2.2", "192.0.2.1", "2001:db8::7"]
NAMES = ["a.example", "b.example", "a.example", "c"]
REQUEST = '[17/May/2024:10:05:0{s} +0000] "GET /?from=10.9.9.9 HTTP/1.1" 200 5'


@pytest.fixture
def requests(saved):
    def requests(layout, clients=ADDRESSES, client=None, time=(), heading=""):
        lines = [layout.format(c=c, s=s, port=50001 + s) + "\n" for s, c in enumerate(clients)]
        with opened(str(saved(heading + "".join(lines))), Reading()) as source:
            log = _read_requests(source, client, time)
        log.skipped.report(used=len(log.clients))
        assert list(log.times()) == [START + s for s in range(len(clients))]
        assert [name.decode() for name in log.clients] == clients
        return log.taken

    return requests


PREFIXES = {
    "": 1,
    "shop.example ": 2,
    "shop.example:443 ": 2,
    "127.0.1.1:80 ": 2,
    "\0\0": 1,
    "web_1  | ": 3,
    "\x1b[36mweb_1  | \x1b[0m": 3,
    "[pod/web-1/nginx] ": 2,
    "2024-05-17T09:00:00.5Z stdout F ": 4,
    "[2024-05-17 09:00:00] ": 3,
    "May 17 09:00:00 web1 nginx[7]: ": 6,
    "<190>May 17 09:00:00 10.0.0.5 nginx: ": 6,
    "<190>1 2024-05-17T09:00:00Z web1 nginx 7 - - ": 8,
}


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("clients", [ADDRESSES, NAMES], ids=["addresses", "names"])
@pytest.mark.parametrize("user", ["-", "Ann Lee"])
def test_the_client_is_found_behind_a_prefix(requests, prefix, clients, user):
    assert requests(f"{prefix}{{c}} - {user} {REQUEST}", clients) == f"field {PREFIXES[prefix]}"


@pytest.mark.parametrize(
    "head",
    [
        "{c}:{port} - -",
        "[{c}]:{port} - -",
        "shop.example:443 {c}:{port} - -",
        "{c}:{port} shop.example - -",
        "{c} shop.example - -",
        "{c} 10.0.0.5 -",
        "{c} - - -",
        "{c} | shop.example - -",
        "{c}, 10.0.0.1, 10.0.0.2 - -",
        "{c} - [{c}] - -",
        "access.log.1:{c} - -",
        '{{"log":"{c} - -',
        "May 17 09:00:00 10.0.0.5 haproxy[7]: {c}:{port}",
        "{c}",
    ],
)
def test_an_address_is_found_and_loses_its_port(requests, head):
    requests(f"{head} {REQUEST}")


def test_one_address_has_one_spelling():
    log = "".join(
        f"{client} - - {REQUEST.format(s=0)}\n"
        for client in ("::ffff:192.0.2.1", "192.0.2.1", "2001:DB8:0::7", "[2001:db8::7]:80")
    )
    assert (
        json.loads(output("limit", "--rate", "1/s", "--json", stdin=log.encode()))["clients"] == 2
    )


@pytest.mark.parametrize(
    ("layout", "clients"),
    [
        (f"10.0.0.1 {{c}} - - {REQUEST}", ADDRESSES),
        (f"{{c}}:{{port}} 10.0.0.1 - - {REQUEST}", ADDRESSES),
        (f"10.0.0.1,{{c}} - - {REQUEST}", ADDRESSES),
        (f"{{c}},10.0.0.9 10.0.0.1 - - {REQUEST}", ADDRESSES),
        (f"10.0.0.1 ({{c}}) - - {REQUEST}", ADDRESSES),
        (f"{{c}} | 10.0.0.1 - - {REQUEST}", ADDRESSES),
        (f"100{{s}}:{{c}} - - {REQUEST}", ADDRESSES),
        (f"web|{{c}} - - {REQUEST}", ADDRESSES),
        (f"10.0.0.1 {{c}} - - {REQUEST}", NAMES),
        (f"{{c}} shop.example - - {REQUEST}", NAMES),
        (f"access.log:{{c}} - - {REQUEST}", NAMES),
        (f'{{{{"host":"10.0.0.5","message":"{{c}} - - {REQUEST}', ADDRESSES),
        (f'shop.example {REQUEST} "{{c}}"', ADDRESSES),
        ("0a1b files [17/May/2024:10:05:0{s} +0000] {c} - REST.GET.OBJECT", ADDRESSES),
        ("10.0.0.5 0a1b files [17/May/2024:10:05:0{s} +0000] {c} - REST.GET.OBJECT", ADDRESSES),
        ("web1 0a1b files [17/May/2024:10:05:0{s} +0000] {c} - REST.GET.OBJECT", ADDRESSES),
        ('[2024-05-17T10:05:0{s}Z] "GET / HTTP/2" 200 "{c}"', ADDRESSES),
    ],
)
def test_where_the_client_is_unclear_it_stops(requests, layout, clients):
    with pytest.raises(click.ClickException, match="--client and --time"):
        requests(layout, clients)


def test_a_few_torn_lines_and_any_that_are_no_requests_are_skipped():
    good, torn = (f"{client} - - {REQUEST.format(s=0)}\n" for client in ("192.0.2.1", "2.1"))
    others = "10.0.0.5 web [2024-05-17 10:05:03] [INFO] up\n" + f"- - - {REQUEST.format(s=0)}\n"
    result = run("limit", "--rate", "1/s", stdin=(torn + good * 100 + others * 9).encode())
    assert result.stdout.startswith(b"1 passed, 99 refused; 1 of 1 clients")
    assert result.stderr.endswith(
        b"19 lines in all\nstandard input: the client is field 1, such as 192.0.2.1\n"
    )
    assert "--client" in refusal("limit", "--rate", "1/s", stdin=(torn * 2 + good * 100).encode())


S3 = '0a1b files [17/May/2024:12:05:0{s} +0200] {c} - 1F REST.GET.OBJECT k "GET /k HTTP/1.1" 200'
CLOUDFRONT = "2024-05-17\t10:05:0{s}\tFRA2\t392\t{c}\tGET"
DECLARED = "#Version: 1.0\n#Fields: date time x-edge-location sc-bytes c-ip cs-method\n"


@pytest.mark.parametrize(
    ("layout", "client", "time", "heading"),
    [
        (S3, "5", "3", ""),
        (S3, "4", "3", ""),
        (S3, "5", "3 4", ""),
        (S3, "5", "", ""),
        *((CLOUDFRONT, "5", time, DECLARED) for time in ("1", "2", "1 2")),
        *((CLOUDFRONT, "c-ip", time, DECLARED) for time in ("date", "time", "date time", "1")),
        (CLOUDFRONT.replace("\t", " "), "c-ip", "time", DECLARED),
        ("h2 2024-05-17T10:05:0{s}.000000Z app/lb [{c}]:{port} 10.0.0.1:80", "4", "2", ""),
        ("171594030{s}.000    180 {c} TCP_MISS/200", "3", "1", ""),
        ("May 17 2024 10:05:0{s} sshd: from {c}", "7", "1", ""),
        ('time=2024-05-17T10:05:0{s}Z fwd="{c}"', "2", "1", ""),
        ("2024-05-17 10:05:0{s}\t{c}\tx", "2", "1", ""),
        ('"a, b",2024-05-17 10:05:0{s},"{c}, 10.0.0.1"', "3", "2", ""),
        ("17.05.2024;10:05:0{s};{c}", "IP", "Time", "Title\nDate;Time;IP\n"),
        ('{{"t": {{"ms": 171594030{s}000}}, "ip": "{c}:{port}"}}', "ip", "t.ms", ""),
    ],
)
def test_with_the_flags_any_log_is_read(requests, layout, client, time, heading):
    assert client in requests(layout, ADDRESSES, client, time.split(), heading)


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_report(saved, name):
    utc = dt.timezone.utc
    rows = [{"key": 7 + s % 2, "at": dt.datetime.fromtimestamp(START + s, utc)} for s in range(8)]
    flags = "--client", "key", "--time", "at", "--rate", "1/3s", "--rate", "1/m"
    result = run("limit", saved(FORMATS[name](rows)), *flags)
    assert result.stdout.endswith(b"2 of 2 clients were refused at least once\n3\t4\t7\n3\t4\t8\n")
    assert result.stderr.endswith(b"the client is column 'key', such as 7\n")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--time 4", "--client and --time, both"),
        ("--client ip", "--client and --time, both"),
        ("--client 1 --time 9", "'200' is not a time"),
        ("--client 99 --time 4", "no field 99"),
        ("--client 0 --time 4", "not in the range"),
        ("--client ip --time at", "no column 'ip'"),
    ],
)
def test_wrong_flags_are_named(flags, cause):
    log = f"192.0.2.1 - - {REQUEST.format(s=0)}\n".encode()
    assert cause in refusal("limit", "--rate", "1/s", *flags.split(), stdin=log)


@given(
    st.datetimes(dt.datetime(1974, 1, 1), dt.datetime(2099, 1, 1)),
    st.integers(-47, 47),
    st.sampled_from(
        [
            "[%d/%b/%Y:%H:%M:%S.%f %z]",
            "%Y-%m-%dT%H:%M:%S.%f%z",
            "%Y/%m/%d %H:%M:%S,%f %z",
            "%Y-%m-%d %I:%M:%S.%f %p %z",
            "%Y%m%dT%H%M%S.%f%z",
            "%a, %d %B %Y %H:%M:%S.%f GMT%z",
            "%b %d, %Y %I:%M:%S.%f %p %z",
            "%d.%m.%Y %H:%M:%S.%f %z",
        ]
    ),
)
def test_a_time_is_what_datetime_wrote(moment, half_hours, spelling):
    moment = moment.replace(tzinfo=dt.timezone(dt.timedelta(minutes=30 * half_hours)))
    text = moment.strftime(spelling).encode()
    assert moment_at_start(text + b" 200")[:2] == (moment.timestamp(),) * 2


@pytest.mark.parametrize(
    "text",
    [
        "1715940300.25",
        "1715940300,25",
        "1715940300250",
        "1715940300250000",
        "1715940300250000000",
        "1.71594030025E+12",
    ],
)
def test_an_epoch_has_any_usual_unit(text):
    assert moment_at_start(text.encode())[0] == START + 0.25


@pytest.mark.parametrize(
    "text", ["200", "2024-05-17", "20240517", "10:05:03", "2024-02-30 10:05", "2024-05-17 24:05"]
)
def test_what_is_no_instant_is_refused(text):
    assert moment_at_start(text.encode()) is None


def test_day_and_month_are_told_apart_or_refused():
    def log(*dates):
        return "".join(f"{date}/2024 10:05,ann\n" for date in dates).encode()

    flags = "limit", "--client", 2, "--time", 1, "--rate", "1/36h"
    for dates in (["12/05", "13/05"], ["05/12", "05/13"], ["05/06", "05/06"]):
        assert run(*flags, stdin=log(*dates)).stdout.startswith(b"1 passed, 1 refused")
    for dates in (["05/06", "06/06"], ["13/05", "05/13"]):
        assert "the day or the month could be first" in refusal(*flags, stdin=log(*dates))


@pytest.mark.parametrize(
    "text", ["202405171005", "2024-05-17 12:05 CEST", "Fri May 17 03:05:00 PDT 2024"]
)
def test_other_spellings_of_one_minute(text):
    assert moment_at_start(text.encode())[0] == START


def test_short_first_groups_are_addresses():
    assert (address_in(b"0:0:0:0:0:0:0:1"), address_in(b"64:ff9b::1")) == (b"::1", b"64:ff9b::1")


def test_a_named_client_loses_a_port_and_nothing_else():
    kept = [b"key.v1:100", b"acme:10.0.0.1", b"user:7", b"Lee, Ann"]
    assert list(map(named_client, kept)) == kept
    assert list(map(named_client, [b"a.example:5000", b"a.log:10.0.0.1:5000"])) == [
        b"a.example",
        b"10.0.0.1",
    ]
