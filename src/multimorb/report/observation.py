"""The sentences on entry, the washout and death that reports on a cohort share."""

from multimorb.base.disclosure import DisclosureRule
from multimorb.data.observation import ObservationSummary
from multimorb.data.washout import MAX_EXCESS, MAX_REMAINING_YEARS, Washout


def format_observation_summary(observation: ObservationSummary, rule: DisclosureRule) -> list[str]:
    """Return a paragraph for a report's summary, or none if there is no late entry and no death.

    It states rounded percentages, because an exact count could be differenced with the page's.
    """
    sentences = []
    if observation.n_late:
        people = _format_people(observation.n_late, observation.n_people, rule)
        sentence = f"Records begin after birth for {people}"
        entry_age = rule.mask_age_quantile(observation.median_entry_age, 0.5, observation.n_late)
        if entry_age is not None:
            sentence += f", at a median age of {entry_age:.0f}"
        sentences.append(f"{sentence}.")
        sentences.append(_format_washout(observation.washout))
        years = rule.mask_age_quantile(observation.median_years_at_risk, 0.5, observation.n_at_risk)
        if years is not None:
            duration = format_years(round(years)) if round(years) else "under a year"
            sentences.append(f"The median time at risk is {duration}.")
    if observation.n_deaths:
        people = _format_people(observation.n_deaths, observation.n_people, rule)
        sentences.append(f"Follow-up ended in death for {people}.")
    return [" ".join(sentences)] if sentences else []


def format_observation_methods(observation: ObservationSummary) -> list[str]:
    """Return the methods sentences that define the time at risk, or none without late entry."""
    if not observation.n_late:
        return []
    washout = observation.washout
    exit_events = (
        "death or the end of follow-up" if observation.n_deaths else "the end of follow-up"
    )
    start = "the start of their records"
    if washout.years:
        start = f"{format_years(washout.years)} (the washout) after {start}"
    sentences = [f"{observation.entry_basis}."] if observation.entry_basis else []
    sentences += [
        f"People whose records began after birth were at risk from {start} (delayed entry) until "
        f"{exit_events}, and their earlier diagnoses were treated as prevalent."
    ]
    if washout.is_estimated:
        sentences.append(
            "Adapting Lewis et al. 2005, the washout was estimated from the excess of first "
            "diagnoses over their long-term trend after entry, as the time until that excess was "
            f"under {MAX_EXCESS:.0%} and its remainder under {MAX_REMAINING_YEARS:g} years of "
            f"diagnoses{_format_washout_limit(washout)}."
        )
    return sentences


def format_incidence_methods(
    observation: ObservationSummary,
    start_age: float,
    standard_errors: str = "infinitesimal jackknife",
) -> str:
    """Return the methods sentence for cumulative incidence curves from `start_age`."""
    origin = "from birth"
    if start_age:
        origin = f"among people alive and free of the disease at age {start_age:g}"
    if observation.n_deaths:
        estimator = (
            "the Aalen–Johansen estimator with death as a competing risk (Aalen and Johansen 1978)"
        )
    else:
        estimator = "the complement of the Kaplan–Meier estimator, as no deaths were recorded"
    return (
        f"Cumulative incidence {origin} was estimated by {estimator}. Its pointwise 95% confidence "
        f"intervals used {standard_errors} standard errors on the complementary log-log scale."
    )


def format_years(years: float) -> str:
    """Return a duration such as "1 year" or "2.5 years"."""
    return f"{years:g} year{'' if years == 1 else 's'}"


def _format_washout_limit(washout: Washout) -> str:
    if washout.is_capped:
        return "; it was shortened to retain follow-up"
    return "" if washout.years else "; there was no such excess"


def _format_washout(washout: Washout) -> str:
    source = "estimated from the records" if washout.is_estimated else "as specified"
    if not washout.years:
        return f"Diagnoses up to entry count as prevalent, with no washout ({source})."
    return (
        f"Diagnoses up to {format_years(washout.years)} after entry count as prevalent (the "
        f"washout, {source})."
    )


def _format_people(count: int, total: int, rule: DisclosureRule) -> str:
    """Return `count` of `total` people as a rounded percentage, or as a bound."""
    if count == total:
        return "everyone"
    if rule.is_small(count):
        return f"{rule.mask_count(count)} people"
    if rule.is_small(total - count):
        return f"all but {rule.mask_count(total - count)} people"
    percentage = round(100 * count / total)
    return {0: "under 1% of people", 100: "over 99% of people"}.get(
        percentage, f"{percentage}% of people"
    )
