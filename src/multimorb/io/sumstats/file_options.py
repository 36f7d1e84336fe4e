"""Merging of reader options that apply to all GWAS files with those that apply to one trait."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from multimorb.data.name_matching import find_by_name
from multimorb.data.sumstats import Sumstats
from multimorb.io.sumstats.options import ReadOptions, parse_column_options
from multimorb.io.sumstats.reader import StoredSumstats, check_shared_options

#: The assignments of each option of `read_sumstats`: VALUE for all files, or TRAIT=VALUE for one.
#: Those of `columns` are FIELD=COLUMN or TRAIT:FIELD=COLUMN.
OptionAssignments = Mapping[str, Sequence[str] | None]


def split_option_assignments(
    assignments: OptionAssignments, trait_names: Sequence[str]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Return the options for all files, and the options for each of `trait_names`."""
    shared_options: dict[str, Any] = {}
    trait_options: list[dict[str, Any]] = [{} for _ in trait_names]

    def get_options(trait: str) -> dict[str, Any]:
        if not trait:
            return shared_options
        return trait_options[find_by_name(trait, trait_names, "trait")]

    for option, tokens in assignments.items():
        for token in tokens or ():
            if option == "columns":
                qualified_field, separator, column = token.partition("=")
                trait, _, field = qualified_field.rpartition(":")
                columns = get_options(trait).setdefault("columns", {})
                columns.update(parse_column_options([field + separator + column]))
            else:
                trait, _, value = token.rpartition("=")
                get_options(trait)[option] = value
    return shared_options, trait_options


def open_trait_files(
    files: Sequence[tuple[Path, str, dict[str, Any]]],
    assignments: OptionAssignments,
    *,
    p_only: bool = False,
) -> list[Sumstats]:
    """Open `files` lazily. Each is a path, a trait name and the options from any manifest.

    An assignment to a trait overrides the manifest. An assignment without a trait applies only to
    the files that need it.
    """
    shared_options, trait_options = split_option_assignments(
        assignments, [name for _, name, _ in files]
    )
    tables = []
    for (path, name, manifest_options), overrides in zip(files, trait_options, strict=True):
        options = ReadOptions(**manifest_options | overrides, shared=ReadOptions(**shared_options))
        tables.append(StoredSumstats(path, name, options, p_only))
    check_shared_options(tables)
    return list(tables)
