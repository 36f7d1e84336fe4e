"""Dispatch from the type of a result to the function that builds its report page.

A result defined under `multimorb.mr._ahc` has its page in `multimorb.report.mr.ahc`. That module is
imported on demand, so that a command imports only its own report.
"""

from collections.abc import Callable
from functools import singledispatch
from importlib import import_module
from typing import TYPE_CHECKING, TypeVar

from multimorb.base.errors import InputError

if TYPE_CHECKING:
    from multimorb.report.disclosure import DisclosureControl
    from multimorb.report.page import ReportPage

PageBuilder = TypeVar("PageBuilder", bound="Callable[..., ReportPage]")


@singledispatch
def _dispatch_page(result: object, *_: object) -> "ReportPage":
    raise InputError(
        f"`result` must be a result type that has a report, not {type(result).__name__}.",
        parameter="result",
    )


def register_page(build_page: PageBuilder) -> PageBuilder:
    """Register `build_page` for the result type that annotates its first parameter."""
    _dispatch_page.register(build_page)
    return build_page


def build_registered_page(result: object, *control: "DisclosureControl") -> "ReportPage":
    """Return the page of `result`. A page on person-level data also takes the `control`."""
    for result_type in type(result).__mro__:
        if module_name := _find_report_module(result_type.__module__):
            import_module(module_name)
    return _dispatch_page(result, *control)


def _find_report_module(module_name: str) -> str | None:
    """Return the name of the report module that mirrors an analysis module, or None."""
    match module_name.split("."):
        case ["multimorb", "cohort", *_]:
            return "multimorb.report.cohort.check"
        case ["multimorb", "data", "harmonisation"]:
            return "multimorb.report.mr.harmonise"
        case ["multimorb", "biology" | "genetics" | "mr" | "trajectories" as group, name, *_]:
            if name.startswith("_"):
                return f"multimorb.report.{group}.{name[1:]}"
    return None
