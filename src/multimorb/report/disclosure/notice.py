"""The statement on a page of which rule it satisfies, and which files are not safe to export."""

import re
from collections.abc import Collection, Iterable

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.formatting import format_list
from multimorb.base.redaction import REDACTED
from multimorb.report.disclosure.control import DisclosureControl

WARNINGS_FILE = "warnings.tsv"


def describe_rule(rule: DisclosureRule) -> str:
    """State what the page, the figures and `run.json` do not describe."""
    if not rule.is_active:
        return (
            f"Disclosure control is off (`min_count={rule.min_count}`). This page, the figures, "
            "`run.json` and every table may describe individuals, and are not safe to export."
        )
    return (
        f"This page, the figures and `run.json` describe no group of 1 to {rule.min_count - 1:,} "
        f"people (`min_count={rule.min_count}`). Such counts are suppressed and shown as "
        f"<{rule.min_count:,}, and a count marked ≈ or “about” includes them or is rounded. "
        f"Estimates based on fewer than {rule.min_count:,} people or cases are blank or omitted."
    )


def build_notice(
    control: DisclosureControl, file_names: Collection[str], unchecked_figures: Collection[str]
) -> list[str]:
    """Return the paragraphs on disclosure control of a page that is saved beside `file_names`."""
    paragraphs = [describe_rule(control.rule)]
    if not control.rule.is_active:
        return paragraphs
    if WARNINGS_FILE in file_names:
        paragraphs[0] += f" In a warning, {REDACTED} replaces text that is in `{WARNINGS_FILE}`."
    restricted = [name for name in file_names if name not in control.exportable_files]
    paragraphs.append(
        f"Not safe to export, because they keep full detail: {_format_files(restricted)}."
    )
    if control.exportable_files:
        paragraphs[-1] += f" The rule also holds for {_format_files(control.exportable_files)}."
    if unchecked_figures:
        names = format_list(unchecked_figures)
        paragraphs.append(f"The rule was not applied to these user-supplied figures: {names}.")
    return paragraphs


def _format_files(names: Iterable[str]) -> str:
    unique_names = sorted({_mask_file_name(name).replace("`", "'") for name in names})
    return format_list((f"`{name}`" for name in unique_names), max_items=len(unique_names))


def _mask_file_name(name: str) -> str:
    """Use a wildcard for the files that are named after a trait, which may be a rare disease."""
    return re.sub(r"^.*(?=\.tsv\.gz|\.excluded\.tsv$)", "*", name)
