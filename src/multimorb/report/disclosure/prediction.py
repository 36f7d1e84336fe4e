"""Disclosure control of the result of `trajectories predict`."""

from typing import TYPE_CHECKING

from multimorb.base.disclosure import DisclosureRule, MaskedCount
from multimorb.report.disclosure.control import DisclosureControl, find_rare_names

if TYPE_CHECKING:
    from multimorb.trajectories import PredictionResult


def count_people(result: "PredictionResult", rule: DisclosureRule) -> list[MaskedCount]:
    """Return the masked counts of `result.people`. The last, of people with risks, absorbs any."""
    counts = result.people["n_people"].to_list()
    return rule.merge_counts(counts, sum(counts), target_index=len(counts) - 1)


def build_prediction_control(result: "PredictionResult", rule: DisclosureRule) -> DisclosureControl:
    """Mask the rare diseases, and the number of people with risks if few people have none."""
    rare_names = find_rare_names(dict(result.diseases["disease", "n_cases"].rows()), rule)
    summary_line = result.format_headline(count_people(result, rule)[-1])
    n_people = result.n_predicted or result.observation.n_people
    return DisclosureControl(rule, summary_line, n_people, rare_names)
