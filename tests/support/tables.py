"""Readers of the tables that multimorb and PLINK write."""

import polars as pl


def read_tsv(path):
    return pl.read_csv(path, separator="\t", null_values="NA", infer_schema_length=None)


def read_whitespace_table(path):
    """Read a space-aligned table of PLINK 1.9, with every column as strings."""
    header, *rows = (line.split() for line in path.read_text().splitlines() if line.strip())
    return pl.DataFrame(rows, schema=header, orient="row")
