"""Layout of the help, whose text comes from docstrings and is not interpreted as markup."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cyclopts.help import DefaultFormatter, HelpPanel
    from rich.console import Console, ConsoleOptions

#: A line break inside a paragraph, unless an indented line or a list item follows it.
_SOFT_LINE_BREAK = re.compile(r"(?<=\S)\n(?=\S)(?!- )")


class ReflowingFormatter:
    """A help formatter that wraps paragraphs to the terminal instead of at the source's breaks."""

    def __call__(self, console: "Console", options: "ConsoleOptions", panel: "HelpPanel") -> None:
        """Print one panel of options or commands."""
        for entry in panel.entries:
            _join_lines(entry.description)
        _create_default_formatter()(console, options, panel)

    def render_usage(self, console: "Console", options: "ConsoleOptions", usage: Any) -> None:
        """Print the usage line."""
        _create_default_formatter().render_usage(console, options, usage)

    def render_description(
        self, console: "Console", options: "ConsoleOptions", description: Any
    ) -> None:
        """Print the description of a command."""
        _join_lines(description)
        _create_default_formatter().render_description(console, options, description)


def _create_default_formatter() -> "DefaultFormatter":
    from cyclopts.help import DefaultFormatter  # Imported only when help is requested.

    return DefaultFormatter()


def _join_lines(description: Any) -> None:
    """Replace the soft line breaks of cyclopts' plain-text `description` with spaces, in place."""
    text = getattr(description, "primary_renderable", None)
    if text is not None and hasattr(text, "plain"):
        text.plain = _SOFT_LINE_BREAK.sub(" ", text.plain)
