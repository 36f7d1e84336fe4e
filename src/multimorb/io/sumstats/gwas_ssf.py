"""The writer of GWAS-SSF, the GWAS Catalog's standard format for summary statistics."""

import hashlib
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Any

import polars as pl

from multimorb.base.version import __version__
from multimorb.data.associations import Associations
from multimorb.io.table.numbers import replace_where
from multimorb.io.table.writer import write_frames, write_tsv

_CHROMOSOME_CODES = {"X": "23", "Y": "24", "MT": "25"}
#: A float32 represents p-values down to 1e-37.
_MAX_FLOAT32_NEG_LOG10_P = 37
_RSID = r"^rs[0-9]+$"


def write_ssf(results: Associations, path: Path) -> None:
    """Write `<trait>.tsv.gz` to `path`, with its `-meta.yaml` and `<trait>.excluded.tsv`.

    The excluded variants are those that were not tested, or that the standard cannot represent.
    Their table has the same columns, and the `reason`.
    """
    excluded_path = path.with_name(path.name.removesuffix(".tsv.gz") + ".excluded.tsv")
    with excluded_path.open("wb") as excluded_stream:

        def iter_included_rows() -> Iterator[pl.DataFrame]:
            for index, chunk in enumerate(results.iter_frames()):
                rows = _format_rows(chunk).with_columns(chunk.select(results.exclusion_reason))
                write_tsv(rows.drop_nulls("reason"), excluded_stream, header=index == 0)
                yield rows.filter(pl.col("reason").is_null()).drop("reason")

        write_frames(iter_included_rows(), path)
    import yaml  # Every saved result imports this module, but only a GWAS needs YAML.

    metadata = yaml.safe_dump(_build_metadata(results, path), sort_keys=False, allow_unicode=True)
    path.with_name(f"{path.name}-meta.yaml").write_text(metadata, encoding="utf-8")


def _format_rows(chunk: pl.DataFrame) -> pl.DataFrame:
    """Return the standard's columns in its order and in single precision, then additional ones.

    The standard's `variant_id` allows no hyphen, so names that are not rsIDs go in `variant_name`.
    """
    case_control_counts = {}
    if "cases" in chunk:
        case_control_counts["n_cases"] = pl.col("cases")
        case_control_counts["n_controls"] = pl.col("n") - pl.col("cases")
    is_rsid = pl.lit(chunk["rsid"].str.contains(_RSID))
    return chunk.select(
        chromosome=pl.col("chrom").replace(_CHROMOSOME_CODES),
        base_pair_location="pos",
        effect_allele="effect_allele",
        other_allele="other_allele",
        beta=pl.col("beta").cast(pl.Float32),
        standard_error=pl.col("se").cast(pl.Float32),
        effect_allele_frequency=pl.col("eaf").clip(0, 1).cast(pl.Float32),
        p_value=_format_p_values(chunk["neg_log10_p"]),
        rsid=pl.when(is_rsid).then("rsid"),
        info=pl.col("info").clip(0, 1).cast(pl.Float32),
        n="n",
        **case_control_counts,
        note="note",
        variant_name=pl.when(~is_rsid).then("rsid"),
    )


def _format_p_values(neg_log10_p: pl.Series) -> pl.Series:
    """Return the p-values as float32 or, if any would underflow, as text such as 3.2e-412."""
    p = (10.0**-neg_log10_p).cast(pl.Float32)
    is_tiny = neg_log10_p > _MAX_FLOAT32_NEG_LOG10_P
    if not is_tiny.any():
        return p

    def format_scientific(rows: pl.Series) -> pl.Series:
        exponent = neg_log10_p[rows].ceil()
        mantissa = (10.0 ** (exponent - neg_log10_p[rows])).round(5)
        return mantissa.cast(pl.String) + "e-" + exponent.cast(pl.Int64).cast(pl.String)

    return replace_where(p.cast(pl.String), is_tiny, format_scientific)


def _build_metadata(results: Associations, path: Path) -> dict[str, Any]:
    """Return the known metadata fields of the file at `path`. "NR" means "not reported"."""
    study = results.metadata
    sample: dict[str, Any] = {"sample_size": study.sample_size}
    if study.case_count is not None:
        sample["case_control_study"] = True
        sample["case_count"] = study.case_count
        sample["control_count"] = study.sample_size - study.case_count
    with path.open("rb") as stream:
        checksum = hashlib.file_digest(stream, lambda: hashlib.md5(usedforsecurity=False))
    fields = {
        "date_metadata_last_modified": date.today(),
        "trait_description": [results.name],
        "genome_assembly": study.build.name if study.build else "NR",
        "coordinate_system": "1-based",
        "samples": [sample],
        "sex": study.sex,
        "data_file_name": path.name,
        "file_type": "GWAS-SSF v1.0" if study.is_ssf else "non-GWAS-SSF",
        "data_file_md5sum": checksum.hexdigest(),
        "analysis_software": f"multimorb {__version__}",
        "adjusted_covariates": list(study.covariates) or None,
        "minor_allele_freq_lower_limit": study.min_maf or None,
        "is_harmonised": False,
    }
    return {name: value for name, value in fields.items() if value is not None}
