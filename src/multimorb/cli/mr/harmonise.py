"""The `mr harmonise` and `mr phewas` commands, which build an effects table from GWAS files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import multimorb as mm
from multimorb.cli.options import (
    DEFAULT_HARMONISATION_OPTIONS,
    DEFAULT_READER_OPTIONS,
    HarmonisationOptions,
    ReaderOptions,
    StringList,
    collect_file_entries,
    parse_file_arguments,
    set_sample_sizes,
)
from multimorb.cli.runner import DaskRunOptions, RunOptions


def harmonise(
    *,
    exposure: str,
    outcome: Annotated[list[str], Parameter(consume_multiple=True)],
    n: StringList = None,
    cases: StringList = None,
    controls: StringList = None,
    harmonisation: HarmonisationOptions = DEFAULT_HARMONISATION_OPTIONS,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Select instruments from a GWAS file, and align their effects on one or more outcomes.

    Parameters
    ----------
    exposure
        GWAS file of the exposure, or a table of its instruments, as FILE or TRAIT=FILE.
    outcome
        GWAS files of the outcomes, each as FILE or TRAIT=FILE.
    n
        Sample size: one for all outcomes, one for each outcome, or TRAIT=NUMBER.
    cases
        Number of cases: one for all outcomes, one for each outcome, or TRAIT=NUMBER.
    controls
        Number of controls: one for all outcomes, one for each outcome, or TRAIT=NUMBER.
    """
    with run.start_run(exposure, *outcome, harmonisation):
        result = harmonise_files(
            [exposure],
            outcome,
            harmonisation,
            reader_options,
            run,
            n=n,
            cases=cases,
            controls=controls,
        )
        run.save_result(result)


def phewas(
    traits: Path,
    /,
    *,
    exposure: str,
    skip_bad: bool = False,
    harmonisation: HarmonisationOptions = DEFAULT_HARMONISATION_OPTIONS,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: DaskRunOptions,
) -> None:
    """Look up an exposure's instruments in many traits. Run the command again to resume.

    Parameters
    ----------
    traits
        Directory of GWAS files, or a manifest: a table with the column file, and optionally trait,
        n, cases, controls, effect_allele, columns, subset, sheet and build.
    exposure
        GWAS file of the exposure, or a table of its instruments, as FILE or TRAIT=FILE.
    skip_bad
        Exclude the GWAS files that cannot be read, and list them in traits.tsv.
    """
    with run.start_run(traits, exposure, harmonisation):
        result = run_phewas([exposure], traits, skip_bad, harmonisation, reader_options, run)
        run.save_result(result)
        has_read_all_traits = len(result.names) == len(result.traits)
        if has_read_all_traits:
            run.delete_checkpoints()


def harmonise_files(
    exposures: list[str],
    outcomes: list[str],
    harmonisation: HarmonisationOptions,
    reader_options: ReaderOptions,
    run: RunOptions,
    variants: Iterable[str] | None = None,
    **sample_sizes: list[str] | None,
) -> "mm.mr.HarmoniseResult":
    """Harmonise the `exposures` and `outcomes`, each of which is FILE or TRAIT=FILE."""
    n_exposures = len(exposures)
    entries = parse_file_arguments([*exposures, *outcomes])
    set_sample_sizes(entries, range(n_exposures, len(entries)), **sample_sizes)
    sumstats = reader_options.open_sumstats_files(entries)
    for trait in sumstats:
        _ = trait.description  # Parses the header, so that an invalid one fails before a long read.
    return mm.mr.harmonise(
        sumstats[:n_exposures],
        sumstats[n_exposures:],
        variants=variants,
        **run.parallel_options,
        **harmonisation.to_keywords(),
    )


def run_phewas(
    file_arguments: list[str],
    collection_path: Path,
    skip_bad: bool,
    harmonisation: HarmonisationOptions,
    reader_options: ReaderOptions,
    run: RunOptions,
    **sample_sizes: list[str] | None,
) -> "mm.mr.HarmoniseResult":
    """Look up an exposure's instruments in named outcomes and in a directory or manifest of traits.

    `file_arguments` has the exposure and then any outcomes, each as FILE or TRAIT=FILE.
    """
    n_named = len(file_arguments)
    entries = collect_file_entries(file_arguments, collection_path)
    set_sample_sizes(entries, range(1, n_named), **sample_sizes)
    sumstats = reader_options.open_sumstats_files(entries)
    exposure, *outcomes = sumstats[:n_named]
    other_traits = [
        trait for trait in sumstats[n_named:] if not any(map(trait.is_same_trait, outcomes))
    ]
    return mm.mr.phewas(
        exposure,
        [*outcomes, *other_traits],
        resume=run.checkpoint_directory,
        skip_bad=skip_bad,
        **run.parallel_options,
        **harmonisation.to_keywords(),
    )
