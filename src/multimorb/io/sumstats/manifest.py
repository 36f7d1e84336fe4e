"""The summary statistics of many traits: a directory of files, or a manifest that lists them."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from multimorb.base.errors import InputError
from multimorb.data.name_matching import normalise_name
from multimorb.data.sumstats import Sumstats
from multimorb.io.sumstats.options import ReadOptions, parse_column_options
from multimorb.io.sumstats.reader import StoredSumstats, derive_trait_name
from multimorb.io.table.compression import SIDECAR_FILE
from multimorb.io.table.reader import open_table
from multimorb.io.table.table import Table
from multimorb.io.table.writer import unescape_formulas

#: The accepted column names for each field of a manifest.
_COLUMN_ALIASES = {
    "file": ("file", "path", "filename", "file_name"),
    "trait": ("trait", "name", "id", "phenotype"),
    "n": ("n", "samplesize", "sample_size"),
    "cases": ("cases", "n_cases", "ncase"),
    "controls": ("controls", "n_controls", "ncontrol"),
    "effect_allele": ("effect_allele",),
    "columns": ("columns",),
    "subset": ("subset",),
    "sheet": ("sheet",),
    "build": ("build",),
}
_SAMPLE_SIZE_FIELDS = ("n", "cases", "controls")


class TraitFile(NamedTuple):
    """A GWAS file, the `name` of its trait, and the `options` of `read_sumstats` for it alone."""

    path: Path
    name: str
    options: dict[str, Any]


def read_traits(
    source: str | os.PathLike[str],
    *,
    effect_allele: str | None = None,
    columns: Mapping[str, str | None] | None = None,
    subset: str | None = None,
    sheet: str | None = None,
    build: str | None = None,
) -> list[Sumstats]:
    """List the GWAS files of many traits, without opening any of them.

    The keyword arguments are defaults. Each applies only to the files that need it, and a value in
    the manifest takes precedence.

    Parameters
    ----------
    source
        Path of a directory of GWAS files, or of a manifest. A manifest is a table with the column
        `file`, whose paths are relative to the manifest's directory. It may also have `trait`,
        `n`, `cases`, `controls`, `effect_allele`, `columns`, `subset`, `sheet` and `build`.
    effect_allele
        Name of the effect allele's column, in files whose format does not determine it.
    columns
        The column of each field that is not detected correctly, such as `{"se": "SEBETA"}`. A
        value of None ignores the field.
    subset
        The results to read, in files that have them for several ancestries, traits or genes.
    sheet
        Name of the sheet to read, in workbooks.
    build
        Genome build of the files that do not state one, such as "GRCh37".

    Returns
    -------
    list of Sumstats
        One for each file: in the manifest's order, or sorted by file name for a directory.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> Path("gwas").mkdir()
    >>> study = mm.simulate.gwas(1, n_variants=2000)
    >>> for name, table in study.tables.items():
    ...     table.write_parquet(f"gwas/{name}.parquet")
    >>> [trait.name for trait in mm.read_traits("gwas")]
    ['x', 'y1', 'y2']
    """
    shared_options = ReadOptions(
        effect_allele=effect_allele, columns=columns or {}, subset=subset, sheet=sheet, build=build
    )
    return [
        StoredSumstats(file.path, file.name, ReadOptions(**file.options, shared=shared_options))
        for file in list_trait_files(Path(source))
    ]


def list_trait_files(source: Path) -> list[TraitFile]:
    """Return the GWAS files in the directory or manifest `source`."""
    source = source.expanduser()
    if not source.is_dir():
        return _read_manifest(source)
    paths = sorted(
        path
        for path in source.iterdir()
        if not path.is_dir() and not SIDECAR_FILE.search(path.name)
    )
    if not paths:
        raise InputError(
            f"{source} contains no GWAS files. For files in subdirectories, use a manifest."
        )
    names = derive_trait_names(paths)
    return [TraitFile(path, name, {}) for path, name in zip(paths, names, strict=True)]


def derive_trait_names(paths: Sequence[Path]) -> list[str]:
    """Return a trait name for each path, adding its suffixes or directory where names collide."""
    stems = [derive_trait_name(path) for path in paths]
    file_names = [path.name for path in paths]
    qualified_stems = [
        f"{path.absolute().parent.name}_{stem}" for path, stem in zip(paths, stems, strict=True)
    ]
    names = stems
    for fallback_names in (file_names, qualified_stems):
        counts = Counter(map(normalise_name, names))
        names = [
            fallback if counts[normalise_name(name)] > 1 else name
            for name, fallback in zip(names, fallback_names, strict=True)
        ]
    return names


def _read_manifest(manifest_path: Path) -> list[TraitFile]:
    table = open_table(manifest_path, _is_manifest_column, buffered=True).read()
    columns = {
        field: column
        for field, aliases in _COLUMN_ALIASES.items()
        if (column := table.find_column(*aliases)) is not None
    }
    if "file" not in columns or not len(table):
        table.raise_error(
            "A manifest needs a column called file, with a row for each GWAS. "
            + table.format_header()
        )
    values = {field: _parse_column(table, field, column) for field, column in columns.items()}
    file_names = values.pop("file")
    if None in file_names:
        table.raise_error(
            "The path in the column file is missing. Add it, or remove the row.",
            file_names.index(None),
        )
    paths = [manifest_path.parent / Path(name).expanduser() for name in file_names]
    trait_names = values.pop("trait", [None] * len(paths))
    default_names = derive_trait_names(paths)

    trait_files = []
    for row, path in enumerate(paths):
        options = {field: cells[row] for field, cells in values.items() if cells[row] is not None}
        try:
            if "columns" in options:
                options["columns"] = parse_column_options(options["columns"].split())
            ReadOptions(**options)  # Validates the row.
        except InputError as error:
            # The message refers to a column of the manifest, which must not be shown as a flag.
            table.raise_error(str(error).replace("`", ""), row)
        trait_files.append(TraitFile(path, trait_names[row] or default_names[row], options))
    return trait_files


def _is_manifest_column(name: str) -> bool:
    return any(normalise_name(name) in aliases for aliases in _COLUMN_ALIASES.values())


def _parse_column(table: Table, field: str, column: int) -> list[Any]:
    """Return the value of `field` in each row of a manifest, or None where it is missing."""
    if field in _SAMPLE_SIZE_FIELDS:
        sizes = table.parse_numbers([column], allow_grouping=True)[:, 0]
        return [None if np.isnan(size) or size == 0 else float(size) for size in sizes]
    if field == "file":  # Whitespace within a path must be preserved.
        text = unescape_formulas(table.cells[str(column)].fill_null("").str.strip_chars())
    else:
        text = table.get_text(column)
    return [None if cell in ("", "NA") else cell for cell in text]
