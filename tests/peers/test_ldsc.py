"""LD score regression against stored outputs of LDSC on simulated summary statistics."""

import json
from pathlib import Path

import pytest

import multimorb as mm

pytestmark = pytest.mark.filterwarnings("ignore::multimorb.DataWarning")
DIRECTORY = Path(__file__).parents[1] / "data/peers/ldsc"
EXPECTED = json.loads((DIRECTORY / "ldsc.json").read_text())
#: LDSC prints four decimals.
PRINTED_TOLERANCE = 5e-5


@pytest.fixture(scope="module")
def ld_scores():
    return mm.read_ldscores(DIRECTORY / "scores")


def test_heritability_matches(ld_scores):
    result = mm.genetics.h2(mm.read_sumstats(DIRECTORY / "first.sumstats"), ldscores=ld_scores)
    actual = result.h2.select(*EXPECTED["h2"]).row(0, named=True)
    assert actual == pytest.approx(EXPECTED["h2"], abs=PRINTED_TOLERANCE)


def test_genetic_correlation_matches(ld_scores):
    traits = [mm.read_sumstats(DIRECTORY / f"{name}.sumstats") for name in ("first", "second")]
    result = mm.genetics.rg(traits, ldscores=ld_scores)
    actual = result.pairs.select(*EXPECTED["rg"]).row(0, named=True)
    assert actual == pytest.approx(EXPECTED["rg"], abs=PRINTED_TOLERANCE)
