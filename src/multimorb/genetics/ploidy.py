"""The ploidy of each sample on the autosomes, the pseudoautosomal regions, X, Y and MT.

The rules follow PLINK 2. Genotype files code every call from 0 to 2, regardless of ploidy.
"""

from typing import NamedTuple, Self

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, FloatArray
from multimorb.genetics.genotype_blocks import DosageSums

DIPLOID = "diploid"
#: "X", "Y" or "MT"; or `DIPLOID` for the autosomes, the pseudoautosomal regions and scaffolds.
CHROMOSOME_TYPE = (
    pl.when(pl.col("chrom").is_in(["X", "Y", "MT"]) & ~pl.col("is_par"))
    .then("chrom")
    .otherwise(pl.lit(DIPLOID))
    .alias("chromosome_type")
)


class Ploidy(NamedTuple):
    """Masks of the samples with two copies of a chromosome, and with one. The others have none."""

    diploid: BoolArray
    haploid: BoolArray

    @classmethod
    def from_samples(cls, samples: pl.DataFrame, chromosome_type: str) -> Self:
        """Derive the masks from the column `male`. A sample of unknown sex counts as female."""
        male = samples["male"].to_numpy()
        empty_mask = np.zeros_like(male)
        masks = {
            DIPLOID: (~empty_mask, empty_mask),
            "X": (~male, male),
            "Y": (empty_mask, male),
            "MT": (empty_mask, ~empty_mask),
        }
        return cls(*masks[chromosome_type])

    @property
    def present(self) -> BoolArray:
        """The mask of the samples that have the chromosome."""
        return self.diploid | self.haploid


def get_chromosome_type(variants: pl.DataFrame) -> str:
    """Return the `CHROMOSOME_TYPE` of the first of `variants`."""
    return variants.head(1).select(CHROMOSOME_TYPE).item()


def get_max_dosage(chromosome_type: str) -> int:
    """Return the largest dosage in a regression or a score. On X, males are coded 0 or 2."""
    return 1 if chromosome_type in ("Y", "MT") else 2


def compute_allele_frequency(diploid: DosageSums, haploid: DosageSums | None = None) -> FloatArray:
    """Return the effect allele frequency among the called chromosomes; NaN if there are none."""
    allele_count = diploid.total
    chromosome_count = 2 * diploid.n
    if haploid is not None:
        allele_count = allele_count + haploid.total / 2
        chromosome_count = chromosome_count + haploid.n
    return allele_count / np.where(chromosome_count > 0, chromosome_count, np.nan)
