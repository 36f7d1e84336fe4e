"""The fit that the simple and the weighted mode share."""

from multimorb.mr.estimators.context import FitContext
from multimorb.mr.estimators.median_mode import ModeEstimates, fit_modes


def fit_both_modes(context: FitContext) -> ModeEstimates:
    """Fit both modes from one set of bootstrap resamples."""
    return fit_modes(context.data, context.resampler, bandwidth=context.bandwidth)
