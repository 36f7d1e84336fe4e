"""Wording of a gene window in methods paragraphs."""

from collections.abc import Sequence


def format_window(window: Sequence[float]) -> str:
    """Describe the upstream and downstream flanks in `window`, given in kilobases."""
    upstream_kb, downstream_kb = window
    if upstream_kb == downstream_kb:
        return f"{upstream_kb:g} kb"
    return f"{upstream_kb:g} kb upstream and {downstream_kb:g} kb downstream"
