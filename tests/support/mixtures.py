"""Inputs for tests that fit the mixture models directly."""


def compute_ratios(effects, n_outcomes):
    """Return the (outcomes, variants) ratio estimates and their first-order standard errors."""
    exposure_beta = effects.beta[:, :1]
    outcomes = slice(1, 1 + n_outcomes)
    ratios = effects.beta[:, outcomes] / exposure_beta
    standard_errors = effects.se[:, outcomes] / abs(exposure_beta)
    return ratios.T.copy(), standard_errors.T
