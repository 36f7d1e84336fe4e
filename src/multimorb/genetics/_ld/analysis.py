"""Pairwise LD between named variants, and the search for their LD proxies."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_count, format_list
from multimorb.base.result import ColumnFormat, Provenance, Result
from multimorb.base.validation import DEFAULT_SEED, check_range
from multimorb.data.genotypes import VARIANT_RECORD_SCHEMA, Genotypes
from multimorb.data.variants import VariantQuery, format_variant_label, list_variant_names
from multimorb.genetics._ld.haplotypes import (
    LD_GROUP,
    HaplotypeMatrix,
    check_genotypes,
    find_ld_proxies,
    find_panel_variants,
)

MAX_QUERY_VARIANTS = 5_000


@dataclass(frozen=True, repr=False, eq=False)
class LdResult(Result):
    """Pairs of variants and their LD, from `genetics.ld` or `genetics.proxies`.

    Attributes
    ----------
    name
        Name of the main table: "ld" or "proxies".
    pairs
        Each pair of `snp` and `partner`, their `distance` in base pairs, and the haplotype
        correlation `r` and `r2` between `allele` and `partner_allele`.
    dropped
        The requested variants that are absent from the panel or monomorphic in it.
    """

    name: str
    pairs: pl.DataFrame
    dropped: pl.DataFrame

    _column_formats: ClassVar[Mapping[str, ColumnFormat]] = {
        "partner": ColumnFormat("Second variant"),
        "partner_allele": ColumnFormat("Second allele"),
        "distance": ColumnFormat("Distance (bp)"),
    }

    def tables(self) -> dict[str, pl.DataFrame]:
        """Return the pairs as the table `ld` or `proxies`, and the table `dropped`."""
        return {self.name: self.pairs, "dropped": self.dropped}

    def get_main_table(self) -> pl.DataFrame:
        """Return the pairs of variants."""
        return self.pairs

    def format_summary_line(self) -> str:
        """Return the number of pairs and the name of the panel."""
        return f"LD of {format_count(len(self.pairs), 'pair')} in {self.provenance.options['ld']}"


def ld(rsids: Iterable[str], *, ld: Genotypes) -> LdResult:
    """Compute the LD of every pair of variants that share a chromosome.

    r comes from maximum-likelihood haplotype frequencies among the founders of the panel.

    Parameters
    ----------
    rsids
        Names of at most 5,000 variants.
    ld
        LD reference panel.

    Returns
    -------
    LdResult
        One row for each pair, with r and r².

    Warns
    -----
    DataWarning
        If a variant is absent from the panel or monomorphic in it.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> rsids = biobank.variants["rsid"].head(3)
    >>> mm.genetics.ld(rsids, ld=genotypes).pairs["r2"].round(2).to_list()
    [0.9, 0.81, 0.89]
    """
    variants, excluded = _find_named_variants(rsids, ld)
    tables = []
    for group in variants.partition_by(LD_GROUP):
        first, second = np.triu_indices(len(group), 1)
        r = HaplotypeMatrix.from_panel(ld, group).compute_r(first, second)
        tables.append(_tabulate_pairs(group[first], group[second], r))
    provenance = _build_provenance("genetics ld", {}, ld, excluded)
    provenance.emit_warnings()
    return LdResult(provenance, "ld", pl.concat(tables), excluded)


def proxies(rsids: Iterable[str], *, ld: Genotypes, r2: float = 0.8, kb: float = 500) -> LdResult:
    """Find the LD proxies of variants in a reference panel.

    Parameters
    ----------
    rsids
        Names of at most 5,000 variants.
    ld
        LD reference panel.
    r2
        Minimum haplotype r² between a variant and its proxy.
    kb
        Maximum distance between a variant and its proxy, in kilobases.

    Returns
    -------
    LdResult
        One row for each variant and proxy. A variant's proxies are in descending order of r².

    Warns
    -----
    DataWarning
        If a variant is absent from the panel or monomorphic in it.

    Examples
    --------
    >>> import multimorb as mm
    >>> from multimorb.io.genotypes.plink import write_bed
    >>> biobank = mm.simulate.biobank(1, n_people=1000, n_variants=1000)
    >>> write_bed("cohort", biobank.variants, [biobank.calls], biobank.male)
    >>> genotypes = mm.read_genotypes("cohort")
    >>> rsid = biobank.variants["rsid"][0]
    >>> result = mm.genetics.proxies([rsid], ld=genotypes, r2=0.5)
    >>> result.pairs.height
    6
    """
    check_range("r2", r2, 0, 1)
    check_range("kb", kb, 0, 1_000_000)
    variants, excluded = _find_named_variants(rsids, ld)
    proxy_table = find_ld_proxies(ld, variants, r2, kb)
    pairs = _tabulate_pairs(variants[proxy_table["row"]], proxy_table, proxy_table["r"].to_numpy())
    provenance = _build_provenance("genetics proxies", {"r2": r2, "kb": kb}, ld, excluded)
    provenance.emit_warnings()
    return LdResult(provenance, "proxies", pairs, excluded)


def _find_named_variants(
    rsids: Iterable[str], panel: Genotypes
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the polymorphic variants `rsids` of `panel`, and each other name with a `reason`."""
    check_genotypes(panel)
    query = VariantQuery.from_rsids([rsids] if isinstance(rsids, str) else rsids)
    names = query.names.unique(maintain_order=True).to_frame("name")
    if not 1 <= len(names) <= MAX_QUERY_VARIANTS:
        raise InputError(
            f"`rsids` must name from 1 to {MAX_QUERY_VARIANTS:,} variants, not {len(names):,}.",
            parameter="rsids",
        )
    panel_variants = find_panel_variants(panel, query)
    matches = names.join(list_variant_names(panel_variants), "name", maintain_order="left_right")
    variants = panel_variants[matches["row"]].with_columns(rsid=matches["name"])
    polymorphic = variants.filter(pl.col("eaf").is_between(0, 1, "none"))
    if polymorphic.is_empty():
        raise InputError(
            f"{panel.name} has none of {format_list(names['name'])}, or they are monomorphic in it."
        )
    name = pl.col("name")
    reason = (
        pl.when(name.is_in(variants["rsid"].implode()))
        .then(pl.lit("the variant is monomorphic in the LD panel"))
        .otherwise(pl.lit("the variant is absent from the LD panel"))
    )
    excluded = names.filter(~name.is_in(polymorphic["rsid"].implode()))
    return polymorphic.select(*VARIANT_RECORD_SCHEMA), excluded.select(snp=name, reason=reason)


def _tabulate_pairs(first: pl.DataFrame, second: pl.DataFrame, r: FloatArray) -> pl.DataFrame:
    """Return the rows of `LdResult.pairs` for two aligned tables of variants."""
    return pl.DataFrame(
        {
            "snp": first.select(format_variant_label()).to_series(),
            "partner": second.select(format_variant_label()).to_series(),
            "allele": first["effect_allele"],
            "partner_allele": second["effect_allele"],
            "distance": (first["pos"] - second["pos"]).abs(),
            "r": r,
            "r2": r * r,
        },
        nan_to_null=True,
    )


def _build_provenance(
    command: str, options: dict[str, float], panel: Genotypes, excluded: pl.DataFrame
) -> Provenance:
    """Return the provenance of `command`, with a warning for each reason in `excluded`."""
    warnings = tuple(
        f"Excluded {format_count(len(variants), 'variant')} because {reason}: "
        f"{format_list(variants['snp'], max_items=5)}."
        for (reason,), variants in excluded.group_by("reason", maintain_order=True)
    )
    return Provenance(command, {"ld": panel.name, **options}, DEFAULT_SEED, panel.sources, warnings)
