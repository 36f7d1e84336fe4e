"""Registry entry of the simple mode-based estimator."""

from multimorb.mr.estimators.definitions._modes import fit_both_modes
from multimorb.mr.estimators.registry import Estimator, Reference

ESTIMATOR = Estimator(
    name="simple_mode",
    label="Simple mode",
    fit=lambda context: context.compute_once(fit_both_modes).simple,
    description="the simple mode",
    reference=Reference("Hartwig et al. 2017"),
    uses_resampling=True,
    uses_t_distribution=True,
    sort_key=50,
)
