"""Reader of the HDF5 LD references of PRS-CS, such as ldblk_1kg_eur."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.base.errors import InputError
from multimorb.base.result import SourceFile
from multimorb.data.ld_blocks import LdBlocks
from multimorb.data.name_matching import normalise_name
from multimorb.io import files
from multimorb.io.table.reader import MAX_VARIANTS, open_table
from multimorb.io.variant_parsing import normalise_alleles, normalise_chromosomes, parse_positions

_SNPINFO_COLUMNS = ("chr", "snp", "bp", "a1", "a2", "maf")


def is_ld_blocks(path: Path) -> bool:
    """Return whether `path` is the directory of a PRS-CS reference, rather than a panel."""
    return path.is_dir() and any((*path.glob("snpinfo*"), *path.glob("*.hdf5")))


def is_prs_cs_input(path: Path) -> bool:
    """Return whether a GWAS has exactly the columns of PRS-CS's input, where A1 has the effect."""
    names = open_table(path, _is_snpinfo_column).head.names
    header = " ".join(map(normalise_name, names))
    return re.fullmatch("snp a1 a2 (beta|or) (se|p)", header) is not None


def read_ld_blocks(source: str | os.PathLike[str]) -> LdBlocks:
    r"""Open an LD reference in the format of PRS-CS. Its matrices are read on demand.

    Parameters
    ----------
    source
        A directory, such as ldblk_1kg_eur, with one `snpinfo_*` file and a `*_chrN.hdf5` file for
        each chromosome.

    Returns
    -------
    LdBlocks
        Input for the `ld` parameter of `genetics.prs`.

    Examples
    --------
    >>> from pathlib import Path
    >>> import h5py
    >>> import multimorb as mm
    >>> Path("ldblk").mkdir()
    >>> _ = Path("ldblk/snpinfo_toy").write_text(
    ...     "CHR SNP BP A1 A2 MAF\n1 rs1 1000 A G 0.2\n1 rs2 2000 C T 0.3\n"
    ... )
    >>> with h5py.File("ldblk/toy_chr1.hdf5", "w") as file:
    ...     file["blk_1/snplist"] = [b"rs1", b"rs2"]
    ...     file["blk_1/ldblk"] = [[1.0, 0.5], [0.5, 1.0]]
    >>> reference = mm.read_ld_blocks("ldblk")
    >>> rows, ld = next(reference.iter_blocks(reference.read_variants()))
    >>> ld.tolist()
    [[1.0, 0.5], [0.5, 1.0]]
    """
    directory = Path(source).expanduser().absolute()
    snpinfo_paths = list(directory.glob("snpinfo*"))
    block_paths = {}
    for path in directory.glob("*.hdf5"):
        if match := re.search(r"chr(\d+)\.hdf5$", path.name):
            block_paths[match[1]] = path
    if len(snpinfo_paths) != 1 or not block_paths:
        raise InputError(
            f"{directory} must contain one snpinfo file and the chrN.hdf5 files of PRS-CS, as "
            "ldblk_1kg_eur does."
        )
    return _Hdf5Blocks(directory.name, snpinfo_paths[0], block_paths)


def _is_snpinfo_column(name: str) -> bool:
    return normalise_name(name) in _SNPINFO_COLUMNS


@dataclass(frozen=True, eq=False, repr=False)
class _Hdf5Blocks(LdBlocks):
    """A list of variants at `snpinfo_path`, and an HDF5 file in `block_paths` per chromosome."""

    name: str
    snpinfo_path: Path
    block_paths: dict[str, Path]

    @property
    def sources(self) -> tuple[SourceFile, ...]:
        return (files.compute_source(self.snpinfo_path),)

    def read_variants(self) -> pl.DataFrame:
        table = open_table(self.snpinfo_path, _is_snpinfo_column).read(MAX_VARIANTS)
        columns = {
            name: column
            for name in _SNPINFO_COLUMNS
            if (column := table.find_column(name)) is not None
        }
        if len(columns) < len(_SNPINFO_COLUMNS) or not len(table):
            table.raise_error(
                f"The table needs rows with CHR, SNP, BP, A1, A2 and MAF. {table.format_header()}"
            )
        rsids = table.get_text(columns["snp"])
        chromosomes = table.get_text(columns["chr"])
        incomplete_rows = ((rsids == "") | (chromosomes == "")).arg_true()
        if len(incomplete_rows):
            table.raise_error("Each row needs its CHR and SNP.", incomplete_rows[0])
        return pl.select(
            rsid=rsids,
            aliases=pl.lit(None, pl.String),
            chrom=normalise_chromosomes(chromosomes),
            pos=parse_positions(table.get_text(columns["bp"])),
            effect_allele=normalise_alleles(table.get_text(columns["a1"])),
            other_allele=normalise_alleles(table.get_text(columns["a2"])),
            eaf=table.parse_finite_numbers([columns["maf"]])[:, 0],
        )

    def iter_blocks(self, variants: pl.DataFrame) -> Iterator[tuple[IntArray, FloatArray]]:
        import h5py

        chrom = variants["chrom"][0]
        path = self.block_paths.get(chrom)
        if path is None:
            raise InputError(
                f"{self.name} lists variants on chromosome {chrom}, but has no file for it."
            )
        unassigned_rows = {rsid.encode(): row for row, rsid in enumerate(variants["rsid"])}
        try:
            with h5py.File(path, "r") as file:
                for key in sorted(file, key=lambda key: (len(key), key)):
                    rsids = file[key]["snplist"][()]
                    rows = np.array([unassigned_rows.pop(rsid, -1) for rsid in rsids], np.int64)
                    indices = np.flatnonzero(rows >= 0)
                    if not len(indices):
                        continue
                    ld = file[key]["ldblk"][()][np.ix_(indices, indices)]
                    if not np.isfinite(ld).all():
                        raise ValueError(f"{key} has missing values")
                    yield rows[indices], (ld + ld.T) / 2
        except (OSError, LookupError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(
                f"{path.name}: the file is truncated, or is not a PRS-CS LD reference ({error})."
            ) from error
