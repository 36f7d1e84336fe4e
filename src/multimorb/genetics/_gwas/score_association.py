"""Association of polygenic scores with traits, by the regression models of a GWAS."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from multimorb.base.arrays import FloatArray
from multimorb.genetics._gwas.design import AssociationStudy, group_traits
from multimorb.genetics._gwas.model_factory import ModelFactory
from multimorb.genetics._gwas.models import STATUS_NOTES, FitStatus, VariantFits
from multimorb.genetics._gwas.phenotypes import GwasTrait
from multimorb.genetics.genotype_blocks import DosageBlock
from multimorb.numerics.inference import compute_wald_columns
from multimorb.numerics.multiple_testing import adjust_benjamini_hochberg

_SCORE_NOTES = STATUS_NOTES | {
    FitStatus.MONOMORPHIC: "the score does not vary",
    FitStatus.COLLINEAR: "the score is collinear with the covariates",
}


def compute_score_associations(
    scores: FloatArray, score_names: Sequence[str], study: AssociationStudy
) -> pl.DataFrame:
    """Return the effect on each trait of one standard deviation of each of the (N, S) `scores`.

    The table has a row for each score and trait. `fdr_p` is adjusted over all of its tests.
    """
    sd = scores.std(axis=0, ddof=1)
    is_constant = sd <= 1e-12 * abs(scores).max(axis=0)
    # A block reads negative values as missing, so the scores are shifted to start at zero.
    scaled_scores = (scores - scores.min(axis=0)) / np.where(is_constant, np.inf, sd)
    block = DosageBlock(scaled_scores.T.copy())

    model_factory = ModelFactory(study, "if-needed", use_lrt=False)
    tables_by_trait = {}
    for trait_indices in group_traits(study.traits):
        model = model_factory.build_model(trait_indices, np.arange(len(scores)))
        assert model is not None
        fits = model.fit(block)
        for column, index in enumerate(trait_indices):
            tables_by_trait[index] = _tabulate_fits(
                fits, column, score_names, study.traits[index], study.covariates.n_columns
            )
    table = pl.concat(tables_by_trait[index] for index in range(len(study.traits)))
    table = table.sort(pl.col("score").cast(pl.Enum(score_names)), maintain_order=True)
    tested_rows = table["p"].is_not_null().arg_true()
    adjusted_p = adjust_benjamini_hochberg(table["p"][tested_rows].to_numpy())
    return table.with_columns(table["fdr_p"].scatter(tested_rows, adjusted_p))


def _tabulate_fits(
    fits: VariantFits, column: int, score_names: Sequence[str], trait: GwasTrait, n_covariates: int
) -> pl.DataFrame:
    """Return the rows for `trait`, whose results are in `column` of `fits`; `fdr_p` is null."""
    df = fits.sums.n.astype(float) - n_covariates - 2
    beta = fits.beta[:, column]
    se = fits.se[:, column]
    wald = compute_wald_columns(beta, se, None if trait.is_binary else df)
    missing = np.full(len(df), np.nan)
    if trait.is_binary:
        partial_r2 = missing
        odds_ratio, low, high = np.exp([wald["beta"], wald["ci_low"], wald["ci_high"]])
    else:
        t_squared = (wald["beta"] / wald["se"]) ** 2
        partial_r2 = t_squared / (t_squared + df)
        odds_ratio = low = high = missing
    notes = pl.Series(list(_SCORE_NOTES.values()), dtype=pl.String)
    columns = {
        "score": score_names,
        "trait": trait.name,
        "n_people": fits.sums.n,
        **wald,
        "fdr_p": missing,
        "explained": partial_r2,
        "odds_ratio": odds_ratio,
        "or_ci_low": low,
        "or_ci_high": high,
        "note": notes.gather(fits.status[:, column]),
    }
    return pl.DataFrame(columns, nan_to_null=True)
