"""The contents of a report, and their rendering as one self-contained HTML page."""

import base64
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.resources import files

import jinja2
import polars as pl
from matplotlib.figure import Figure

from multimorb.base.result import ColumnFormat, Provenance
from multimorb.base.version import __version__
from multimorb.report.references import REFERENCES
from multimorb.report.tables import format_columns

_MAX_TABLE_ROWS = 200


@dataclass(frozen=True)
class ReportFigure:
    """A figure of a report.

    Attributes
    ----------
    name
        Stem of the figure's PNG and PDF files.
    caption
        Figure legend.
    draw
        Creates the figure.
    """

    name: str
    caption: str
    draw: Callable[[], Figure]


@dataclass(frozen=True)
class ReportTable:
    """A table of a report.

    Attributes
    ----------
    name
        Stem of the TSV file that contains the complete table.
    caption
        Table caption.
    table
        Rows and columns to display. A table without rows is omitted.
    """

    name: str
    caption: str
    table: pl.DataFrame


@dataclass(frozen=True)
class StudyStep:
    """One command of a study, as listed on the index page.

    Attributes
    ----------
    command
        Command line of the step.
    directory
        Output directory, relative to the index page.
    summary_line
        Exportable summary line of the result.
    n_warnings
        Number of warnings.
    figure_path
        PNG file to display, relative to the index page, or None.
    """

    command: str
    directory: str
    summary_line: str
    n_warnings: int
    figure_path: str | None


@dataclass(frozen=True)
class ReportPage:
    """The contents of a report. In prose, text between backticks is displayed as code.

    Attributes
    ----------
    title
        Page title.
    summary
        Paragraphs that state the main results.
    tables, figures
        Tables and figures, in order.
    methods
        A methods paragraph for a paper. Each key of `REFERENCES` that it contains, such as "Bowden
        et al. 2015", adds an entry to the reference list.
    sections
        For an index page, the steps under each heading.
    notice
        Paragraphs on disclosure control.
    column_formats
        Formats of the columns that exist only in the report, or come from another result.
    references
        Bibliography entries by in-text citation, in addition to `REFERENCES`.
    """

    title: str
    summary: Sequence[str]
    tables: Sequence[ReportTable]
    figures: Sequence[ReportFigure]
    methods: str
    sections: Mapping[str, Sequence[StudyStep]] = field(default_factory=dict)
    notice: Sequence[str] = ()
    column_formats: Mapping[str, ColumnFormat] = field(default_factory=dict)
    references: Mapping[str, str] = field(default_factory=dict)


def render_html(page: ReportPage, provenance: Provenance, images: Mapping[str, bytes]) -> str:
    """Render `page`, embedding the PNG `images`, which are keyed by figure name or path."""
    source = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    template = jinja2.Template(source, autoescape=True, undefined=jinja2.StrictUndefined)
    tables = [
        (entry, format_columns(entry.table.head(_MAX_TABLE_ROWS), page.column_formats))
        for entry in page.tables
        if len(entry.table)
    ]
    bibliography = {**REFERENCES, **page.references}
    return template.render(
        page=page,
        tables=tables,
        images={name: base64.b64encode(png).decode() for name, png in images.items()},
        references=sorted(text for key, text in bibliography.items() if key in page.methods),
        provenance=provenance,
        version=__version__,
    )
