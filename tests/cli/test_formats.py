"""Packings, encodings, binary files and Parquet's types."""

import datetime as dt
import io
import json
import pickle
import random
import sqlite3
import subprocess
import sys
import tarfile
import uuid
import zipfile
import zlib
from contextlib import closing
from decimal import Decimal

import click
import numpy as np
import pyarrow as pa
import pytest
from pyarrow import ipc

import probds
from probds.cli.files.blocks import Need
from probds.cli.files.options import Reading
from probds.cli.files.sources import opened
from probds.cli.files.tables import read_tables
from tests.cli.conftest import COMMAND, output, refusal
from tests.cli.formats import PACKINGS, as_json, as_parquet, column, read, zstd

LINES = b"".join(b"line %d\n" % (i * i) for i in range(20_000))
TABLE = pa.table({"user": list(range(50))})


def text_of(path, **reading):
    with opened(str(path), Reading(**reading)) as source:
        return b"".join(source.pieces())


@pytest.mark.parametrize("pack", PACKINGS.values(), ids=PACKINGS)
@pytest.mark.parametrize("piece", [1000, 1 << 20])
def test_all_streams_of_a_packed_file_are_read(saved, pack, piece):
    packed = pack(LINES[:999]) + pack(b"") + bytes(8) + pack(LINES[999:]) + bytes(4)
    assert text_of(saved(packed), piece=piece) == LINES
    assert text_of(saved(PACKINGS["gzip"](packed)), piece=piece) == LINES
    assert text_of(saved(pack(b""))) == b""


@pytest.mark.parametrize("name", PACKINGS)
def test_a_packed_file_is_read_from_a_pipe_and_never_in_part(saved, name):
    whole = PACKINGS[name](LINES)
    assert output("dedupe", "--error-rate", 1e-12, stdin=whole).encode() == LINES
    for damaged in (whole[:-5], whole + whole[:20], whole + b"X" + whole[1:]):
        with pytest.raises(click.ClickException, match=f"damaged {name} file"):
            text_of(saved(damaged))


def test_zstd_may_start_with_a_frame_to_skip(saved):
    assert text_of(saved(b"\x50\x2a\x4d\x18\4\0\0\0abcd" + zstd(LINES))) == LINES


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "utf-8-sig"])
def test_the_encoding_goes_to_the_decoder(saved, encoding):
    for text in ("name,n\r\nKöniz,1\r\n€,2\r\n", '{"name": "Köniz"}\n{"name": "€"}'):
        path = saved(PACKINGS["gzip"](text.encode(encoding)))
        assert column(path, "name", encoding=encoding, piece=3) == ["Köniz", "€"]


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (b"a,b\n1,2\n3,\xe9\n", "--column a", "line 3, is not UTF-8"),
        (b'{"a": 1}\n{"a": 2, "b": "\xe9"}\n', "--column a", "line 2, is not UTF-8"),
        (b"a\n\x81\n", "--encoding cp1252", "is not cp1252"),
        ("a\nb\n".encode("utf-16"), "", "is UTF-16"),
        ("a\nb\n".encode("utf-16-le"), "", "is binary"),
        (b"a\n", "--encoding rot13", "not an encoding"),
    ],
)
def test_an_error_of_encoding_names_the_flag(content, flags, cause):
    message = refusal("count", *flags.split(), stdin=content)
    assert cause in message
    assert "--encoding" in message


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def zipped(stream):
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("lines", LINES)


def tarred(stream):
    with tarfile.open(fileobj=stream, mode="w:gz") as archive:
        (entry := tarfile.TarInfo("lines")).size = len(LINES)
        archive.addfile(entry, io.BytesIO(LINES))


def in_arrow(new):
    def write(stream):
        with new(stream, TABLE.schema) as writer:
            writer.write(TABLE)

    return written(write)


