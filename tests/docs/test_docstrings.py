"""Docstrings of the public functions: their sections, and their examples run as doctests."""

import doctest
import inspect
import re
import warnings

import pytest

import multimorb as mm

PACKAGES = [
    mm,
    mm.biology,
    mm.cohort,
    mm.genetics,
    mm.mr,
    mm.numerics,
    mm.simulate,
    mm.trajectories,
]
FUNCTIONS = {
    f"{package.__name__}.{name}": getattr(package, name)
    for package in PACKAGES
    for name in package.__all__
    if inspect.isfunction(getattr(package, name))
}


def parse_sections(docstring):
    """Return the body of each NumPy-style section, by title."""
    segments = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.MULTILINE)
    return dict(zip(segments[1::2], segments[2::2], strict=True))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_describes_every_parameter_and_the_return_value(name):
    function = FUNCTIONS[name]
    signature = inspect.signature(function)
    sections = parse_sections(inspect.getdoc(function))
    entries = re.findall(r"^(\S[^:\n]*)(?::.*)?\n {4}\S", sections["Parameters"], re.MULTILINE)
    described = {parameter.strip(" *") for entry in entries for parameter in entry.split(",")}
    assert described == set(signature.parameters)
    if signature.return_annotation is not None:
        assert "Returns" in sections or "Yields" in sections


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_docstring_example_runs(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(FUNCTIONS[name]), {}, name, "", 0)
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", mm.DataWarning)
        outcome = runner.run(example)
    assert outcome.attempted > 0
    assert outcome.failed == 0
