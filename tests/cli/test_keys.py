"""Keys of several parts and groups, in every format, against plain Python."""

import csv
import datetime as dt
import io
import json
import uuid
from collections import Counter

import pytest

import probds
from tests.cli.conftest import output, refusal, run
from tests.cli.formats import FORMATS, as_csv, as_json

EVENTS = [
    {
        "page": ["/", "/a,b", '/"é"', None][i * i % 7 % 4],
        "user": i * 7919 % 101 if i % 9 else None,
        "day": dt.date(2024, 5, 1 + i % 3),
        "visit": uuid.UUID(int=i % 150 * 3**70),
        "code": ["007", "7", "NA", "null", "7.0"][i % 5],
    }
    for i in range(400)
]
TEXTS = [{name: None if v is None else str(v) for name, v in event.items()} for event in EVENTS]


@pytest.fixture(params=FORMATS)
def events(request, saved):
    return saved(FORMATS[request.param](EVENTS), request.param)


def test_a_saved_count_is_the_same_in_every_format(events, tmp_path):
    flags = [flag for name in EVENTS[0] for flag in ("--column", name)]
    printed = output("count", events, *flags, "--save", tmp_path / "rows")
    (expected := probds.HyperLogLog()).update([tuple(event.values()) for event in EVENTS])
    assert (probds.load(tmp_path / "rows"), int(printed)) == (expected, expected.count())


def test_groups_are_the_same_in_every_format(events, tmp_path):
    printed = output("count", events, "--column", "user", "--by", "page", "--save", tmp_path / "by")
    expected = probds.HyperLogLogMap()
    expected.update([event["page"] for event in EVENTS], [event["user"] for event in EVENTS])
    assert (groups := probds.load(tmp_path / "by")) == expected
    assert groups.to_arrow().to_pydict() == {
        "page": list(expected),
        "count": [expected.count(k) for k in expected],
    }
    ranked = sorted((-expected.count(page), page or "") for page in expected)
    assert printed == "".join(f"{-count}\t{page}\n" for count, page in ranked)


def test_top_is_the_same_in_every_format(events):
    printed = output("top", events, "--column", "code", "--column", "page", "-k", 99, "--json")
    found = {tuple(row["value"]): row["count"] for row in map(json.loads, printed.splitlines())}
    assert found == Counter((event["code"], event["page"] or "") for event in EVENTS)


def test_dedupe_prints_whole_records_and_one_header(events):
    printed = output("dedupe", events, events, "--column", "visit", "--column", "day")
    if "sv" in events.name:
        separator = printed[len('"page"' if printed[0] == '"' else "page")]
        rows = csv.DictReader(io.StringIO(printed, newline=""), delimiter=separator)
        assert [{name: cell or None for name, cell in row.items()} for row in rows] == TEXTS[:150]
    else:
        assert list(map(json.loads, printed.splitlines())) == list(
            map(json.loads, as_json(EVENTS[:150]).splitlines())
        )


def test_dedupe_keeps_a_records_bytes_and_those_without_a_key():
    table = b'Title\r\nid, note\r\n1,"a\r\nb"\r\n\r\n1,again\r\n,x\r\n,x\r\n 2 ,y'
    result = run("dedupe", "--column", "id", stdin=table)
    assert result.stdout == b'id, note\r\n1,"a\r\nb"\r\n,x\r\n,x\r\n 2 ,y\n'
    assert result.stderr == b"records with an empty key were all printed: 2\n"


def test_dedupe_refuses_to_mix_layouts(saved):
    first = saved(as_csv([{"a": 1, "b": 2}]), "first")
    for other in (as_csv([{"b": 3, "a": 4}]), as_json([{"a": 5}])):
        result = run("dedupe", first, saved(other), "--column", "a")
        assert (result.returncode, result.stdout) == (1, first.read_bytes())
        assert b"cannot be printed together" in result.stderr


LOG = b"a x 1\r\na  y 2\n\nb x 3\na x 4\nab\na b\n\xff x\n"


def test_several_fields_make_one_key():
    both = "--field", 1, "--field", 2
    assert output("count", *both, stdin=LOG) == "6\n"
    assert output("top", "--field", 2, "--field", 1, "-k", 2, stdin=LOG) == "2\tx\ta\n1\t\tab\n"
    assert run("dedupe", *both, stdin=LOG).stdout == b"a x 1\r\na  y 2\nb x 3\nab\na b\n\xff x\n"
    assert "has a field 4" in refusal("count", "--field", 1, "--field", 4, stdin=LOG)


def test_groups_by_field():
    assert output("count", "--by", 1, "--field", 2, stdin=LOG) == "3\ta\n1\t\\xff\n1\tb\n"
    assert output("count", "--by", 2, "--by", 1, stdin=LOG).startswith("2\tx\ta\n1\t\tab\n")
    assert "--by takes a name with --column" in refusal("count", "--by", "page", stdin=LOG)
    assert "for a name, use --column" in refusal("count", "--field", "page", stdin=LOG)


def test_saved_groups_merge_across_formats(saved, tmp_path):
    days = [
        as_csv([{"count": "a", "user": 1}, {"count": "b", "user": 1}]),
        as_json([{"count": "b", "user": 1}, {"count": "b", "user": 2}]),
    ]
    paths = [tmp_path / "monday", tmp_path / "tuesday"]
    for day, path in zip(days, paths, strict=True):
        output("count", "--by", "count", "--column", "user", "--save", path, stdin=day)
    output("merge", tmp_path / "week", *paths)
    assert "HyperLogLogMap" in output("info", tmp_path / "week")
    assert output("info", tmp_path / "week", "--groups") == "2\tb\n1\ta\n"
    assert "has no groups" in refusal("info", saved(probds.TopK(1).to_bytes()), "--groups")


def test_an_empty_file_among_others_is_noted_and_alone_is_refused(saved):
    full, empty = saved('{"a": 1}\n'), saved("", "quiet")
    result = run("count", empty, full, "--column", "a")
    assert (result.stdout, result.stderr) == (b"1\n", f"{empty} is empty\n".encode())
    assert "it is empty" in refusal("count", empty, "--column", "a")
    assert output("count", empty, "--column", "a", "--format", "jsonl") == "0\n"
