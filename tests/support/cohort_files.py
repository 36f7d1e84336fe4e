"""One small cohort in every supported format, and the wide table that each must give."""

import polars as pl
from polars.testing import assert_frame_equal

import multimorb as mm
from tests.support.sample_files import DATA_DIRECTORY

COHORT_DIRECTORY = DATA_DIRECTORY / "cohorts"
CANONICAL_TABLE = pl.read_csv(
    COHORT_DIRECTORY / "canonical_wide.csv",
    null_values="NA",
    schema_overrides={"id": pl.String, "Sex": pl.String},
)


def read_as_text(name):
    """Read the file `name` of `COHORT_DIRECTORY` without inferring types."""
    separator = "\t" if name.endswith("tsv") else ","
    return pl.read_csv(COHORT_DIRECTORY / name, infer_schema=False, separator=separator)


def assert_reads_as_canonical(source, **options):
    """Assert that `read_cohort` gives `CANONICAL_TABLE`, and return the cohort."""
    cohort = mm.read_cohort(source, **options)
    table = cohort.table().drop("birth_year", "entry_age", "died", strict=False)
    assert_frame_equal(table.sort("id"), CANONICAL_TABLE)
    return cohort
