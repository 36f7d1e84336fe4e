"""Registry entry of the Wald ratio, which `mr estimate` adds whenever there is a single variant."""

from multimorb.mr.estimators.ivw_egger import fit_wald_ratio
from multimorb.mr.estimators.registry import Estimator

ESTIMATOR = Estimator(
    name="wald_ratio",
    label="Wald ratio",
    fit=lambda context: fit_wald_ratio(context.data),
    description="the Wald ratio for a single instrument",
    reference=None,
    sort_key=0,
    is_default=False,
)
