"""Seeded corruption of the files in `sample_files`."""

import gzip
import io
import json
import re
import zipfile
from functools import cache

import polars as pl

from tests.support.sample_files import make_workbook

_UNUSUAL_CELLS = [
    *["", "NA", "nan", "inf", "-inf", "0", "-1", "0.5", "1e308", "-1e308", "1e-320", "1e999"],
    *["9" * 19, "9" * 400, "4294967296", "1,5", '"', '""', "'", "#", "##", "total", "a b", " "],
    *["\0", "\r", "\ufeff", "é", "\uff12", "²", "*", "^.*$", "{}", "(", "..", "x" * 300, "1:2:A:G"],
    *["0000-01-01", "9999-99-99", "31/02/2001", "true", "A,T"],
]
_UNUSUAL_JSON_VALUES = [
    *[None, True, -1, 0, 0.5, 1e308, 10**400, float("nan")],
    *["", "x", [], {}, [[]], [None]],
]
_BINARY_EXTENSIONS = (".bed", ".pgen", ".bgen", ".hdf5")
_CELL_PATTERN = re.compile(rb"[^\t, \n]+")


def corrupt_sample(sample, rng):
    """Return the name of a random kind of corruption, and the sample's bytes after it."""
    data = sample.data
    if sample.name.endswith(".json"):
        kinds = ["json"] * 6 + ["bytes"]
    elif sample.name.endswith(_BINARY_EXTENSIONS) and b"\t" not in data[:8]:
        kinds = ["bytes"]
    else:
        kinds = ["cell", "column", "lines"] * 3 + ["bytes"] * 2 + ["gzip", "xlsx", "xml", "parquet"]
    kind = rng.choice(kinds)
    match kind:
        case "json":
            return kind, json.dumps(_corrupt_json(json.loads(data), rng)).encode()
        case "bytes":
            return kind, _corrupt_bytes(data, rng)
        case "gzip":
            return kind, _corrupt_bytes(gzip.compress(data, mtime=0), rng)
        case "xlsx":
            return kind, _corrupt_bytes(_convert_to_workbook(data), rng)
        case "xml":
            return kind, _corrupt_sheet(_convert_to_workbook(data), rng)
        case "parquet":
            return kind, _corrupt_bytes(_convert_to_parquet(data), rng)
    corrupt = {"cell": _corrupt_cell, "column": _corrupt_column, "lines": _corrupt_lines}[kind]
    data = corrupt(data, rng)
    if rng.random() < 0.3:
        data = _corrupt_cell(data, rng)
    return kind, data


def _corrupt_bytes(data, rng):
    """Truncate `data`, delete a byte, repeat the tail or, most often, replace a byte."""
    index = rng.randrange(len(data))
    byte = rng.choice([data[index] ^ 1 << rng.randrange(8), rng.randrange(256), 0, 255])
    replaced = data[:index] + bytes([byte]) + data[index + 1 :]
    deleted = data[:index] + data[index + 1 :]
    return rng.choice([data[:index], deleted, data + data[index:], *[replaced] * 5])


def _corrupt_cell(data, rng):
    cells = list(_CELL_PATTERN.finditer(data))
    if not cells:
        return data
    start, end = rng.choice(cells).span()
    replacement = rng.choice([rng.choice(_UNUSUAL_CELLS).encode()] * 3 + [rng.choice(cells)[0]])
    return data[:start] + replacement + data[end:]


def _split_rows(data):
    separator = next((candidate for candidate in (b"\t", b",") if candidate in data), b" ")
    return [line.split(separator) for line in data.splitlines()], separator


def _corrupt_column(data, rng):
    """Delete, duplicate or overwrite one column, in all rows or in one."""
    rows, separator = _split_rows(data)
    index = rng.randrange(len(rows[-1]))
    column = slice(index, index + 1)
    replacement = rng.choice(_UNUSUAL_CELLS).encode()
    operation = rng.choice(["delete", "duplicate", "overwrite", "overwrite"])
    for row in rng.choice([rows, rows[1:], rows[1:], [rng.choice(rows)]]):
        if operation == "delete":
            del row[column]
        elif operation == "duplicate":
            row[column] *= 2
        else:
            row[column] = [replacement]
    return b"".join(separator.join(row) + b"\n" for row in rows)


def _corrupt_lines(data, rng):
    lines = data.splitlines(keepends=True)
    index = rng.randrange(len(lines))
    candidates = [
        [],
        lines[:1],
        lines[:index],
        lines[index:],
        lines[::-1],
        lines + lines[index:],
        [b"\n"],
        lines[:index] + lines[index + 1 :],
    ]
    return b"".join(rng.choice(candidates))


def _corrupt_json(value, rng):
    """Delete one nested element of `value`, or replace it with a value of another type."""
    if not isinstance(value, dict | list) or not value or rng.random() < 0.15:
        return rng.choice(_UNUSUAL_JSON_VALUES)
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if rng.random() < 0.15:
        del value[key]
    else:
        value[key] = _corrupt_json(value[key], rng)
    return value


def _corrupt_sheet(workbook, rng):
    def corrupt_xml(xml):
        start, end = rng.choice(list(re.finditer(rb"\d+", xml))).span()
        number = rng.choice([b"0", b"999", b"-1", b"9" * 12, b""])
        return rng.choice([_corrupt_bytes(xml, rng), xml[:start] + number + xml[end:]])

    return transform_first_sheet(workbook, corrupt_xml)


def transform_first_sheet(workbook, transform):
    """Apply `transform` to the XML of a workbook's first sheet, and keep the archive valid."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(workbook)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            member = source.read(name)
            target.writestr(name, transform(member) if name.endswith("sheet1.xml") else member)
    return buffer.getvalue()


def _decode_rows(data):
    rows, _ = _split_rows(data)
    return [[cell.decode() for cell in row] for row in rows]


@cache
def _convert_to_workbook(data):
    return make_workbook(_decode_rows(data))


@cache
def _convert_to_parquet(data):
    rows = _decode_rows(data)
    names, *records = (row for row in rows if len(row) == len(rows[-1]))
    columns = {name: [record[index] for record in records] for index, name in enumerate(names)}
    buffer = io.BytesIO()
    pl.DataFrame(columns, dict.fromkeys(columns, pl.String)).write_parquet(buffer)
    return buffer.getvalue()
