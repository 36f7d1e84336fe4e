"""Validation of the cluster names of a biology analysis."""

from collections import Counter
from collections.abc import Iterable

from multimorb.base.errors import InputError
from multimorb.base.formatting import format_list


def check_cluster_names(names: Iterable[str]) -> None:
    """Raise `InputError` if a cluster name occurs in more than one input."""
    if duplicates := sorted(name for name, count in Counter(names).items() if count > 1):
        raise InputError(
            f"Cluster names must be unique, but several inputs have {format_list(duplicates)}."
        )
