"""Commands and functions declare their defaults separately, and the two must agree."""

import inspect
from unittest.mock import MagicMock

import pytest

import multimorb as mm
from multimorb.cli.options import split_commas
from tests.support.commands import get_arguments, iter_commands

COMMANDS = dict(iter_commands())
#: Commands that have no public function of the same name.
UNPAIRED_COMMANDS = {"cohort convert", "demo", "download", "inspect", "sumstats convert"}
#: Functions that receive the options that a command's own function does not declare.
DELEGATES = {
    "biology network": "read_network",
    "mr": "mr.harmonise",
    "trajectories run": "trajectories.relevance",
}
#: Minimal arguments of the commands with a list option whose default the signature cannot show.
MINIMAL_ARGUMENTS = {
    "biology genes": "gwas.tsv --genes genes.loc",
    "biology map": "variants.tsv --genes genes.loc",
    "genetics export": "cohort --pheno pheno.tsv",
    "genetics gwas": "cohort --pheno pheno.tsv",
    "genetics qc": "cohort",
    "genetics score": "cohort --weights weights.tsv",
    "mr compare": "first.tsv second.tsv",
    "mr followup": "effects.tsv --clusters clusters.tsv",
    "mr simulate": "",
}


def get_function(path):
    """Return the public function at a dotted `path`, or that of a command such as "mr ahc"."""
    function = mm
    for name in path.replace(" ", ".").replace("-", "_").split("."):
        function = getattr(function, name)
    return function


def get_defaults(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if parameter.default is not parameter.empty
    }


def get_library_defaults(command_name):
    """Return the defaults of a command's function, and of any function that it delegates to."""
    delegate = DELEGATES.get(command_name) or DELEGATES.get(command_name.split()[0])
    defaults = get_defaults(get_function(delegate)) if delegate else {}
    return defaults | get_defaults(get_function(command_name))


def normalise_default(value):
    """Return None for any way to leave an option unset, and a list for any sequence."""
    if value is False or value == () or value == []:
        return None
    return list(value) if isinstance(value, tuple) else value


def test_every_other_command_has_a_function():
    for name in COMMANDS.keys() - UNPAIRED_COMMANDS:
        assert inspect.isfunction(get_function(name))


@pytest.mark.parametrize("name", sorted(COMMANDS.keys() - UNPAIRED_COMMANDS))
def test_command_defaults_equal_function_defaults(name):
    library_defaults = get_library_defaults(name)
    for argument in get_arguments(COMMANDS[name]):
        option = argument.field_info.name
        if argument.required or option not in library_defaults:
            continue
        actual = normalise_default(argument.field_info.default)
        expected = normalise_default(library_defaults[option])
        if actual is None and expected is not None and argument.parameter.consume_multiple:
            assert name in MINIMAL_ARGUMENTS, option  # The next test checks the value.
        elif option == "bounds":
            assert [float(bound) for bound in split_commas(actual)] == expected
        else:
            assert actual == expected, option


@pytest.mark.parametrize("name", MINIMAL_ARGUMENTS)
def test_omitted_list_option_reaches_function_as_its_default(cli, monkeypatch, name):
    group, function_name = name.split()
    expected = get_defaults(get_function(name))
    analysis = MagicMock(side_effect=mm.InputError("The analysis was called."))
    monkeypatch.setattr(getattr(mm, group), function_name, analysis)
    for reader_name in mm.__all__:
        if reader_name.startswith("read_"):
            monkeypatch.setattr(mm, reader_name, MagicMock())

    _, _, errors = cli(group, function_name, *MINIMAL_ARGUMENTS[name].split(), "--out", "out")

    assert "The analysis was called." in errors
    for option, actual in analysis.call_args.kwargs.items():
        if normalise_default(expected.get(option)) is not None:
            assert normalise_default(actual) == normalise_default(expected[option]), option
