"""Disclosure control of the report, the figures and `run.json` of results on person-level data.

This package does not import matplotlib, because `run.json` is also written without a report.
"""

from collections.abc import Callable
from dataclasses import replace
from pkgutil import resolve_name
from typing import Any

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.redaction import redact_warnings
from multimorb.base.result import Provenance, Result
from multimorb.report.disclosure import cohorts, federation, genotypes, prediction, profile
from multimorb.report.disclosure.control import DisclosureControl

__all__ = ["PERSON_LEVEL_RESULTS", "DisclosureControl", "build_control", "redact_provenance"]

ControlBuilder = Callable[[Any, DisclosureRule], DisclosureControl]

#: The control builder of each result type on person-level data, and of its subclasses. The types
#: are lazy references, because importing all of their analyses would add 0.3 s to a command.
PERSON_LEVEL_RESULTS: dict[str, ControlBuilder] = {
    "multimorb.cohort:CheckResult": cohorts.build_check_control,
    "multimorb.genetics:ExportResult": genotypes.build_export_control,
    "multimorb.genetics:GwasResult": genotypes.build_gwas_control,
    "multimorb.genetics:PcaResult": genotypes.build_pca_control,
    "multimorb.genetics:QcResult": genotypes.build_qc_control,
    "multimorb.genetics:ScoreResult": genotypes.build_score_control,
    "multimorb.trajectories:FederatedFitResult": federation.build_federated_fit_control,
    "multimorb.trajectories:FitResult": cohorts.build_fit_control,
    "multimorb.trajectories:LatentSummaryResult": federation.build_latent_summary_control,
    "multimorb.trajectories:MembershipResult": cohorts.build_membership_control,
    "multimorb.trajectories:PoolResult": cohorts.build_pool_control,
    "multimorb.trajectories:PredictionResult": prediction.build_prediction_control,
    "multimorb.trajectories:ProfileResult": profile.build_profile_control,
    "multimorb.trajectories:RelevanceResult": cohorts.build_relevance_control,
    "multimorb.trajectories:RiskFactorResult": cohorts.build_risk_factors_control,
    "multimorb.trajectories:SubsetResult": cohorts.build_subsets_control,
    "multimorb.trajectories:SummaryResult": cohorts.build_summary_control,
}


def build_control(result: Result, min_count: int) -> DisclosureControl | None:
    """Return the disclosure control of `result`, or None if it is not on person-level data."""
    rule = DisclosureRule(min_count)
    builder = _find_control_builder(type(result))
    if builder is None:
        return None
    control = builder(result, rule)
    if control.is_withheld:
        summary_line = f"Results for fewer than {min_count:,} people"
    else:
        summary_line = control.summary_line[0].upper() + control.summary_line[1:]
    return replace(control, summary_line=summary_line)


def redact_provenance(provenance: Provenance, control: DisclosureControl) -> Provenance:
    """Return the exportable form of `provenance`, with `min_count` among its options."""
    options = {**provenance.options, **control.options, "min_count": control.rule.min_count}
    for name, value in options.items():
        if isinstance(value, list | tuple) and all(isinstance(item, str) for item in value):
            options[name] = control.mask_names(value)
    public_names = [*control.public_names, *(source.name for source in provenance.inputs)]
    warnings = redact_warnings(provenance.warnings, control.rule, public_names)
    return replace(provenance, options=options, warnings=warnings)


def _find_control_builder(result_type: type) -> ControlBuilder | None:
    """Return the builder of the nearest base of `result_type` in `PERSON_LEVEL_RESULTS`."""
    for base_type in result_type.__mro__:
        for reference, builder in PERSON_LEVEL_RESULTS.items():
            # Comparing the names first avoids importing the other analyses.
            is_candidate = reference.endswith(f":{base_type.__name__}")
            if is_candidate and resolve_name(reference) is base_type:
                return builder
    return None
