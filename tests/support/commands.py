"""Introspection of the commands of the command-line interface."""

from multimorb.cli import app


def iter_commands(group=app, path=()):
    """Yield the name, such as "mr ahc", and the cyclopts app of every command."""
    for name in group:
        if name.startswith("-"):
            continue
        if group[name].default_command:
            yield " ".join((*path, name)), group[name]
        else:
            yield from iter_commands(group[name], (*path, name))


def get_arguments(command):
    """Return the positional arguments and the options that the help of `command` shows."""
    arguments = command.assemble_argument_collection(
        default_parameter=app.default_parameter, parse_docstring=True
    )
    return [argument for argument in arguments if argument.show and argument.parse]
