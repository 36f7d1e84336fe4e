"""Snapshots of the objects that readers return, for comparison across file formats."""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
import polars as pl

import multimorb as mm
from multimorb.data.genes import LinkTable
from multimorb.data.serialisation import Document

#: Fields that describe the file, and not the data in it.
_FILE_FIELDS = {"source", "sources", "more_sources", "row_locations", "source_name", "name"}


def to_snapshot(value):
    """Convert `value` to built-in types that do not depend on the layout of its file."""
    match value:
        case mm.Sumstats():
            return to_snapshot(value.table())
        case mm.Genotypes():
            variants = pl.concat(value.iter_variants(full=True))
            return to_snapshot([value.read_samples(0), variants, value.read_calls(variants)])
        case mm.Network() | mm.Variants():
            return sorted(value.table.rows(), key=str)
        case LinkTable():
            return [to_snapshot(frame.select(sorted(frame.columns))) for frame in value.frames()]
        case Document():
            return value.to_dict()
        case pl.DataFrame():
            return to_snapshot(value.to_dict(as_series=False))
        case pl.Series() | np.ndarray() | np.generic():
            return to_snapshot(np.asarray(value).tolist())
        case Mapping():
            return {str(key): to_snapshot(item) for key, item in value.items()}
        case list() | tuple():
            return [to_snapshot(item) for item in value]
        case float():
            return None if math.isnan(value) else float(f"{value:.12g}")
    if dataclasses.is_dataclass(value):
        names = {field.name for field in dataclasses.fields(value)} - _FILE_FIELDS
        return {name: to_snapshot(getattr(value, name)) for name in sorted(names)}
    return value
