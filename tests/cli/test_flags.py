"""The library names Python parameters, and only the command line renders them as flags."""

import ast
import re
from pathlib import Path

import pytest

import multimorb as mm
from multimorb.cli.flags import format_flags
from tests.support.commands import get_arguments, iter_commands

PACKAGE_DIRECTORY = Path(mm.__file__).parent
FLAGS = {"--build", "--columns", "--max-size", "--methods", "--no-refine", "--paper", "--refine"}
#: Flags of PLINK that are also flags of multimorb, by the module that names them.
PLINK_FLAGS = {
    "genetics/_clump.py": {"--clump"},
    "genetics/_gwas/export.py": {"--covar", "--pheno"},
}


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("Increase `max_size`.", "Increase --max-size."),
        ("`max_size=500`", "--max-size 500"),
        ("`paper=True`", "--paper"),
        ("`refine=False`", "--no-refine"),
        ('`build="GRCh37"`', "--build GRCh37"),
        ("`build=BUILD`", "--build BUILD"),
        ('`methods=["ivw", "egger"]`', "--methods ivw egger"),
        ('`columns={"chrom": "CHR", "p": None}`', "--columns chrom=CHR p=none"),
        ('`columns={"beta": "OR or BETA"}`', "--columns beta='OR or BETA'"),
    ],
)
def test_parameter_is_rendered_as_flag(message, expected):
    assert format_flags(message, FLAGS) == expected


@pytest.mark.parametrize("message", ["`seed`", "`paper=False`", "`run.json`", "max_size"])
def test_text_without_a_matching_flag_is_unchanged(message):
    assert format_flags(message, FLAGS) == message


def test_error_names_parameter_in_python_and_flag_on_command_line(cli, table, truth):
    with pytest.raises(mm.InputError, match=r"^`min_size` must be") as error_info:
        mm.mr.ahc(truth.effects, min_size=-1)
    assert error_info.value.parameter == "min_size"
    _, _, errors = cli("mr", "ahc", table, "--out", "out", "--min-size=-1")
    assert errors.startswith("Error: --min-size must be")


def iter_library_strings():
    """Yield the location and value of every string literal outside `cli`, including docstrings."""
    for path in sorted(PACKAGE_DIRECTORY.rglob("*.py")):
        relative_path = path.relative_to(PACKAGE_DIRECTORY)
        if relative_path.parts[0] != "cli":
            for node in ast.walk(ast.parse(path.read_text("utf-8"))):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    yield relative_path.as_posix(), node.value


def test_library_strings_name_no_flag():
    flags = {
        name
        for _, command in iter_commands()
        for argument in get_arguments(command)
        for name in argument.names
    }
    violations = {
        (path, flag)
        for path, text in iter_library_strings()
        for flag in re.findall(r"(?<![\w-])--[\w-]+", text)
        if flag in flags and flag not in PLINK_FLAGS.get(path, ())
    }
    assert sorted(violations) == []
