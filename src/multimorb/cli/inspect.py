"""The `inspect` command, which reports how an input file is read."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

import multimorb as mm
from multimorb.base.formatting import format_count, format_list
from multimorb.cli.options import DEFAULT_READER_OPTIONS, ReaderOptions
from multimorb.cli.runner import configure_process

_PREVIEW_ROWS = 5


def inspect(
    file: Path,
    /,
    *,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    code_system: Literal["icd10"] | None = None,
    sex_coding: str | None = None,
) -> None:
    """Show a file's detected format and columns, and check every row for problems.

    Parameters
    ----------
    file
        GWAS summary statistics, an effects table, a genotype fileset, or a wide table of ages at
        disease onset.
    code_system
        Coding system of the diseases in a table of onsets. Pass icd10 to declare ICD-10 codes.
    sex_coding
        Codes for sex in a table of onsets, such as male=1,female=2.
    """
    with configure_process(None, quiet=False):
        from multimorb.cli import terminal
        from multimorb.io.genotypes.reader import is_genotype_path

        if is_genotype_path(file.expanduser()):
            terminal.print_message("\n".join(_describe_genotypes(mm.read_genotypes(file))))
            return
        try:
            sumstats = reader_options.open_sumstats(file)
        except mm.InputError:
            lines = _describe_other_table(file, reader_options, code_system, sex_coding)
            if lines is None:
                raise
            terminal.print_message("\n".join(lines))
        else:
            terminal.print_message("\n".join(_describe_sumstats_format(sumstats)))
            _print_sumstats_rows(sumstats.with_genes())


def _describe_other_table(
    file: Path,
    reader_options: ReaderOptions,
    code_system: Literal["icd10"] | None,
    sex_coding: str | None,
) -> list[str] | None:
    """Describe `file` as an effects table or a cohort, or return None if it is neither."""
    with suppress(mm.InputError):
        return list(_describe_effects(reader_options.read_effects(file)))
    sheet = reader_options.sheet[-1] if reader_options.sheet else None
    try:
        cohort = mm.read_cohort(file, sheet=sheet, code_system=code_system, sex_coding=sex_coding)
    except mm.InputError as error:
        if error.parameter in ("sex_coding", "code_system"):  # Only a cohort raises these.
            raise
        return None
    return list(_describe_cohort(cohort))


def _describe_sumstats_format(sumstats: "mm.Sumstats") -> Iterator[str]:
    description = sumstats.description
    yield f"Format: {description.format}"
    yield f"Effect allele: {description.effect_allele}"
    if description.is_z_only:
        yield "Effects: z statistics only"
    elif description.is_log_odds:
        yield "Effects: log odds ratios"
    else:
        yield "Effects: scale not stated"
    if build := description.build:
        yield f"Genome build: {build.name} ({build.evidence})"
    else:
        yield "Genome build: not stated"
    yield "Columns:"
    for field, column in description.columns.items():
        yield f"  {field:<14}{column}"


def _print_sumstats_rows(sumstats: "mm.Sumstats") -> None:
    """Scan every row, then print the row counts, the first usable rows and the warnings."""
    import polars as pl

    from multimorb.base import progress
    from multimorb.cli import terminal
    from multimorb.data.sumstats import (
        STANDARD_COLUMNS,
        SUMSTATS_SCHEMA,
        ScanStatistics,
        is_significant,
    )

    statistics = ScanStatistics()
    preview = SUMSTATS_SCHEMA.to_frame().select(STANDARD_COLUMNS)
    n_significant = 0
    with progress.track_task(f"Reading {sumstats.source_name}"):
        for chunk in sumstats.scan_rows(None, statistics):
            usable_rows = chunk.filter(pl.col("problem").is_null()).select(STANDARD_COLUMNS)
            preview = pl.concat([preview, usable_rows.head(_PREVIEW_ROWS - len(preview))])
            n_significant += len(usable_rows.filter(is_significant(5e-8)))
    summary_line = (
        f"Rows: {statistics.n_rows:,}; usable: {statistics.n_usable:,}; "
        f"with p up to 5e-8: {n_significant:,}"
    )
    terminal.print_table(summary_line, preview.drop("z").cast({"n": pl.Int64}), hidden_columns=())
    description = sumstats.description
    terminal.print_message(_format_problems([*description.warnings, *statistics.list_warnings()]))
    if description.format_note:
        terminal.print_message(f"Note: {description.format_note}")


def _describe_effects(effects: "mm.Effects") -> Iterator[str]:
    import numpy as np

    exposure, *outcomes = effects.traits
    n_incomplete = int(np.isnan(effects.beta + effects.se).any(axis=1).sum())
    yield "Format: an effects table, in which a variant's effects are assumed to be for one allele"
    yield f"Exposure: {exposure}"
    yield f"Outcomes: {format_list(outcomes, max_items=20)}"
    yield f"Rows: {len(effects):,}; with a missing value: {n_incomplete:,}"


def _describe_cohort(cohort: "mm.Cohort") -> Iterator[str]:
    yield "Format: a cohort's first onsets"
    yield f"People: {len(cohort):,}; onsets: {len(cohort.onsets):,}"
    yield f"Covariates: {format_list(cohort.covariates.columns) or 'none'}"
    yield f"Diseases: {format_list(cohort.diseases, max_items=20)}"
    yield _format_problems(cohort.format_warnings())


def _describe_genotypes(genotypes: "mm.Genotypes") -> Iterator[str]:
    variant_counts: Counter[str] = Counter()
    fileset_indices = set()
    n_named = 0
    for variants in genotypes.iter_variants():
        chunk_counts = variants.drop_nulls("chrom").group_by("chrom", maintain_order=True).len()
        variant_counts.update(dict(chunk_counts.iter_rows()))
        fileset_indices.add(variants["part"][0])
        n_named += variants["rsid"].count()
    samples = genotypes.read_samples(0)
    n_founders, n_males = samples.select("founder", "male").sum().row(0)
    filesets = format_count(len(fileset_indices), "fileset")
    yield f"Format: {genotypes.format} genotypes, in {filesets}"
    yield f"Samples: {len(samples):,}; founders: {n_founders:,}; male: {n_males:,}"
    yield f"Variants: {variant_counts.total():,}; with an rsID or other name: {n_named:,}"
    yield f"Chromosomes: {format_list(variant_counts, max_items=30)}"


def _format_problems(warnings: Sequence[str]) -> str:
    return "\n  ".join(["Problems:", *warnings]) if warnings else "Problems: none"
