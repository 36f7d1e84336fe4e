"""Discovery of genotype filesets from a path, and their presentation as one `Genotypes`."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile
from multimorb.data.genotypes import (
    FULL_VARIANT_RECORD_SCHEMA,
    VARIANT_RECORD_SCHEMA,
    Genotypes,
    PackedCalls,
)
from multimorb.data.variants import VariantQuery
from multimorb.io import files
from multimorb.io.genotypes.bgen import BgenFileset
from multimorb.io.genotypes.fileset import Fileset
from multimorb.io.genotypes.plink import BedFileset, PgenFileset

#: In order of preference, for a prefix that files of several formats share.
_FILESET_TYPES: dict[str, type[Fileset]] = {
    ".bed": BedFileset,
    ".pgen": PgenFileset,
    ".bgen": BgenFileset,
}
_EXTENSION_PATTERN = re.compile(
    r"\.(?:bed|bim|fam|(?P<pgen>pgen|pvar(?:\.zst)?|psam)|(?P<bgen>bgen|sample))$"
)
_CHROMOSOME_PATTERN = r"(?:\d{1,2}|XY|X|Y|MT|M|PAR[12])"
_PLACEHOLDER_PATTERN = r"\{chr(?:om)?\}|[@#*]"


def read_genotypes(
    source: str | os.PathLike[str], *, sample: str | os.PathLike[str] | None = None
) -> Genotypes:
    r"""Open PLINK 1, PLINK 2 or BGEN genotypes.

    Parameters
    ----------
    source
        Prefix of a fileset, or any of its files. For filesets split by chromosome: their directory,
        their common prefix, or a name with `{chr}` in place of the chromosome.
    sample
        The .sample file, or list of ids, for BGEN files that have no .sample file beside them.

    Returns
    -------
    Genotypes
        A handle that reads variants and calls on demand.

    Raises
    ------
    InputError
        If a file is missing, or the files of a fileset are inconsistent.

    Examples
    --------
    >>> from pathlib import Path
    >>> import multimorb as mm
    >>> _ = Path("panel.bim").write_text("1\trs1\t0\t1000\tA\tG\n")
    >>> _ = Path("panel.fam").write_text("a a 0 0 1 -9\nb b 0 0 2 -9\nc c 0 0 2 -9\n")
    >>> _ = Path("panel.bed").write_bytes(bytes([0x6C, 0x1B, 0x01, 0b111000]))
    >>> genotypes = mm.read_genotypes("panel")
    >>> genotypes.read_calls(next(genotypes.iter_variants())).tolist()
    [[2, 1, 0]]
    """
    path = Path(source).expanduser()
    sample_path = Path(sample).expanduser() if sample else None
    match = _EXTENSION_PATTERN.search(path.name)
    # A .bim or .fam file does not determine the format, because it may accompany a .pgen file.
    extensions = [f".{match.lastgroup}"] if match and match.lastgroup else list(_FILESET_TYPES)
    filesets = []
    for prefix in _find_prefixes(path):
        existing = (extension for extension in extensions if Path(f"{prefix}{extension}").is_file())
        fileset = _FILESET_TYPES[next(existing, extensions[0])].from_prefix(prefix, sample_path)
        fileset.check_consistency()
        filesets.append(fileset)

    is_bgen = isinstance(filesets[0], BgenFileset)
    if sample and not is_bgen:
        raise InputError(
            "`sample` is for BGEN files. PLINK files list their samples in .fam or .psam.",
            parameter="sample",
        )
    name = _EXTENSION_PATTERN.sub("", path.name) or path.resolve().name
    return _FileGenotypes(name, "BGEN" if is_bgen else "PLINK", tuple(filesets))


def is_genotype_path(path: Path) -> bool:
    """Return whether `path` refers to genotypes, as opposed to a table."""
    return not path.is_file() or _EXTENSION_PATTERN.search(path.name) is not None


def _find_prefixes(path: Path) -> list[Path]:
    """Return the prefix of each fileset that `path` refers to, in natural order."""
    prefix = Path(_EXTENSION_PATTERN.sub("", str(path)))
    if any(Path(f"{prefix}{extension}").is_file() for extension in _FILESET_TYPES):
        return [prefix]

    directory = prefix.parent
    literals = re.split(_PLACEHOLDER_PATTERN, prefix.name)
    pattern = _CHROMOSOME_PATTERN.join(map(re.escape, literals))
    if path.is_dir():
        directory = path
        pattern = ".*"
    elif len(literals) == 1:
        pattern += rf"[._-]?(?:chr|c)?[._-]?{_CHROMOSOME_PATTERN}(?:[._-].*)?"
    stems = {
        file.stem
        for extension in _FILESET_TYPES
        for file in directory.glob(f"*{extension}")
        if re.fullmatch(pattern, file.stem, re.IGNORECASE)
    }
    if not stems:
        raise InputError(
            f"{path}: there is no such file, nor PLINK files (.bed or .pgen) or a .bgen with that "
            "prefix. Check the path."
        )

    sorted_stems = sorted(stems, key=lambda stem: (len(stem), stem))
    chromosome = rf"(?i)(?<![\d]){_CHROMOSOME_PATTERN}(?![a-z\d])"
    if len({re.sub(chromosome, "", stem) for stem in stems}) > 1:
        raise InputError(
            f"{path} holds several panels: {format_list(sorted_stems)}. Give the prefix of one."
        )
    return [directory / stem for stem in sorted_stems]


def _split_multiallelic(variants: pl.DataFrame) -> pl.DataFrame:
    """Give each alternative allele of a site a row, numbered from 1 in `allele`."""
    if not variants["effect_allele"].str.contains(",", literal=True).any():
        return variants.with_columns(allele=1)
    alleles = pl.col("effect_allele").str.split(",")
    return (
        variants.with_columns(alleles, allele=pl.int_ranges(1, alleles.list.len() + 1))
        .explode("effect_allele", "allele")
        .with_columns(pl.col("allele").fill_null(1))
    )


@dataclass(frozen=True, eq=False, repr=False)
class _FileGenotypes(Genotypes):
    name: str
    format: str
    filesets: tuple[Fileset, ...]

    @property
    def n_filesets(self) -> int:
        return len(self.filesets)

    @cached_property
    def sources(self) -> tuple[SourceFile, ...]:
        paths = (path for fileset in self.filesets for path in fileset.metadata_paths)
        return tuple(map(files.compute_source, paths))

    def compute_fingerprint(self) -> str:
        paths = (
            path
            for fileset in self.filesets
            for path in (fileset.genotype_path, *fileset.metadata_paths)
        )
        return repr([(str(path), path.stat().st_size, path.stat().st_mtime_ns) for path in paths])

    def iter_variants(
        self, query: VariantQuery | None = None, *, full: bool = False
    ) -> Iterator[pl.DataFrame]:
        schema = FULL_VARIANT_RECORD_SCHEMA if full else VARIANT_RECORD_SCHEMA
        for fileset_index, fileset in enumerate(self.filesets):
            for chunk in fileset.iter_variants(query, full=full):
                variants = _split_multiallelic(chunk.with_columns(part=fileset_index))
                yield variants.select(*schema).cast(schema)

    def read_samples(self, fileset_index: int) -> pl.DataFrame:
        return self.filesets[fileset_index].samples

    def has_dosages(self, fileset_index: int) -> bool:
        return self.filesets[fileset_index].has_dosages

    def read_packed_calls(self, variants: pl.DataFrame) -> PackedCalls:
        return self._get_fileset(variants).read_packed_calls(
            variants["index"].to_numpy(), variants["allele"].to_numpy()
        )

    def iter_dosages(
        self, variants: pl.DataFrame, chunk_size: int
    ) -> Iterator[NDArray[np.float32]]:
        return self._get_fileset(variants).iter_dosages(
            variants["index"].to_numpy(), variants["allele"].to_numpy(), chunk_size
        )

    def _get_fileset(self, variants: pl.DataFrame) -> Fileset:
        return self.filesets[variants["part"][0]]
