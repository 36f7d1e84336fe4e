"""The index page of a study, which links the reports of its steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from multimorb.base.disclosure import DisclosureRule
from multimorb.base.result import Provenance
from multimorb.report.disclosure.notice import describe_rule
from multimorb.report.page import ReportPage, StudyStep, render_html


def write_index(
    directory: Path,
    provenance: Provenance,
    title: str,
    summary: Sequence[str],
    sections: Mapping[str, Sequence[StudyStep]],
) -> None:
    """Write `report.html` in `directory`, which contains the output directory of every step."""
    images = {
        step.figure_path: (directory / step.figure_path).read_bytes()
        for steps in sections.values()
        for step in steps
        if step.figure_path
    }
    rule = DisclosureRule(provenance.options["min_count"])
    notice = [describe_rule(rule)]
    if rule.is_active:
        notice.append(
            "Not safe to export, because they keep full detail: `data/`, and the tables and other "
            "files that the report of each step on person-level data names."
        )
    page = ReportPage(
        title, summary, tables=(), figures=(), methods="", sections=sections, notice=notice
    )
    (directory / "report.html").write_text(render_html(page, provenance, images), encoding="utf-8")
