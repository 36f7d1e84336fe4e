"""The `cohort` commands."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import App, Group, Parameter

import multimorb as mm
from multimorb.cli.options import StringList, split_commas
from multimorb.cli.runner import PersonLevelRunOptions, configure_process, iter_input_paths

app = App(name="cohort", help="Convert and check health records of age at first diagnosis.")

#: With one of these suffixes, the --out of `convert` is a single file.
_TABLE_SUFFIXES = (".tsv", ".csv", ".gz", ".parquet")


@Parameter(name="*", group=Group("Reading the cohort", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class CohortColumnOptions:
    """Options for interpreting the columns of a cohort table.

    Parameters
    ----------
    covariates
        Columns to read as covariates, not diseases. In a Bayesian network, they replace the default
        covariates Sex and Income.
    diseases
        Columns to read as diseases although their names are not ICD-10 codes.
    names
        Table of disease codes and names, which override the ICD-10 names.
    sheet
        Worksheet to read, if the workbook has more than one table.
    code_system
        System of the codes that have no version. ICD-9 is mapped to ICD-10; read, snomed, phecode
        and custom codes are diseases in their own right. By default it is inferred.
    sex_coding
        Codes of the sex column, such as male=1,female=2. By default 1 is female and 2 is male or,
        in a column of 0 and 1, 0 is female and 1 is male.
    records_start
        Date or year at which the records begin, such as 1997, or birth if they are complete. By
        default a late entry is read from the table, or else inferred from the onsets.
    washout
        Years after a late entry in which a first record counts as an older, undated diagnosis. By
        default it is estimated from the records.
    columns
        Mapping of unrecognised columns, as FIELD=COLUMN, such as id=LopNr or entry_age=START.
        FIELD=none ignores a field. people:FIELD=COLUMN and records:FIELD=COLUMN apply to one table.
    """

    covariates: StringList = None
    diseases: StringList = None
    names: Path | None = None
    sheet: str | None = None
    code_system: Literal["icd10", "icd9", "read", "snomed", "phecode", "custom"] | None = None
    sex_coding: str | None = None
    records_start: str | None = None
    washout: float | None = None
    columns: StringList = None

    def read_cohort(
        self, path: Path | list[Path], extra_diseases: Sequence[str] = (), **options: Any
    ) -> "mm.Cohort":
        """Read a cohort, treating the columns in `extra_diseases` as diseases too."""
        from multimorb.io.sumstats.options import parse_column_options

        return mm.read_cohort(
            path,
            covariates=split_commas(self.covariates),
            diseases=[*split_commas(self.diseases), *extra_diseases],
            names=self.names,
            sheet=self.sheet,
            code_system=self.code_system,
            sex_coding=self.sex_coding,
            records_start=self.records_start,
            washout=self.washout,
            columns=parse_column_options(split_commas(self.columns)),
            **options,
        )


@Parameter(name="*", group=Group("Reading the cohort", sort_key=3))
@dataclass(frozen=True, kw_only=True)
class CohortRecordOptions:
    """Options for reading dated diagnosis records.

    Parameters
    ----------
    people
        Demographic table for a table of diagnoses, with each person's id and sex, and either Age or
        birth_date and end_date; optionally entry and death. It may be UK Biobank's main table.
    map
        Table that maps each code (with its ICD subdivisions), field or endpoint to a disease; a
        directory of the OMOP vocabulary; or UK Biobank's data dictionary.
    end_date
        Censoring date, up to which the records are complete, such as 2022-12-31.
    date_order
        Order of day and month in dates such as 03/04/2001, if it cannot be inferred.
    """

    people: Path | None = None
    map: Path | None = None
    end_date: Annotated[str | None, Parameter(alias="--censor-date")] = None
    date_order: Literal["dmy", "mdy"] | None = None


DEFAULT_COLUMN_OPTIONS = CohortColumnOptions()
_DEFAULT_RECORD_OPTIONS = CohortRecordOptions()


@app.command
def convert(
    file: Path,
    /,
    *more_files: Path,
    records: CohortRecordOptions = _DEFAULT_RECORD_OPTIONS,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelRunOptions,
) -> None:
    """Convert health records to the wide table cohort.tsv, and count the excluded records.

    Parameters
    ----------
    file
        A wide or long table, a UK Biobank or FinnGen table, or a directory of OMOP tables. If --out
        ends in .tsv, .csv, .gz or .parquet, only the wide table is written.
    more_files
        Further tables of diagnoses for the same people. The earliest record in any is the onset.
    """
    source = [file, *more_files] if more_files else file
    if run.out.suffix.lower() in _TABLE_SUFFIXES:
        _convert_to_file(source, records, columns, run)
        return
    with run.start_run(source, records, columns):
        cohort = columns.read_cohort(source, **vars(records))
        result = mm.cohort.check(cohort, incidence=False, threads=run.threads)
        options = {
            "end_date": records.end_date,
            "date_order": records.date_order,
            "code_system": columns.code_system,
            "sex_coding": columns.sex_coding,
            "records_start": columns.records_start,
            "washout": columns.washout,
            "columns": columns.columns,
        }
        provenance = replace(result.provenance, command="cohort convert", options=options)
        run.save_result(replace(result, provenance=provenance, is_saved=True))


def _convert_to_file(
    source: Path | list[Path],
    records: CohortRecordOptions,
    columns: CohortColumnOptions,
    run: PersonLevelRunOptions,
) -> None:
    output_path = run.out.expanduser()
    input_paths = iter_input_paths([source, records, columns])
    if any(path.expanduser().resolve() == output_path.resolve() for path in input_paths):
        raise mm.OutputError(f"{run.out} is an input. Pass a different path as --out.")
    with configure_process(run.threads, quiet=run.quiet):
        from multimorb.cli import terminal
        from multimorb.io.output_directory import check_output_file

        check_output_file(output_path, force=run.force)
        cohort = columns.read_cohort(source, **vars(records))
        mm.write_cohort(cohort, run.out, force=run.force)
    for warning in cohort.format_warnings():
        terminal.print_diagnostic("Warning", warning)
    run.print_message(f"Wrote {len(cohort):,} people to {run.out}")


@app.command
def check(
    file: Path,
    /,
    *more_files: Path,
    start_age: float | None = None,
    records: CohortRecordOptions = _DEFAULT_RECORD_OPTIONS,
    columns: CohortColumnOptions = DEFAULT_COLUMN_OPTIONS,
    run: PersonLevelRunOptions,
) -> None:
    """Report a cohort's prevalence, incidence, pairwise comorbidity and excluded records.

    Parameters
    ----------
    file
        Wide table of ages at onset, or any other input that `cohort convert` accepts.
    more_files
        Further tables of diagnoses for the same people.
    start_age
        Age from which the cumulative incidence is computed, for people alive and free of the
        disease at that age. By default it is the first age at which enough people are observed.
    """
    source = [file, *more_files] if more_files else file
    with run.start_run(source, records, columns):
        cohort = columns.read_cohort(source, **vars(records))
        run.save_result(mm.cohort.check(cohort, start_age=start_age, threads=run.threads))
