"""Reader of BGEN genotype probabilities. The second allele is the effect allele."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from multimorb.base.arrays import IntArray
from multimorb.base.errors import InputError
from multimorb.data.genotypes import MISSING_CALL, PackedCalls, pack_calls, round_dosages
from multimorb.data.name_matching import normalise_name
from multimorb.data.variants import VariantQuery
from multimorb.io.genotypes.fileset import Fileset, iter_slices, parse_samples, parse_variants
from multimorb.io.table.reader import DelimitedReader

_VARIANT_CHUNK_SIZE = 50_000
_VARIANT_COLUMNS = pl.Schema(dict.fromkeys(("CHROM", "ID", "POS", "REF", "ALT"), pl.String()))
#: The factor that scales a dosage to the diploid range, indexed by ploidy.
_DIPLOID_SCALE = np.array([np.nan, 2, 1], np.float32)
#: Cached readers are shared, and are not thread-safe.
_READER_LOCK = threading.Lock()
_ID_COLUMNS = ("id_2", "iid", "id")
_FAMILY_COLUMNS = ("id_1", "fid")
_HEADERLESS_COLUMNS = {1: ["IID"], 2: ["FID", "IID"]}


class BgenFileset(Fileset):
    """A .bgen file. `metadata_paths` holds its .sample file, if there is one."""

    has_dosages = True

    @classmethod
    def from_prefix(cls, prefix: Path, sample_path: Path | None) -> Self:
        """Locate the files. `sample_path` is used if there is no .sample file with this prefix."""
        if (adjacent_path := Path(f"{prefix}.sample")).is_file():
            sample_path = adjacent_path
        metadata_paths = (sample_path.absolute(),) if sample_path else ()
        return cls(Path(f"{prefix}.bgen").absolute(), metadata_paths)

    @cached_property
    def samples(self) -> pl.DataFrame:
        """The samples of the .sample file or, without one, those named in the .bgen file."""
        if self.metadata_paths:
            return _read_sample_file(self.metadata_paths[0])
        with self._convert_errors(), _open_reader(self.genotype_path) as reader:
            if not reader.header.has_sample_ids:
                raise InputError(
                    f"{self.genotype_path.name} has no sample ids. Pass its .sample file as "
                    "`sample`, or put that file beside it with the same prefix.",
                    parameter="sample",
                )
            return parse_samples({"IID": pl.Series(reader.samples, dtype=pl.String)})

    def check_consistency(self) -> None:
        """Raise `InputError` if the .sample file has a different number of samples."""
        with self._convert_errors(), _open_reader(self.genotype_path) as reader:
            n_samples = reader.header.nsamples
        if n_samples != len(self.samples):
            raise InputError(
                f"{self.genotype_path.name} has {n_samples:,} people, but "
                f"{self.metadata_paths[0].name} lists {len(self.samples):,}. One of them is from "
                "another fileset."
            )

    def iter_variants(self, query: VariantQuery | None, *, full: bool) -> Iterator[pl.DataFrame]:
        """Yield all variants; `query` does not filter a BGEN file."""
        with self._convert_errors(), _open_reader(self.genotype_path) as reader:
            records = map(_get_variant_fields, reader)
            n_read = 0
            while chunk := list(islice(records, _VARIANT_CHUNK_SIZE)):
                columns = pl.DataFrame(chunk, _VARIANT_COLUMNS, orient="row").to_dict()
                variants = parse_variants(columns, full=full)
                yield variants.with_columns(index=n_read + np.arange(len(chunk)))
                n_read += len(chunk)
            if n_read != reader.header.nvariants:
                raise ValueError(f"it ends after {n_read:,} variants")

    def read_packed_calls(self, indices: IntArray, alleles: IntArray) -> PackedCalls:
        """Return the dosages, rounded to hard calls."""
        chunks = self.iter_dosages(indices, alleles, self._variants_per_chunk)
        return np.vstack([pack_calls(round_dosages(dosages)) for dosages in chunks])

    def iter_dosages(
        self, indices: IntArray, alleles: IntArray, chunk_size: int
    ) -> Iterator[NDArray[np.float32]]:
        """Yield dosages. Haploid ones are doubled, and those of multiallelic sites are missing."""
        path = self.genotype_path
        for chunk in iter_slices(len(indices), chunk_size):
            with self._convert_errors(), _READER_LOCK:
                reader = _get_cached_reader(path, path.stat().st_mtime_ns)
                rows = [
                    _read_dosages(reader[index], len(self.samples))
                    for index in indices[chunk].tolist()
                ]
            dosages = np.array(rows)
            dosages[np.isnan(dosages)] = MISSING_CALL
            yield dosages

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        """Convert the errors of the bgen package to `InputError`."""
        try:
            yield
        except InputError:
            raise
        except (ValueError, IndexError, RuntimeError, OSError) as error:
            raise InputError(
                f"{self.genotype_path.name}: it is truncated, or is not a BGEN file ({error})."
            ) from error


def _read_sample_file(path: Path) -> pl.DataFrame:
    """Read an Oxford .sample file, or a headerless list of IID (as for SAIGE) or FID and IID."""
    reader = DelimitedReader.from_path(
        path,
        lambda name: normalise_name(name) in (*_ID_COLUMNS, *_FAMILY_COLUMNS),
        lambda n_columns: _HEADERLESS_COLUMNS.get(n_columns, ["-"] * n_columns),
    )
    head = reader.head
    id_column = head.find_column(*_ID_COLUMNS, "id_1")
    if id_column is None or not len(head):
        raise InputError(
            f"{path.name}: expected a .sample file with the column ID_1 or ID, or one id per line."
        )
    cells = reader.read().cells
    if head.find_column("id", "id_1") is not None and head.get_text(id_column)[0] == "0":
        cells = cells[1:]  # The second line of a .sample file has the columns' types.
    columns = {"IID": id_column, "SEX": head.find_column("sex")}
    if (family_column := head.find_column(*_FAMILY_COLUMNS)) != id_column:
        columns["FID"] = family_column
    return parse_samples(
        {name: cells[str(index)] for name, index in columns.items() if index is not None}
    )


def _get_variant_fields(variant: Any) -> tuple[str, ...]:
    """Return the fields of `_VARIANT_COLUMNS`."""
    reference, *alternatives = variant.alleles
    name = variant.rsid or variant.varid
    return variant.chrom, name, str(variant.pos), reference, ",".join(alternatives)


def _read_dosages(variant: Any, n_samples: int) -> NDArray[np.float32]:
    if len(variant.alleles) != 2:
        return np.full(n_samples, np.nan, np.float32)
    dosages = variant.alt_dosage
    ploidy = variant.ploidy
    if ploidy.min() < 2:
        return dosages * _DIPLOID_SCALE.take(ploidy, mode="clip")
    return dosages


def _open_reader(path: Path) -> Any:
    try:
        from bgen import BgenReader
    except ImportError as error:
        raise InputError(
            f"{path.name}: BGEN files need an extra. Run: pip install 'multimorb[bgen]'"
        ) from error
    return BgenReader(str(path), delay_parsing=True)


@lru_cache(maxsize=2)
def _get_cached_reader(path: Path, _modification_time: int) -> Any:
    """Return a shared reader. Without a .bgi index, a new reader must scan its entire file."""
    return _open_reader(path)
