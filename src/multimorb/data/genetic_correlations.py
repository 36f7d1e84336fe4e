"""Genetic correlations of many traits with a few focal traits, such as an exposure and outcome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from multimorb.base.arrays import FloatArray
from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list
from multimorb.base.result import SourceFile
from multimorb.base.validation import check_type
from multimorb.data.name_matching import normalise_name


@dataclass(frozen=True, eq=False)
class GeneticCorrelations:
    """Genetic correlations between traits, as returned by `multimorb.read_rg`.

    Attributes
    ----------
    values
        Genetic correlation as `values[focal_trait][other_trait]`. An estimate may exceed 1 in
        absolute value.
    source
        The file that the correlations were read from, if any.
    """

    values: Mapping[str, Mapping[str, float]]
    source: SourceFile | None = None

    def get_correlations(self, trait: str, others: Sequence[str]) -> FloatArray:
        """Return the genetic correlation of `trait` with each of `others`, or NaN if missing."""
        rg_by_name = {
            normalise_name(other): rg
            for focal_trait, correlations in self.values.items()
            if normalise_name(focal_trait) == normalise_name(trait)
            for other, rg in correlations.items()
        }
        return np.array([rg_by_name.get(normalise_name(other), np.nan) for other in others], float)


def build_rg_matrix(
    rg: GeneticCorrelations | None, focal_traits: Sequence[str], traits: Sequence[str]
) -> FloatArray:
    """Return the (focal traits, traits) matrix of genetic correlations, with NaN where missing.

    Raise `InputError` if `rg` is not None but contains none of the pairs.
    """
    if rg is None:
        return np.full((len(focal_traits), len(traits)), np.nan)
    check_type("rg", rg, GeneticCorrelations, "GeneticCorrelations from multimorb.read_rg")
    matrix = np.array([rg.get_correlations(trait, traits) for trait in focal_traits])
    if np.isnan(matrix).all():
        source_name = rg.source.name if rg.source else "`rg`"
        raise InputError(
            f"{source_name} has no genetic correlation of "
            f"{format_list(focal_traits, conjunction='or')} with any of these traits "
            f"({format_list(traits, max_items=3)}). It needs a column of trait names and the "
            f"column rg_{focal_traits[0]}. It has values for "
            f"{format_list(rg.values, max_items=5)}.",
            parameter="rg",
        )
    return matrix
