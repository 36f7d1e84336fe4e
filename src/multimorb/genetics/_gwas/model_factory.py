"""Construction of a study's linear and logistic models for the samples of one fileset."""

from dataclasses import dataclass

import numpy as np

from multimorb.base.arrays import IntArray
from multimorb.genetics._gwas.design import AssociationStudy
from multimorb.genetics._gwas.linear import LinearModel
from multimorb.genetics._gwas.logistic import FirthPolicy, LogisticModel
from multimorb.genetics._gwas.models import AssociationModel
from multimorb.genetics.genotype_blocks import SampleMask


@dataclass(frozen=True, eq=False)
class ModelFactory:
    """A factory of the association models of a study.

    Attributes
    ----------
    study
        The samples, traits and covariates.
    firth
        When a logistic model applies Firth's penalty.
    use_lrt
        Whether a logistic model uses the likelihood ratio test where the Wald test is
        anti-conservative.
    """

    study: AssociationStudy
    firth: FirthPolicy
    use_lrt: bool

    def build_model(
        self, trait_indices: list[int], study_rows: IntArray, *, adjust_for_sex: bool = False
    ) -> AssociationModel | None:
        """Return the model of one group from `group_traits`, or None if it has no samples.

        `study_rows` has the row in the study of each sample of the fileset, or -1 to omit it.
        """
        traits = [self.study.traits[index] for index in trait_indices]
        samples = SampleMask((study_rows >= 0) & traits[0].is_observed[study_rows])
        rows = study_rows[samples.indices]
        if not len(rows):
            return None
        covariates = self.study.covariates.columns
        if adjust_for_sex:
            sex_indicators = self.study.samples.select("male", "female").to_numpy()
            covariates = np.column_stack([covariates, sex_indicators])
        if not np.array_equal(rows, np.arange(len(covariates))):
            covariates = covariates[rows]
        values = np.array([trait.values[rows] for trait in traits]).T
        if traits[0].is_binary:
            return LogisticModel.from_arrays(
                samples, covariates, values[:, 0], self.firth, use_lrt=self.use_lrt
            )
        return LinearModel.from_arrays(samples, covariates, values)