BINARIES = {
    "packed with zip": written(zipped),
    "a tar archive": written(tarred),
    "an Arrow or": in_arrow(ipc.new_file),
    "Feather": in_arrow(ipc.new_stream),
    "packed with LZ4": pa.compress(LINES, "lz4", asbytes=True),
    "a numpy array": written(lambda stream: np.save(stream, np.arange(9))),
    "a pickle": pickle.dumps(["a\n", "b\n"]),
    "is binary": random.Random(0).randbytes(200),
    "binary, not text": probds.HyperLogLog().to_bytes(),
    "not text": np.arange(1000).tobytes(),
    "pass --encoding": b"./a\0./b\0./c\0",
    "--format lines": zlib.compress(b"a,b\n1,2\n"),
    "text after all": b"\x81\xa4user\xa3a\nn" * 9,  # MessagePack
    "zero bytes": bytes(3 << 20),
    "no lines": as_parquet(TABLE),
}


@pytest.mark.parametrize("cause", BINARIES)
def test_a_binary_file_is_never_taken_for_lines(saved, cause):
    with pytest.raises(click.ClickException, match=cause):
        text_of(saved(BINARIES[cause]))


def test_a_database_is_named(tmp_path):
    (database := sqlite3.connect(tmp_path / "db")).execute("create table t (a)")
    database.close()
    assert "is a database" in refusal("top", tmp_path / "db")


@pytest.mark.parametrize(
    "text",
    [
        b"PAR1 up\n",
        b"BZh9\n",
        b"a\n" + bytes(5000) + b"b\n",
        b"a\1b\2c\n",
        b"\x1b[31mred\x1b[0m\a\b\n",
        b"\xe9\0t\xe9\nb\n",
    ],
)
def test_unusual_text_is_still_text(saved, text):
    assert text_of(saved(text)) == text


def test_the_format_overrides_the_content(saved):
    noise = BINARIES["is binary"] + b"\n"
    assert text_of(saved(noise), format="lines") == noise
    assert column(saved('{"a": 1}\n{"a": 2}\n'), "a 1", format="csv") == ['{"a": 2}']
    assert column(saved('up\nup\n{"a": 2}\n'), "a", format="jsonl") == ["2"]
    assert column(saved("a,b,c\tb\n1,2,3\t4\n"), "b", format="tsv") == ["4"]


def test_zeros_that_rotation_left_are_no_part_of_the_first_line(saved):
    assert text_of(saved(bytes(2_500_000) + LINES)) == LINES


def test_parquet_is_read_from_a_redirected_file_but_not_a_pipe(saved):
    with saved(data := as_parquet(TABLE)).open("rb") as file:
        assert (
            subprocess.check_output([*COMMAND, "count", "--column", "USER"], stdin=file) == b"50\n"
        )
    assert "not through a pipe" in refusal("count", "--column", "user", stdin=data)
    assert "name a column with --column" in refusal("dedupe", saved(data))
    assert "no column 'a'; it is Parquet with user" in refusal("top", saved(data), "--column", "a")
    for damaged in (data[:-9], data[:8] + bytes(100) + data[108:]):
        assert "cannot be read as Parquet" in refusal("count", saved(damaged), "--column", "user")


ID = uuid.UUID("1b4e28ba-2fa1-11d2-883f-0016d3cca427")
NOON = dt.datetime(2024, 5, 17, 12, 0, 0, 250_000)


