"""Logistic regression of one binary trait on each variant, with optional Firth correction."""

from dataclasses import dataclass
from typing import Any, Literal, Self, get_args

import numpy as np
from numpy.typing import NDArray

from multimorb.base.arrays import FloatArray, IntArray
from multimorb.genetics._gwas.covariates import centre_columns, compute_orthonormal_basis
from multimorb.genetics._gwas.models import FitStatus, VariantFits, classify_untestable
from multimorb.genetics.genotype_blocks import DosageSums, GenotypeBlock, SampleMask, SampleMatrix
from multimorb.numerics.inference import compute_neg_log10_p
from multimorb.numerics.regression import compute_inverse_root

FirthPolicy = Literal["never", "if-needed", "always"]

#: The Wald test is anti-conservative if few minor alleles are expected in a rare outcome. The
#: likelihood ratio test (LRT) replaces it above this |z|, if the rarer outcome's fraction of the
#: samples and its expected number of minor alleles are both below their limits.
LRT_MIN_Z = 2.5
LRT_MAX_OUTCOME_FRACTION = 0.25
LRT_MAX_EXPECTED_COPIES = 1000
#: A sample with a smaller residual under the null model is perfectly predicted, and uninformative.
_MIN_INFORMATIVE_RESIDUAL = 1e-7
_MAX_NULL_ITERATIONS = 100
_DOSAGES_PER_CHUNK = 2**19


