"""Registry entry of the weighted median estimator."""

from multimorb.mr.estimators.median_mode import fit_weighted_median
from multimorb.mr.estimators.registry import Estimator, Reference

ESTIMATOR = Estimator(
    name="weighted_median",
    label="Weighted median",
    fit=lambda context: fit_weighted_median(context.data, context.resampler),
    description="the weighted median",
    reference=Reference("Bowden et al. 2016"),
    uses_resampling=True,
    sort_key=40,
)