@pytest.mark.parametrize(
    ("values", "kind", "texts"),
    [
        ([" a ", "", "007"], pa.large_string(), ["a", "", "007"]),
        (["a", "b", "a"], pa.dictionary(pa.int8(), pa.string()), ["a", "b", "a"]),
        ([b" a"], pa.binary(), [" a"]),
        ([2**64 - 1], pa.uint64(), ["18446744073709551615"]),
        ([ID.bytes], pa.uuid(), [str(ID)]),
        ([NOON.date()], pa.date32(), ["2024-05-17"]),
        ([NOON], pa.timestamp("ns"), ["2024-05-17T12:00:00.25Z"]),
        ([NOON], pa.timestamp("ms", "Asia/Tokyo"), ["2024-05-17T12:00:00.25Z"]),
        ([NOON.time()], pa.time64("us"), ["12:00:00.250000"]),
        ([True, False], pa.bool_(), ["true", "false"]),
        ([7.0, -0.0, 2.0**60], pa.float64(), ["7", "0", str(2**60)]),
        ([7.0, 0.1, 1e300, float("nan")], pa.float64(), ["7", "0.1", "1e+300", ""]),
        ([0.1, 3.0], pa.float32(), ["0.1", "3"]),
        ([Decimal("1.50"), Decimal(100)], pa.decimal128(9, 2), ["1.5", "100"]),
        ([[1, 2], []], pa.list_(pa.int8()), ["[1,2]", "[]"]),
        ([{"b": 1, "a": "é"}], None, ['{"a":"é","b":1}']),
        ([{7: float("nan")}], pa.map_(pa.int8(), pa.float64()), ['{"7":null}']),
        ([None], pa.null(), [""]),
    ],
    ids=str,
)
def test_each_type_of_parquet_has_one_spelling(saved, values, kind, texts):
    path = saved(as_parquet(pa.table({"v": pa.array([*values, None], kind)})))
    assert column(path, "v") == [*texts, ""]
    records = read(path, "v", need=Need.RECORDS)[2].splitlines()
    assert len([json.loads(line, parse_constant=pytest.fail) for line in records]) == len(texts) + 1


def test_nested_names_are_the_same_in_json_and_parquet(saved):
    records = [
        {"user": {"id": 7, "geo": {"city": "Bern"}}, "log.level": "up"},
        {"user": {"id": 8, "geo": None}, "log.level": None},
        {"user": None, "log.level": "down"},
    ]
    for write in (as_json, as_parquet):
        assert read(saved(write(records)), "user.geo.city", "User.ID", "log.level")[:2] == (
            [("Bern", "7", "up"), ("", "8", ""), ("", "", "down")],
            [1, 2, 3],
        )


def test_without_the_extra_text_is_still_read_and_the_rest_names_it(saved):
    hidden = "import sys; sys.modules.update(pyarrow=None, msgspec=None, backports=None)"
    command = [sys.executable, "-c", f"{hidden}; from probds.cli import main; main()", "count"]

    def count(content):
        done = subprocess.run([*command, saved(content), "--column", "user"], capture_output=True)
        return (done.stdout + done.stderr).decode()

    assert count("user,pad\n" + f"ann,{'x' * 999}\n" * 5000) == "1\n"
    assert count(as_json([{"user": "ann", "pad": "x" * 999}] * 500)) == "1\n"
    assert 'pip install "probds[files]"' in count(as_parquet(TABLE))
    assert ("probds[files]" if sys.version_info < (3, 14) else "1\n") in count(zstd(b"user\nann"))


@pytest.mark.parametrize("arguments", ["count", "dedupe", "top --column a"])
def test_a_short_file_loads_no_large_library(arguments):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments.split()]
    imports = subprocess.run(command, input=b"a\n1\n", capture_output=True, check=True).stderr
    assert b"click" in imports
    assert not [name for name in (b"numpy", b"pyarrow", b"msgspec", b"rich") if name in imports]


def test_long_values_make_short_batches_of_parquet(saved):
    path = saved(as_parquet([{"n": n, "page": {"text": f"{n:9999}"}} for n in range(1000)]))
    for name, sizes in [("n", [1000]), ("page.text", range(50, 106))]:
        with closing(read_tables([str(path)], Reading(), [name], Need.ORDER)) as tables:
            assert max(len(block.columns[0]) for block in next(tables)[1].blocks) in sizes


def test_sparks_timestamps_reach_the_year_9999(saved):
    data = as_parquet([{"t": dt.datetime(9999, 12, 31)}], use_deprecated_int96_timestamps=True)
    assert column(saved(data), "t") == ["9999-12-31T00:00:00Z"]


def test_a_required_field_of_a_null_struct_is_empty(saved):
    kind = pa.struct([pa.field("id", pa.int8(), nullable=False)])
    path = saved(as_parquet(pa.table({"user": pa.array([{"id": 7}, None], kind)})))
    assert column(path, "user.id") == ["7", ""]
