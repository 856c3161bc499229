"""One data set in the ways that people save it, and reading files within the test's process."""

import bz2
import csv
import gzip
import io
import json
import lzma
import uuid

import pyarrow as pa
from pyarrow import parquet

from probds.cli.files.blocks import Need
from probds.cli.files.options import Reading
from probds.cli.files.sources import opened
from probds.cli.files.tables import TableReader
from probds.cli.output import Skipped


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


PACKINGS = {"gzip": gzip.compress, "bzip2": bz2.compress, "xz": lzma.compress, "zstd": zstd}


def as_csv(records, **dialect):
    writer = csv.DictWriter(text := io.StringIO(), list(records[0]), **dialect)
    writer.writeheader()
    writer.writerows(records)
    return text.getvalue().encode()


def as_json(records, **options):
    return "".join(json.dumps(one, default=str, **options) + "\n" for one in records).encode()


def as_array(values):
    if isinstance(values[0], uuid.UUID):  # which older versions of pyarrow do not infer
        return pa.array([value.bytes for value in values], pa.uuid())
    return pa.array(values)


def as_parquet(table, **options):
    if isinstance(table, list):
        table = pa.table({name: as_array([record[name] for record in table]) for name in table[0]})
    parquet.write_table(table, stream := io.BytesIO(), **options)
    return stream.getvalue()


FORMATS = {
    "csv": as_csv,
    "quoted csv": lambda records: as_csv(records, quoting=csv.QUOTE_ALL, delimiter=";"),
    "tsv": lambda records: as_csv(records, delimiter="\t", lineterminator="\n"),
    "jsonl": as_json,
    "jsonl in utf-8": lambda records: as_json(records, ensure_ascii=False, separators=(",", ":")),
    "parquet": lambda records: as_parquet(records, row_group_size=70),
    "csv.zst": lambda records: zstd(as_csv(records)),
    "jsonl.xz": lambda records: lzma.compress(as_json(records)),
}


def read(path, *names, need=Need.NUMBERS, **reading):
    """Return these columns' rows as text, their numbers, the records, and the skipped lines."""
    rows, numbers, records, skipped = [], [], b"", []
    reader = TableReader(lambda headings: list(map(headings.require, names)), need)
    with opened(str(path), Reading(**reading)) as source:
        for block in reader.read(source, Skipped(source.name)).blocks:
            rows += zip(
                *(map(bytes.decode, cells.tolist()) for cells in block.columns), strict=True
            )
            numbers += block.numbers
            skipped += [line for line, _ in block.skipped]
            if need is Need.RECORDS:
                records += block.select(b"\1" * len(block.columns[0]))
    return rows, numbers, records, skipped


def column(path, name, **reading):
    return [cell for (cell,) in read(path, name, **reading)[0]]
