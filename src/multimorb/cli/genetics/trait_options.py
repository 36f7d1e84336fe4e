"""Options that list GWAS files and their sample sizes, shared by `h2`, `rg` and `prs`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from cyclopts import Group, Parameter

import multimorb as mm
from multimorb.cli.options import (
    FileEntry,
    StringList,
    collect_file_entries,
    parse_file_arguments,
    set_sample_sizes,
)


@Parameter(name="*", group=Group("Traits", sort_key=1))
@dataclass(frozen=True, kw_only=True)
class GwasFileOptions:
    """Options for additional GWAS files, and for sample sizes that the files do not contain.

    Parameters
    ----------
    traits
        Directory of additional GWAS files, or a manifest that lists them.
    n
        Sample size: one number for all files, one per file, or TRAIT=NUMBER.
    cases
        Number of cases: one number for all files, one per file, or TRAIT=NUMBER.
    controls
        Number of controls: one number for all files, one per file, or TRAIT=NUMBER.
    """

    traits: Path | None = None
    n: StringList = None
    cases: StringList = None
    controls: StringList = None

    def collect_entries(self, arguments: Sequence[str]) -> list[FileEntry]:
        """Return the files of `arguments`, then the other files of --traits, with sample sizes."""
        if self.traits:
            entries = collect_file_entries(arguments, self.traits)
        else:
            entries = parse_file_arguments(arguments)
        explicit_entries = entries[: len(arguments)]
        explicit_paths = {path.resolve() for path, _, _ in explicit_entries}
        entries = explicit_entries + [
            (path, name, options)
            for path, name, options in entries[len(arguments) :]
            if path.resolve() not in explicit_paths
        ]
        if not entries:
            raise mm.InputError("Specify at least one GWAS file.")
        set_sample_sizes(
            entries, range(len(entries)), n=self.n, cases=self.cases, controls=self.controls
        )
        return entries


DEFAULT_GWAS_FILE_OPTIONS = GwasFileOptions()
