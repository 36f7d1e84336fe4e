"""Reading of FinnGen's endpoint table, and of the register codes in its longitudinal table."""

from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

import numpy as np
import polars as pl

from multimorb.base.formatting import format_count, format_list
from multimorb.data.cohort import Cohort
from multimorb.data.name_matching import normalise_name
from multimorb.io.cohorts.code_resolution import CodeResolver
from multimorb.io.cohorts.code_systems import CodeSystem, find_categories, parse_versions
from multimorb.io.cohorts.column_aliases import require_column
from multimorb.io.cohorts.dates import DateParser
from multimorb.io.cohorts.demographics import Demographics, compute_end_ages, normalise_levels
from multimorb.io.cohorts.long import DiagnosisCoding
from multimorb.io.cohorts.onsets import classify_onsets
from multimorb.io.cohorts.options import CohortOptions
from multimorb.io.cohorts.wide import OnsetBatch, read_person_table
from multimorb.io.table.numbers import MISSING_VALUES
from multimorb.io.table.reader import TableReader
from multimorb.io.table.table import Table

_DETAILED_COLUMNS = ("source", "code1", "code2", "icdver", "category")
_NOT_A_DIAGNOSIS = "the code is of a drug, a procedure or ICPC-2, or is from another register."


class EndpointColumns(NamedTuple):
    """The column indices of an endpoint's case indicator and of its age."""

    indicator: int
    age: int


def is_detailed_table(head: Table) -> bool:
    """Return whether the header is that of the detailed longitudinal table."""
    return head.find_column("source") is not None and head.find_column("code1") is not None


def find_endpoint_columns(head: Table) -> dict[str, EndpointColumns]:
    """Return the columns of each endpoint, by its normalised name."""
    indices = {normalise_name(name): index for index, name in enumerate(head.names)}
    return {
        name: EndpointColumns(index, indices[name + suffix])
        for suffix in ("_age", "_fu_age")  # If both exist, the later suffix takes precedence.
        for name, index in indices.items()
        if name + suffix in indices
    }


def build_detailed_coding(head: Table, options: CohortOptions) -> DiagnosisCoding:
    """Build the coding of the detailed longitudinal table.

    It selects ICD-10 codes from columns that also have drugs, procedures, ICPC-2 and older ICDs.
    """
    source, code1, code2, version, category = (
        str(require_column(head, name.upper(), [name])) for name in _DETAILED_COLUMNS
    )
    register = pl.col(source)
    is_hospital = register.is_in(["inpat", "outpat"])
    is_primary_care = (register == "prim_out") & pl.col(category).str.starts_with("icd")
    is_code1_diagnosis = (is_hospital | is_primary_care | (register == "death")).fill_null(False)
    is_code2_diagnosis = (is_hospital | (register == "reimb")).fill_null(False)

    def select_codes(table: Table) -> tuple[Table, pl.DataFrame]:
        cells = table.cells.with_columns(
            normalise_levels(table.cells[name]) for name in (source, category)
        )
        rows = cells.select(
            code1=pl.when(is_code1_diagnosis).then(code1),
            code2=pl.when(is_code2_diagnosis).then(code2),
            # The primary care register began in 2011, so all its ICD codes are ICD-10.
            system=pl.lit(parse_versions(table.cells[version])).fill_null(
                pl.when(is_primary_care).then(pl.lit(CodeSystem.ICD10.value))
            ),
            reason=pl.when(~is_code1_diagnosis & ~is_code2_diagnosis).then(
                pl.lit(_NOT_A_DIAGNOSIS)
            ),
        )
        has_second = ~rows["code2"].fill_null("").str.to_lowercase().is_in(MISSING_VALUES)
        has_first = ~has_second | rows["code1"].is_not_null()
        masks = {"code1": has_first.to_numpy(), "code2": has_second.to_numpy()}
        keys = pl.concat(
            rows.filter(mask).select("system", "reason", code=name) for name, mask in masks.items()
        )
        return Table.concatenate([table.filter(mask) for mask in masks.values()]), keys

    resolver = CodeResolver(code_system=options.code_system, keeps_other_codes=False)
    return DiagnosisCoding(select_codes, resolver)


def read_endpoints(
    reader: TableReader, options: CohortOptions, code_map: Mapping[str, list[str]] | None
) -> tuple[Cohort, Demographics]:
    """Read the endpoint table. The age of a non-case is the end of follow-up, and is ignored."""
    head = reader.head
    columns = find_endpoint_columns(head)
    endpoint_names = [head.names[endpoint.indicator] for endpoint in columns.values()]
    if code_map is None:
        categories = find_categories(endpoint_names, options.code_system)
        code_map = {name: [category] for name, category in categories.items() if category}
    diseases_by_endpoint = {
        name: diseases for name, diseases in code_map.items() if normalise_name(name) in columns
    }
    if not diseases_by_endpoint:
        head.raise_error(
            "Endpoints are not ICD-10 categories. Pass `map` to `cohort convert` or `read_cohort`: "
            f"a table of endpoint and disease, with any of {format_list(endpoint_names)}.",
            parameter="map",
        )

    def iter_onsets(table: Table, people: pl.DataFrame, _: DateParser) -> Iterator[OnsetBatch]:
        end_ages = compute_end_ages(people)
        for name, diseases in diseases_by_endpoint.items():
            indicators, ages = table.parse_numbers(columns[normalise_name(name)]).T
            rows = np.flatnonzero(indicators == 1)
            reasons = classify_onsets(ages[rows], end_ages[rows])
            for disease in diseases:
                yield OnsetBatch(disease, rows, ages[rows], reasons)

    people, collector = read_person_table(reader, options, iter_onsets)
    warnings = []
    if missing_names := [name for name in code_map if name not in diseases_by_endpoint]:
        warnings.append(
            f"The table is missing {format_count(len(missing_names), 'endpoint')} of `map`: "
            f"{format_list(missing_names)}."
        )
    return collector.build_cohort(people, warnings, chain(*diseases_by_endpoint.values())), people
