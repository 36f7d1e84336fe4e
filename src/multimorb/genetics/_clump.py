"""LD clumping of GWAS summary statistics, as by PLINK 1.9's `--clump`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import polars as pl

from multimorb.base.formatting import format_count
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range
from multimorb.data.genotypes import Genotypes
from multimorb.data.sumstats import STANDARD_COLUMNS, Sumstats
from multimorb.genetics._ld.haplotypes import check_genotypes
from multimorb.genetics.lead_variants import clump_by_ld, keep_strongest_allele
from multimorb.genetics.significant_variants import check_sumstats, read_significant_variants


@dataclass(frozen=True, repr=False, eq=False)
class ClumpResult(Result):
    """The lead variants of a GWAS, from `genetics.clump`.

    Attributes
    ----------
    trait
        Name of the trait.
    leads
        The summary statistics of each lead variant. `claimed` is the number of other significant
        variants in its clump.
    dropped
        Each excluded variant with its `reason`. If the input has over 10,000 rows, only significant
        variants are listed.
    counts
        Number of input rows for each exclusion reason, then the number of leads.
    """

    trait: str
    leads: pl.DataFrame
    dropped: pl.DataFrame
    counts: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "fate": ColumnFormat("Status"),
        "claimed": ColumnFormat("Clumped variants"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the tables `leads`, `dropped` and `counts`."""
        return {"leads": self.leads, "dropped": self.dropped.drop("cause"), "counts": self.counts}

    def get_main_table(self) -> pl.DataFrame:
        """Return the number of rows by exclusion reason."""
        return self.counts

    def format_summary_line(self) -> str:
        """Return the number of lead variants and the name of the trait."""
        return f"{format_count(len(self.leads), 'lead variant')} for {self.trait}"


def clump(
    sumstats: Sumstats,
    *,
    ld: Genotypes,
    p: float = 5e-8,
    r2: float = 0.001,
    kb: float = 10_000,
    keep_absent: bool = False,
) -> ClumpResult:
    """Select independent significant variants by LD clumping, as PLINK 1.9's `--clump` does.

    In ascending order of p-value, each variant that is not yet in a clump becomes a lead variant,
    and the variants in LD with it join its clump. r² comes from maximum-likelihood haplotype
    frequencies among the founders of the panel.

    Parameters
    ----------
    sumstats
        GWAS summary statistics. Variant names or positions, and p-values, are sufficient.
    ld
        LD reference panel of the same ancestry as the GWAS.
    p
        Maximum p-value of a significant variant.
    r2
        Minimum r² with a lead variant at which a variant joins its clump.
    kb
        Maximum distance from a lead variant to a member of its clump, in kilobases.
    keep_absent
        Whether to retain a variant that is absent from the panel, if it is over 1,000 kb from every
        other retained variant or has no position.

    Returns
    -------
    ClumpResult
        The lead variants, and the reason for excluding each other variant.

    Warns
    -----
    DataWarning
        If many variants or an entire chromosome are absent from the panel, or if the panel is on
        another genome build.

    References
    ----------
    - Purcell S, Neale B, Todd-Brown K, et al. (2007). PLINK: a tool set for whole-genome
      association and population-based linkage analyses. American Journal of Human Genetics 81,
      559–575.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> gwas = mm.genetics.gwas(genotypes, pheno=mm.read_phenotypes(biobank.pheno))
    >>> result = mm.genetics.clump(gwas.sumstats("mood"), ld=genotypes, r2=0.1)
    >>> result.format_summary_line()
    '3 lead variants for mood'
    """
    check_sumstats(sumstats)
    options = validate_clump_options(ld, p, r2, kb) | {"keep_absent": keep_absent}
    significant, row_filter = read_significant_variants(sumstats, p)
    leads, _ = clump_by_ld(significant, row_filter, sumstats, ld, r2, kb, keep_absent=keep_absent)
    leads = keep_strongest_allele(leads, row_filter)

    provenance = Provenance(
        command="genetics clump",
        options=options | sumstats.description.recorded_options,
        seed=DEFAULT_SEED,
        inputs=(*filter(None, [sumstats.get_source()]), *ld.sources),
        warnings=tuple(row_filter.warnings),
    )
    provenance.emit_warnings()
    columns = [*STANDARD_COLUMNS, *sumstats.description.extra_columns, "claimed"]
    return ClumpResult(
        provenance,
        trait=sumstats.name,
        leads=leads.with_columns(rsid="snp").select(columns),
        dropped=row_filter.list_excluded(leads),
        counts=row_filter.tabulate_counts(len(leads), "kept as a lead"),
    )


def validate_clump_options(
    ld: Genotypes | None, p: float, r2: float, kb: float
) -> dict[str, object]:
    """Check the clumping options, and return them in the form that `run.json` records."""
    if ld is not None:
        check_genotypes(ld)
    check_range("p", p, 0, 1)
    check_range("r2", r2, 0, 1)
    check_range("kb", kb, 0, 1_000_000)
    return {"ld": None if ld is None else ld.name, "p": p, "r2": r2, "kb": kb}
