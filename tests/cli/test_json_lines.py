import json
import sys

import click
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds._native.threads import use_threads
from probds.cli.files import json_lines, json_workers
from probds.cli.files.blocks import Need
from probds.cli.files.json_keys import KeyReader
from tests.cli.formats import as_json, column, read
from tests.platforms import not_on_windows


@pytest.fixture(params=["plain", "fast"], autouse=True, scope="module")
def _path(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "_SHORT", 1 if request.param == "fast" else 1 << 40)
        yield


def test_each_type_has_one_spelling(saved):
    spellings = {
        '" \\u00e9\\t"': "é",
        '"007"': "007",
        "7": "7",
        "7.0": "7",
        "7e2": "700",
        "-0.0": "0",
        "0.10": "0.1",
        "1e999": "inf",
        "NaN": "",
        "123456789012345678901234567890": "123456789012345678901234567890",
        "true": "true",
        "null": "",
        '"\\ud83d"': "\\ud83d",
        '{"b": [1, null], "a": "é"}': '{"a":"é","b":[1,null]}',
    }
    path = saved("".join(f'{{"v": {value}}}\n' for value in spellings))
    assert column(path, "v") == list(spellings.values())


@pytest.mark.parametrize("need", Need)
def test_other_lines_are_reported_by_number(saved, need):
    lines = ['a": 0}', '{"a": 1}', "", "[1]", '{"a": 2}\r', "[" * 99_999, *['{"a": 3}'] * 3, '{"a']
    rows, numbers, records, skipped = read(saved("\n".join(lines)), "a", need=need, format="jsonl")
    assert ([cell for (cell,) in rows], skipped) == (list("12333"), [1, 4, 6, 10])
    assert numbers == [2, 5, 7, 8, 9] * (need is Need.NUMBERS)
    assert records == (b'{"a": 1}\n{"a": 2}\r\n' + b'{"a": 3}\n' * 3) * (need is Need.RECORDS)


def test_json_is_recognised_below_a_banner(saved):
    assert column(saved('starting a\n{"a": 1}\n{"a": 2}\n'), "a") == ["1", "2"]


def test_a_key_may_come_late_but_must_come(saved):
    records = [{"a": {"b": 1}}] * 500
    assert column(saved(as_json([*records, {"c": 2}])), "c", piece=99)[-2:] == ["", "2"]
    with pytest.raises(click.ClickException, match=r"the key 'b'; its first lines have a, a\.b$"):
        column(saved(as_json(records)), "b")


@pytest.mark.parametrize(
    "text",
    [
        '[{"a": 1}, {"a": 2}]',
        '[\n{"a": 1},\n{"a": 2}\n]\n',
        '{\n  "a": 1\n}\n',
        '{"a": {"0": "ann", "1": "bo"}}',
        '{"rows": [\n{"a": 1},\n{"a": 2}\n]}\n',
    ],
)
def test_a_document_is_refused(saved, text):
    with pytest.raises(click.ClickException, match="is a JSON document"):
        column(saved(text), "a")


KEYS = st.sampled_from(["a", "b", "a.b", "b.a", "é"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.dictionaries(KEYS, inner, max_size=3) | st.lists(inner, max_size=2),
    max_leaves=6,
)
LINES = st.dictionaries(KEYS, VALUES, max_size=3).map(json.dumps) | st.sampled_from(["", "{", "7"])
NAMES = st.lists(st.sampled_from(["a.b", "a.b.a", "b", "é.a", "é"]), min_size=1, max_size=2)


@given(st.lists(LINES, max_size=5), NAMES, st.sampled_from(Need))
def test_msgspec_reads_what_the_json_module_does(lines, names, need):
    piece = "".join(line + "\n" for line in lines).encode()
    (fast := KeyReader(names, need)).hurry()
    one, other = (
        ([cells.tolist() for cells in block.columns], list(block.skipped), count)
        for block, count in (fast.block(piece), KeyReader(names, need).block(piece))
    )
    assert one == other


@not_on_windows("Windows has no pread, so one process reads the file")
@pytest.mark.parametrize("helpers_work", [True, False])
def test_processes_share_a_long_file(saved, monkeypatch, request, helpers_work):
    monkeypatch.setattr(json_lines, "_LONG", 0)
    monkeypatch.setattr(json_workers, "_SPAN", 200)
    monkeypatch.setattr(sys, "executable", sys.executable if helpers_work else "false")
    own_spans, lines_in = [], json_workers._lines_in
    monkeypatch.setattr(json_workers, "_lines_in", lambda *a: own_spans.append(a) or lines_in(*a))
    use_threads(3)
    request.addfinalizer(use_threads)
    lines = [json.dumps({"n": n, "pad": "x" * (n * n % 701)}) for n in range(600)]
    lines[400] = "torn"
    path = saved("\ufeff" + "\n".join(lines))
    rows, *_, skipped = read(path, "n", need=Need.ORDER)
    assert (rows, skipped) == ([(str(n),) for n in range(600) if n != 400], [401])
    assert round(path.stat().st_size / 200 / len(own_spans)) == (3 if helpers_work else 1)
    for bad in (501, 502, 503):
        damaged = path.read_bytes().replace(b'%d, "pad": "' % bad, b'1, "pad": "\xff')
        with pytest.raises(click.ClickException, match=f"line {bad + 1}, is not UTF-8"):
            read(saved(damaged, "damaged"), "n", need=Need.ORDER)


@pytest.mark.parametrize(
    "text", ['{"a": 1}{"a": 2}\n', '{"a": 1}{"a": 2}\n\n', '{"a":\n1}\n{}{}\n']
)
def test_a_line_holds_one_object(saved, text):
    rows, *_, skipped = read(saved('{"a": 0}\n' + text), "a", need=Need.ORDER)
    assert (rows, skipped[0]) == ([("0",)], 2)