@dataclass(frozen=True, eq=False)
class LogisticModel:
    """A logistic model of one binary trait with q covariate columns, including the intercept.

    Attributes
    ----------
    samples
        The samples in the model, among the N of a fileset.
    cases
        The cases among `samples`.
    informative
        The `samples` whose outcome the covariates do not predict perfectly.
    null_model : (tiles, q + 5, tile size)
        The fit without a variant, for the `informative` samples, as `_logistic_kernels` takes it.
    weighted_basis : (N, q)
        The covariate basis multiplied by the null weights.
    score_contributions : (N, q)
        The covariate basis multiplied by the null residuals.
    firth
        When to apply Firth's penalty.
    use_lrt
        Whether to use the likelihood ratio test where the Wald test is anti-conservative.
    """

    samples: SampleMask
    cases: SampleMask
    informative: SampleMask
    null_model: FloatArray
    weighted_basis: SampleMatrix
    score_contributions: SampleMatrix
    firth: FirthPolicy
    use_lrt: bool

    @classmethod
    def from_arrays(
        cls,
        samples: SampleMask,
        covariates: FloatArray,
        y: FloatArray,
        firth: FirthPolicy,
        *,
        use_lrt: bool,
    ) -> Self:
        """Fit the null model to the (n, C) `covariates` and (n,) 0/1 outcomes `y` of `samples`."""
        from multimorb.genetics._gwas import _logistic_kernels as kernels  # Numba imports slowly.
        from multimorb.genetics._gwas._linear_kernels import TILE_SIZE

        design = np.column_stack([np.ones(len(y)), centre_columns(covariates)])
        eta = _fit_null_model(design, y)
        mu = 1 / (1 + np.exp(-eta))
        is_informative = abs(y - mu) > _MIN_INFORMATIVE_RESIDUAL
        residuals = (y - mu)[is_informative]
        weights = (mu * (1 - mu))[is_informative]
        basis = compute_orthonormal_basis(design[is_informative], weights)

        n, q = basis.shape
        n_tiles = -(-n // TILE_SIZE)
        rows = np.zeros((q + kernels.N_NULL_ROWS, n_tiles * TILE_SIZE))
        rows[:q, :n] = basis.T
        rows[kernels.OFFSET, :n] = eta[is_informative]
        rows[kernels.OUTCOME, :n] = y[is_informative]
        rows[kernels.IS_SAMPLE, :n] = 1
        rows[kernels.RESIDUAL, :n] = residuals
        rows[kernels.WEIGHT, :n] = weights

        informative = SampleMask(_expand_to_fileset(is_informative, samples))
        return cls(
            samples=samples,
            cases=SampleMask(_expand_to_fileset(y == 1, samples)),
            informative=informative,
            null_model=rows.reshape(len(rows), -1, TILE_SIZE).transpose(1, 0, 2).copy(),
            weighted_basis=SampleMatrix(_expand_to_fileset(basis * weights[:, None], informative)),
            score_contributions=SampleMatrix(
                _expand_to_fileset(basis * residuals[:, None], informative)
            ),
            firth=firth,
            use_lrt=use_lrt,
        )

    @property
    def n_covariates(self) -> int:
        """The number q of covariate columns, including the intercept."""
        return self.weighted_basis.values.shape[1]

    def fit(self, block: GenotypeBlock) -> VariantFits:
        """Fit each variant of `block`, and apply the Wald or the likelihood ratio test."""
        from multimorb.genetics._gwas import _logistic_kernels as kernels

        sums = block.compute_sums(self.samples)
        n_cases = block.compute_sums(self.cases).n
        status = classify_untestable(sums, (sums.n - self.n_covariates - 1).astype(float))
        is_outcome_determined = (n_cases == 0) | (n_cases == sums.n) | (self.n_covariates == 0)
        status[(status == FitStatus.WALD) & is_outcome_determined] = FitStatus.TRAIT_EXPLAINED

        output = np.zeros((len(block), kernels.N_OUTPUT_COLUMNS))
        testable = np.flatnonzero(status == FitStatus.WALD)
        if len(testable):
            testable_block = block
            if len(testable) < len(block):
                testable_block = block.select_variants(testable)
            testable_sums = DosageSums._make(values[testable] for values in sums)
            output[testable] = self._run_kernel(testable_block, testable_sums, n_cases[testable])
            status[testable] = self._classify_fits(output[testable])

        is_tested = status < FitStatus.TOO_FEW_SAMPLES
        beta = np.where(is_tested, output[:, kernels.BETA], np.nan)
        se = np.where(is_tested, output[:, kernels.SE], np.nan)
        lrt_statistic = output[:, kernels.LRT_STATISTIC]
        z = np.where(lrt_statistic != 0, np.sqrt(np.maximum(lrt_statistic, 0)), beta / se)
        neg_log10_p = compute_neg_log10_p(z)
        return VariantFits(
            beta[:, None], se[:, None], neg_log10_p[:, None], status[:, None], sums, n_cases
        )

    def _run_kernel(self, block: GenotypeBlock, sums: DosageSums, n_cases: IntArray) -> FloatArray:
        """Return the output of `_logistic_kernels.fit_variants` for the variants of `block`."""
        from multimorb.genetics._gwas import _logistic_kernels as kernels

        q = self.n_covariates
        projections = block.matmul(self.weighted_basis).copy()
        initial_coefficients = np.zeros((len(block), q + 1))
        if (sums.n < len(self.samples.indices)).any():
            # The projection imputes a missing call by the mean. The fit omits that sample, so its
            # score contribution is subtracted from the null model's score of zero.
            missing_weights = block.matmul(self.weighted_basis, missing_indicator=True)
            projections += (sums.total / sums.n)[:, None] * missing_weights
            missing_scores = block.matmul(self.score_contributions, missing_indicator=True)
            initial_coefficients[:, :q] = -missing_scores
        lrt_min_z = self._compute_lrt_thresholds(sums, n_cases)
        total_weight = self.null_model[:, kernels.WEIGHT].sum()

        n_tiles, _, tile_size = self.null_model.shape
        n_informative = len(self.informative.indices)
        chunk_size = max(1, _DOSAGES_PER_CHUNK // len(self.samples.mask))
        dosage_buffer = np.zeros((chunk_size, n_tiles * tile_size), np.float32)
        variant_buffer = np.empty((2, n_tiles, tile_size))
        workspace = np.empty((q + 1 + kernels.N_WORKSPACE_ROWS, tile_size))
        factors = np.zeros((2, q + 2, q + 1))
        output = np.zeros((len(block), kernels.N_OUTPUT_COLUMNS))
        for start in range(0, len(block), chunk_size):
            rows = slice(start, start + chunk_size)
            dosages = block.select_variants(rows).to_array()
            if n_informative < dosages.shape[1]:
                dosages = dosages.take(self.informative.indices, axis=1)
            dosage_buffer[: len(dosages), :n_informative] = dosages
            kernels.fit_variants(
                self.null_model,
                dosage_buffer[: len(dosages)],
                projections[rows],
                initial_coefficients[rows],
                lrt_min_z[rows],
                total_weight,
                get_args(FirthPolicy).index(self.firth),
                variant_buffer,
                workspace,
                factors,
                output[rows],
            )
        return output

    def _compute_lrt_thresholds(self, sums: DosageSums, n_cases: IntArray) -> FloatArray:
        """Return the |z| above which each variant gets the likelihood ratio test, or infinity."""
        outcome_fraction = np.minimum(n_cases, sums.n - n_cases) / sums.n
        minor_allele_count = np.minimum(sums.total, abs(2 * sums.n - sums.total))
        is_sparse = (outcome_fraction < LRT_MAX_OUTCOME_FRACTION) & (
            outcome_fraction * minor_allele_count < LRT_MAX_EXPECTED_COPIES
        )
        return np.where(is_sparse & self.use_lrt, LRT_MIN_Z, np.inf)

    def _classify_fits(self, output: FloatArray) -> IntArray:
        """Return the `FitStatus` of each row of the kernel's `output`."""
        from multimorb.genetics._gwas import _logistic_kernels as kernels

        has_failed = output[:, kernels.IS_CONVERGED] == 0
        # Without the penalty, separation also drives the information to zero.
        is_collinear = (output[:, kernels.INFORMATION] < 1e-9) & (self.firth != "never")
        is_firth = output[:, kernels.IS_FIRTH] != 0
        has_lrt = output[:, kernels.LRT_STATISTIC] != 0
        conditions = {
            FitStatus.COLLINEAR: has_failed & is_collinear,
            FitStatus.NOT_CONVERGED: has_failed,
            FitStatus.FIRTH_LIKELIHOOD_RATIO: is_firth & has_lrt,
            FitStatus.LIKELIHOOD_RATIO: has_lrt,
            FitStatus.FIRTH: is_firth,
        }
        return np.select(list(conditions.values()), list(conditions), FitStatus.WALD)


def _expand_to_fileset(values: NDArray[Any], samples: SampleMask) -> NDArray[Any]:
    """Return `values`, which has a row for each of `samples`, with zeros for all other samples."""
    expanded = np.zeros((len(samples.mask), *values.shape[1:]), values.dtype)
    expanded[samples.indices] = values
    return expanded


def _fit_null_model(design: FloatArray, y: FloatArray) -> FloatArray:
    """Return the log odds of `y` given `design`, by damped Newton steps.

    The log odds of samples that the covariates separate diverge, and are clipped at ±300. Those
    samples do not count in the step length, so the fit converges for the others.
    """
    eta = np.full(len(y), np.log((y.sum() + 0.5) / (len(y) - y.sum() + 0.5)))
    for _iteration in range(_MAX_NULL_ITERATIONS):
        mu = 1 / (1 + np.exp(-eta))
        information = (design * (mu * (1 - mu))[:, None]).T @ design
        inverse_root, _ = compute_inverse_root(information)
        step = design @ (inverse_root @ ((y - mu) @ design @ inverse_root))
        is_unseparated = abs(y - mu) > _MIN_INFORMATIVE_RESIDUAL / 100
        max_step = abs(step[is_unseparated]).max(initial=0)
        eta = np.clip(eta + step / max(1, max_step / 3), -300, 300)
        if max_step < 1e-8:
            break
    return eta
