"""Registration of a command group's commands, which are named after the public analyses."""

import inspect
import pkgutil
from collections.abc import Sequence
from importlib import import_module

from cyclopts import App


def register_commands(app: App, group: str, help_order: Sequence[str] = ()) -> None:
    """Register each function under `multimorb.cli.<group>` that has the name of a public analysis.

    For example, the function `ahc` of `cli/mr/ahc.py` becomes `multimorb mr ahc`, because
    `multimorb.mr` exports `ahc`. No analysis is imported.

    Parameters
    ----------
    app
        Application of the command group.
    group
        Name of the group's package, such as "mr".
    help_order
        Function names in the order in which the help lists them. Other commands follow
        alphabetically.
    """
    public_names = import_module(f"multimorb.{group}").__all__
    package = import_module(f"multimorb.cli.{group}")
    sort_keys = {name: index for index, name in enumerate(help_order)}
    for module_info in pkgutil.iter_modules(package.__path__, f"{package.__name__}."):
        module = import_module(module_info.name)
        for name, function in inspect.getmembers(module, inspect.isfunction):
            if name in public_names and function.__module__ == module.__name__:
                app.command(function, sort_key=sort_keys.get(name))
