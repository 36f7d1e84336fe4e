"""Small GWAS tables and reference panels, and helpers for capturing warnings."""

import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl

import multimorb as mm
from multimorb.io.genotypes.plink import write_bed

SUMSTATS_DIRECTORY = Path(__file__).parents[1] / "data" / "sumstats"
#: The simulated results that every file in `SUMSTATS_DIRECTORY` encodes.
TRUE_SUMSTATS = pl.read_csv(
    SUMSTATS_DIRECTORY / "truth.tsv", separator="\t", schema_overrides={"chrom": pl.String}
)
_COMPLEMENTS = {"A": "T", "C": "G", "G": "C", "T": "A"}


@contextmanager
def capture_warnings():
    """Yield a list that, on exit, contains the message of every `DataWarning` in the block."""
    messages = []
    with warnings.catch_warnings(record=True) as records:
        warnings.simplefilter("always", mm.DataWarning)
        yield messages
    messages.extend(str(record.message) for record in records)


def call_without_warnings(function, *arguments, **options):
    """Return the result of `function`, suppressing any `DataWarning`."""
    with capture_warnings():
        return function(*arguments, **options)


def swap_alleles(table, row_mask):
    """Express the rows in `row_mask` for their other allele, which leaves their meaning intact."""
    is_swapped = pl.lit(pl.Series(row_mask))
    return table.with_columns(
        effect_allele=pl.when(is_swapped).then("other_allele").otherwise("effect_allele"),
        other_allele=pl.when(is_swapped).then("effect_allele").otherwise("other_allele"),
        eaf=pl.when(is_swapped).then(1 - pl.col("eaf")).otherwise("eaf"),
        beta=pl.when(is_swapped).then(-pl.col("beta")).otherwise("beta"),
    )


def flip_strand(table, row_mask):
    """Replace both alleles with their complements in the rows in `row_mask`."""
    return table.with_columns(
        pl.when(pl.Series(row_mask)).then(pl.col(name).replace(_COMPLEMENTS)).otherwise(name)
        for name in ("effect_allele", "other_allele")
    )


def write_panel(prefix, variants, calls, male=None):
    """Write and open a PLINK 1 fileset with `calls` of shape (n_variants, n_samples)."""
    calls = np.asarray(calls, np.int8)
    if male is None:
        male = np.zeros(calls.shape[1], bool)
    write_bed(prefix, variants, [calls], male)
    return mm.read_genotypes(prefix)


def make_variants(positions, chrom="1"):
    """Return A/G variants at `positions`, named rs1, rs2 and so on."""
    rsids = [f"rs{index + 1}" for index in range(len(positions))]
    return pl.DataFrame({"rsid": rsids, "pos": positions}).with_columns(
        chrom=pl.lit(chrom), effect_allele=pl.lit("A"), other_allele=pl.lit("G")
    )
