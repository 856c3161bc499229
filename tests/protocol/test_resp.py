"""The compiled reader, writer and word parsers, against plain Python and hiredis."""

import math
import pickle
import re

import hiredis
import pytest
from hypothesis import given
from hypothesis import strategies as st

from probds._native.globs import glob_match
from probds._native.numbers import format_double, parse_float, parse_int
from probds._native.resp import Declined
from probds._native.resp_reader import ProtocolError, RequestReader
from probds._native.resp_writer import ReplyWriter
from probds.commands import NULL_ARRAY, OK, CommandError, Fields, Pairs

requests = st.lists(st.lists(st.binary(max_size=30), min_size=1, max_size=5), max_size=5)
fragments = st.sampled_from([b"*", b"$", b"1", b"2", b"0", b"-", b"\r\n", b"\n", b"a", b'"', b" "])


def read(data, step):
    reader, found = RequestReader(1000, 100), []
    try:
        for at in range(0, len(data), step):
            reader.feed(data[at : at + step])
            for request in reader:
                found.append(request)
    except ProtocolError as error:
        found.append(str(error))
    return found


def written(reply, protocol):
    writer = ReplyWriter(10_000, protocol)
    writer.add(reply)
    return writer.take()


@given(requests, st.integers(1, 40))
def test_requests_arrive_whole_however_they_are_cut(sent, step):
    assert read(b"".join(hiredis.pack_command(tuple(words)) for words in sent), step) == sent


@given(st.lists(fragments, max_size=30).map(b"".join))
def test_any_bytes_read_the_same_one_at_a_time(data):
    assert read(data, 1) == read(data, 1000)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b"  a \t b  ", [b"a", b"b"]),
        (rb'''a "" "x\n\x41\"\q" b"c d"''', [b"a", b"", b'x\nA"q', b"bc d"]),
        (rb"'it\'s' '\n'", [b"it's", rb"\n"]),
        (b'"a"b', "unbalanced quotes in request"),
        (b"'a", "unbalanced quotes in request"),
        (b"a" * 1001, "too big inline request"),
    ],
)
def test_inline_quoting(line, words):
    assert read(line + b"\r\n", 7) == [words]


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.binary(max_size=9),
        lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.binary(), inner, max_size=3),
        max_leaves=10,
    )
)
def test_hiredis_reads_back_what_was_written(reply):
    reader = hiredis.Reader()
    reader.feed(written(reply, 3))
    assert reader.gets() == reply


@pytest.mark.parametrize(
    ("reply", "resp2", "resp3"),
    [
        (OK, "+OK", "+OK"),
        (CommandError("ERR a\r\nb"), "-ERR a  b", "-ERR a  b"),
        (NULL_ARRAY, "*-1", "_"),
        (Pairs([(b"m", 1.5)]), "*2|$1|m|$3|1.5", "*1|*2|$1|m|,1.5"),
        (Fields({OK: True}), "*1|:1", "%1|+OK|#t"),
        ({"k": None}, "*2|$1|k|$-1", "%1|$1|k|_"),
        ([Declined(-1)], "*1|:-1", "*1|#f"),
        ({7}, "*1|:7", "~1|:7"),
    ],
)
def test_each_protocol_spells_a_reply_its_own_way(reply, resp2, resp3):
    for protocol, expected in ((2, resp2), (3, resp3)):
        assert written(reply, protocol).decode() == f"{expected}|".replace("|", "\r\n")


def test_a_reply_that_cannot_be_sent_becomes_one_error():
    endless = []
    endless.append(endless)
    for reply in ([1, 2**63], endless, [b"x" * 6000] * 2, Pairs([1])):
        assert re.fullmatch(rb"-ERR cannot send the reply: [^\r\n]*\r\n", written(reply, 2))


@given(st.floats(allow_nan=False))
def test_doubles_survive_printing_and_parsing(value):
    assert repr(float(format_double(value))) == repr(value)
    assert parse_float(format_double(value)) == parse_float(value.hex().encode()) == value


@given(st.text("0123456789-+ _", max_size=21) | st.integers(-(2**64), 2**64).map(str))
def test_integers_have_one_spelling(text):
    plain = re.fullmatch("0|-?[1-9][0-9]*", text) and -(2**63) <= int(text) < 2**63
    assert parse_int(text.encode()) == (int(text) if plain else None)


def test_doubles_out_of_range_are_refused_or_saturate():
    for word, limit in ((b"1e309", math.inf), (b"-0x1p9999", -math.inf), (b"1e-400", 0)):
        assert (parse_float(word), parse_float(word, True)) == (None, limit)
    for word in (b"", b"nan", b" 1", b"1 ", b"1_0", b"1\0", b"0x", b"infinit"):
        assert parse_float(word, True) is None


def test_a_pattern_of_many_stars_is_no_slower_than_its_length():
    assert not glob_match(b"a*" * 2000 + b"b", b"a" * 5000)
    assert glob_match(b"*a" * 2000 + b"*b", b"a" * 5000 + b"b")


def test_a_released_pickle_of_the_null_array_is_still_that_reply():
    writer = ReplyWriter(100)
    writer.add(pickle.loads(b"\x80\x02cprobds._native.resp\nNullArray\n)\x81."))
    assert writer.take() == b"*-1\r\n"
