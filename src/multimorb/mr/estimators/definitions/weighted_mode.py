"""Registry entry of the weighted mode-based estimator."""

from multimorb.mr.estimators.definitions._modes import fit_both_modes
from multimorb.mr.estimators.registry import Estimator, Reference

ESTIMATOR = Estimator(
    name="weighted_mode",
    label="Weighted mode",
    fit=lambda context: context.compute_once(fit_both_modes).weighted,
    description="the weighted mode",
    reference=Reference("Hartwig et al. 2017"),
    uses_resampling=True,
    uses_t_distribution=True,
    sort_key=60,
)
