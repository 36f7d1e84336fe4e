"""Terminal output. Text from input files is never interpreted as markup or control codes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from multimorb.base import progress
from multimorb.cli.flags import COMMAND_FLAGS, format_flags

if TYPE_CHECKING:
    import polars as pl

    from multimorb.base.result import ColumnFormat

_MAX_TABLE_ROWS = 40
_REDIRECTED_WIDTH = 160  # Characters in a line of a table that is written to a file or a pipe.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def print_message(message: str) -> None:
    """Print `message` to standard output."""
    Console().print(_to_text(message), soft_wrap=True)


def print_diagnostic(severity: Literal["Warning", "Error"], message: str) -> None:
    """Print `message` to standard error, prefixed with its `severity`."""
    prefix = Text(f"{severity}: ", style="bold red" if severity == "Error" else "bold yellow")
    Console(stderr=True).print(Text.assemble(prefix, _to_text(message)), soft_wrap=True)


def print_table(
    summary_line: str,
    table: "pl.DataFrame",
    hidden_columns: Sequence[str] = ("se", "is_null"),
    column_formats: "Mapping[str, ColumnFormat] | None" = None,
) -> None:
    """Print `summary_line`, and then the first rows of `table` with rounded numbers."""
    from multimorb.report.tables import format_columns

    print_message(summary_line)
    visible_table = table.head(_MAX_TABLE_ROWS).drop(hidden_columns, strict=False)
    if columns := format_columns(visible_table, column_formats or {}):
        rich_table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for column in columns:
            rich_table.add_column(
                _to_text(column.heading),
                justify="right" if column.is_numeric else "left",
                no_wrap=column.is_numeric,
                overflow="fold",
            )
        for row in zip(*(column.cells for column in columns), strict=True):
            rich_table.add_row(*map(_to_text, row))
        console = Console()
        if not console.is_terminal:
            console.width = _REDIRECTED_WIDTH
        console.print(rich_table)
    if len(table) > _MAX_TABLE_ROWS:
        print_message(f"... and {len(table) - _MAX_TABLE_ROWS:,} more rows.")


@contextmanager
def show_progress_bars() -> Iterator[None]:
    """Show a progress bar for each task inside the `with` block, if stderr is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    from rich.markup import escape
    from rich.progress import Progress

    bars = Progress(console=console, transient=True, redirect_stdout=False)

    @contextmanager
    def show_bar(description: str, total: int | None) -> Iterator[progress.AdvanceCallback]:
        bars.start()
        task_id = bars.add_task(escape(_CONTROL_CHARACTER.sub(" ", description)), total=total)
        try:
            yield lambda: bars.advance(task_id)
        finally:
            bars.remove_task(task_id)
            if not bars.tasks:
                bars.stop()

    with progress.use_display(show_bar):
        yield


def _to_text(message: str) -> Text:
    """Return `message` without control characters, and with parameter names written as flags."""
    if "`" in message and (list_flags := COMMAND_FLAGS.get(None)):
        message = format_flags(message, list_flags())
    return Text(_CONTROL_CHARACTER.sub(" ", message))
