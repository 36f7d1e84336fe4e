"""A cohort of 403 samples and 24 variants with 5% missing calls; rs1 affects both traits."""

import numpy as np

from tests.support.genotypes import make_phenotypes, simulate_calls

_rng = np.random.default_rng(0)

N_SAMPLES = 403
CALLS = simulate_calls(_rng, 24, N_SAMPLES, missing=0.05)
COVARIATES = _rng.standard_normal((N_SAMPLES, 2))
NO_COVARIATES = np.empty((N_SAMPLES, 0))
TRAIT = 0.4 * np.maximum(CALLS[0], 0) + COVARIATES[:, 0] + _rng.standard_normal(N_SAMPLES)
DISEASE = (TRAIT + _rng.logistic(size=N_SAMPLES) > 0.5).astype(float)
SAMPLE_INDICES = np.arange(N_SAMPLES)
PHENO = make_phenotypes(y=TRAIT, d=DISEASE)
COVAR = make_phenotypes(a=COVARIATES[:, 0], b=COVARIATES[:, 1])
