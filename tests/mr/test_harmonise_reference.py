"""Harmonisation against TwoSampleMR's `harmonise_data`."""

import numpy as np
import pytest

import multimorb as mm
from tests.support.sumstats import call_without_warnings
from tests.support.tables import read_tsv

#: Cases that TwoSampleMR gets wrong, with the correct outcome effect or None for an exclusion.
CORRECTED_CASES = {
    "dup_outcome": -0.246,
    "dup_exposure": None,
    "indel_complement": None,
    "indel_reverse_complement": 0.228,
}


@pytest.mark.parametrize(("action", "policy"), [(1, "same-strand"), (2, "frequency"), (3, "drop")])
def test_harmonised_effects_match_twosamplemr(reference, action, policy):
    directory = reference / "mr-estimators"
    exposure = mm.read_sumstats(directory / "harmonise_exposure.tsv", name="exposure")
    outcome = mm.read_sumstats(directory / "harmonise_outcome.tsv", name="outcome")
    expected = {}
    for row in read_tsv(directory / "harmonise_expected.tsv").filter(action=action).to_dicts():
        beta = CORRECTED_CASES.get(row["case"], row["beta_y"] if row["keep"] else None)
        if beta is not None:
            expected[row["snp"]] = (abs(row["beta_x"]), beta * np.sign(row["beta_x"]))

    tables = call_without_warnings(mm.mr.harmonise, exposure, outcome, palindromes=policy).tables()
    rows = tables["effects"]["snp", "beta_exposure", "beta_outcome"].rows()
    assert {snp: (beta_x, beta_y) for snp, beta_x, beta_y in rows} == expected
    assert sorted([*tables["dropped"]["snp"], *expected]) == [f"rs{i}" for i in range(101, 149)]
