"""`cohort check`: prevalence, incidence, follow-up, comorbidity and data quality of a cohort."""

from multimorb.cohort._check import CheckResult, check

__all__ = ["CheckResult", "check"]
