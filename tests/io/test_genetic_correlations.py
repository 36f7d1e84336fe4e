"""Reading a table of genetic correlations."""

import numpy as np
import pytest

import multimorb as mm


def read_rg_text(directory, text):
    path = directory / "rg.csv"
    path.write_text(text)
    return mm.read_rg(path)


@pytest.mark.parametrize(
    "text",
    [
        "phenotype\trg_bmi\trg_edu\nfat\t0.8\tNA\nBooks\t\t-1.05\n",
        "Correlations\n\nTrait;RG BMI;rg.edu\nfat;0,8;\nbooks;;-1,05\n",
        '"","rg_bmi","rg_edu"\n"fat",0.8,NA\n"books",NA,-1.05\n',
        "p1 p2 rg se\nd/bmi.sumstats.gz  d/fat.sumstats.gz  0.8 0.1\nbooks edu -1.05 0.2\n",
    ],
)
def test_layouts_give_the_same_correlations(tmp_path, text):
    rg = read_rg_text(tmp_path, text)
    actual = [rg.get_correlations(trait, ["fat", "books"]) for trait in ("bmi", "edu")]
    np.testing.assert_array_equal(actual, [[0.8, np.nan], [np.nan, -1.05]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("trait,value\nfat,0.8\n", "then rg_<ID>"),
        ("trait,rg_bmi\nfat,80\n", "percentages"),
        ("trait,rg_bmi\nfat,0.8\nfat,0.1\n", "line 3: fat has two"),
    ],
)
def test_invalid_table_raises(tmp_path, text, message):
    with pytest.raises(mm.InputError, match=message):
        read_rg_text(tmp_path, text)
