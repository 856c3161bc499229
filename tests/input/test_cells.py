import pickle
import sys

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds import HyperLogLog, HyperLogLogMap
from probds._native.cells import Cells, column_cells, group_keys, joined, unpickled, value_cells
from probds._native.quoting import regular_records

SPACES = "".join(filter(str.isspace, map(chr, range(sys.maxunicode))))
TEXTS = st.none() | st.text(SPACES + "aé\0\u0105\u00e0\u2020\u200b\u3001\U00010085", max_size=5)


@given(st.lists(TEXTS))
def test_text_is_stripped_as_python_does(texts):
    expected = [(text or "").strip().encode() for text in texts]
    for cells in (value_cells(texts, str), column_cells(pa.array(texts, pa.string()))):
        assert cells.tolist() == pickle.loads(pickle.dumps(cells)).tolist() == expected
        assert cells.null_count == expected.count(b"")
        assert [cell in cells for cell in (b"", b"a")] == [cell in expected for cell in (b"", b"a")]


@given(st.lists(st.tuples(*[st.sampled_from([None, "a", "bc", "x" * 150, 7])] * 2)))
def test_joined_cells_are_tuples(rows):
    ours, expected = HyperLogLog(), HyperLogLog()
    ours.update(joined([value_cells([row[place] for row in rows], str) for place in (0, 1)]))
    expected.update([row for row in rows if any(row)])
    assert ours == expected


@pytest.mark.parametrize("keys", [["é", None], [b"\xff", b"a"], [b"a\xc3", b"\xa9"]])
def test_keys_are_text_only_if_each_is(keys):
    (groups := HyperLogLogMap()).update(group_keys([value_cells(keys, str)], None), [1, 2])
    assert list(groups) == keys


def test_misuse_is_refused():
    one, two = value_cells([1], str), value_cells([1, 2], str)
    for misuse in (
        lambda: joined([one, two]),
        lambda: joined([one, None]),
        lambda: joined([]),
        lambda: group_keys([one], ["a", "b"]),
        lambda: column_cells(pa.table({"a": [1]})),
        lambda: column_cells([1]),
        lambda: value_cells([1.5], float),
        lambda: unpickled(b"a", (2).to_bytes(8, "little")),
    ):
        with pytest.raises((TypeError, ValueError)):
            misuse()
    assert (Cells().tolist(), joined([Cells(), Cells()]).tolist()) == ([], [])


@pytest.mark.parametrize(
    ("regular", "rest"),
    [
        (b'a,"b\n""c"""\r\n12",d\n', b""),
        (b"a\n", b'b,"open\n'),
        (b"", b'a\n"b"c\n'),
        (b"", b'a, "b"\n'),
        (b"", b"a\rb\n"),
        (b"", b'"'),
    ],
)
def test_regular_records_end_at_a_records_end(regular, rest):
    assert regular_records(regular + rest, ord(",")) == (len(regular), regular.count(b"\n"))


def test_line_feeds_are_counted():
    assert [regular_records(b"\n" * n + b"a", ord(","))[1] for n in range(600)] == list(range(600))
