"""The commands `mr mrclust`, `mr navmix` and `mr gaussian`."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import multimorb as mm
from multimorb.cli.mr.options import DEFAULT_TRAIT_OPTIONS, TraitOptions
from multimorb.cli.options import (
    DEFAULT_HARMONISATION_OPTIONS,
    DEFAULT_READER_OPTIONS,
    EffectsFile,
    HarmonisationOptions,
    ReaderOptions,
    StringList,
    split_commas,
)
from multimorb.cli.runner import RunOptions


def mrclust(
    effects: EffectsFile = None,
    /,
    *,
    max_k: int = 30,
    weights: Literal["first", "second"] = "first",
    n: float | None = None,
    traits: TraitOptions = DEFAULT_TRAIT_OPTIONS,
    harmonisation: HarmonisationOptions = DEFAULT_HARMONISATION_OPTIONS,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Cluster variants by their causal estimates for one outcome (MR-Clust).

    Parameters
    ----------
    effects
        Effects table. Without it, --exposure and --outcome name GWAS files.
    max_k
        Maximum number of clusters to compare.
    weights
        Order of the ratio estimates' variances. The published model is first-order; second-order
        weights account for sampling error in the exposure effects.
    n
        Sample size of the outcome. A cluster's effect is classified as null if its p-value exceeds
        0.1 / ln(n).
    """
    with run.start_run(traits.get_input_paths(effects), harmonisation):
        table = traits.read_effects(effects, harmonisation, reader_options, run)
        result = mm.mr.mrclust(
            table,
            max_k=max_k,
            weights=weights,
            n=n,
            **traits.to_keywords(effects),
            **run.seeded_options,
        )
        run.save_result(result)


def navmix(
    effects: EffectsFile = None,
    /,
    *,
    z: Path | None = None,
    k: int | None = None,
    max_k: int = 10,
    noise: Annotated[bool, Parameter(negative="--no-noise")] = True,
    ratios: bool = False,
    starts: int = 5,
    n: float | None = None,
    traits: TraitOptions = DEFAULT_TRAIT_OPTIONS,
    harmonisation: HarmonisationOptions = DEFAULT_HARMONISATION_OPTIONS,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Cluster variants by the direction of their effects on two or more traits (NAvMix).

    Parameters
    ----------
    effects
        Effects table. Without it or --z, --exposure and --outcome name GWAS files.
    z
        Variant-by-trait matrix of z statistics. They must refer to the exposure-increasing allele,
        unless --exposure names a column.
    k
        Number of clusters. By default, the number with the highest BIC.
    max_k
        Maximum number of clusters to compare.
    noise
        Include a uniform noise component, whose variants are labelled as junk. On by default.
    ratios
        Cluster ratio estimates instead of z statistics.
    starts
        Number of k-means initialisations for each number of clusters.
    n
        Smallest sample size among the outcomes. A cluster's effect is classified as null if its
        p-value exceeds 0.1 / ln(n).
    """
    table_path = z or effects
    with run.start_run(traits.get_input_paths(table_path), harmonisation):
        if z and effects:
            raise mm.InputError("Pass either an effects table or --z, not both.")
        if z:
            harmonisation.check_unused_for_table()
            table = mm.read_z(z, exposure=traits.exposure)
        else:
            table = traits.read_effects(effects, harmonisation, reader_options, run)
        result = mm.mr.navmix(
            table,
            k=k,
            max_k=max_k,
            noise=noise,
            ratios=ratios,
            starts=starts,
            n=n,
            **traits.to_keywords(table_path),
            **run.seeded_options,
        )
        run.save_result(result)


def gaussian(
    effects: EffectsFile = None,
    /,
    *,
    k: int | None = None,
    max_k: int = 9,
    noise: bool = False,
    covariance: StringList = None,
    paper: bool = False,
    n: float | None = None,
    traits: TraitOptions = DEFAULT_TRAIT_OPTIONS,
    harmonisation: HarmonisationOptions = DEFAULT_HARMONISATION_OPTIONS,
    reader_options: ReaderOptions = DEFAULT_READER_OPTIONS,
    run: RunOptions,
) -> None:
    """Cluster variants by a Gaussian mixture model of their ratio estimates.

    Parameters
    ----------
    effects
        Effects table. Without it, --exposure and --outcome name GWAS files.
    k
        Number of clusters. By default, the number with the highest BIC.
    max_k
        Maximum number of clusters to compare.
    noise
        Include a uniform noise component, whose variants are labelled as junk.
    covariance
        Covariance families to compare, by their names in mclust: EII, VII, EEI, VVI, EEE or VVV.
        The default is the last four.
    paper
        Compare all six covariance families, as mclust does. The result then depends on the
        outcomes' units.
    n
        Smallest sample size among the outcomes. A cluster's effect is classified as null if its
        p-value exceeds 0.1 / ln(n).
    """
    with run.start_run(traits.get_input_paths(effects), harmonisation):
        table = traits.read_effects(effects, harmonisation, reader_options, run)
        result = mm.mr.gaussian(
            table,
            k=k,
            max_k=max_k,
            noise=noise,
            covariance=split_commas(covariance),
            paper=paper,
            n=n,
            **traits.to_keywords(effects),
            **run.seeded_options,
        )
        run.save_result(result)
