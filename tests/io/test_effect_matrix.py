"""Reading variant-by-trait matrices, with their table of traits."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import multimorb as mm

#: Trait 21 has two versions, and the column of "empty" has no values.
Z_CSV = '"","21","b c","21","empty"\n"rs1",1,2.5,3,NA\n"rs2",4,-5.5,6,NA\n'
TRAITS_CSV = (
    "phenotype,description,n_non_missing,n_cases,n_controls\n"
    "21,Old,100,NA,NA\nb c,NA,1000,100,900\n21,New,400,NA,NA\nempty,Empty,NA,NA,NA\n"
)


@pytest.fixture
def write_file(tmp_path):
    def write_text(name, text):
        path = tmp_path / name
        path.write_text(text)
        return path

    return write_text


@pytest.mark.parametrize(
    "z_text",
    [
        Z_CSV,
        Z_CSV.replace('"",', ""),
        Z_CSV.replace('""', "SNP").replace("b c", "B.C"),
        Z_CSV.replace('""', "lead variant"),
        Z_CSV.replace(",", ";").replace(".", ","),
        f"Z scores for 21 and others\n\n{Z_CSV}\n\n",
        Z_CSV.replace(",", "\t").replace("\n", "\r\n"),
        "chr,rsid,21,b c,21,empty\n1,rs1,1,2.5,3,\nX,rs2,4,-5.5,6,\n",
        Z_CSV.replace('"21"', '"X21"'),
    ],
)
def test_dialects_give_the_same_effects(write_file, z_text):
    effects = mm.read_matrix(write_file("traits.csv", TRAITS_CSV), z=write_file("z.csv", z_text))
    assert effects.snps == ("rs1", "rs2")
    assert effects.beta / effects.se == pytest.approx(np.array([[2.5, 3], [-5.5, 6]]))
    assert effects.n[0].tolist() == pytest.approx([360, 400])
    assert list(effects.descriptions.values()) == ["", "New"]
    assert [reason for _, reason in effects.dropped_traits] == [
        "it is repeated, and the later version was kept",
        "its effects are missing",
    ]
    assert [source.name for source in effects.sources] == ["z.csv", "traits.csv"]
    with pytest.raises(mm.InputError, match="empty cannot be used: its effects are missing"):
        effects.get_trait_index("Empty")


def test_standard_errors_are_matched_to_effects_by_name():
    traits = pl.DataFrame({"trait": ["a", "b"], "n": ["1,000", "2 000"]})
    beta = pd.DataFrame({"a": [1.0, 2], "b": [3.0, 4], "c": ["comment", ""]}, index=["rs1", "rs2"])
    reversed_se = (beta[["a", "b"]] + 10).iloc[::-1, ::-1]
    effects = mm.read_matrix(traits, beta=beta, se=reversed_se)
    assert (effects.se - effects.beta == 10).all()
    assert effects.n[0].tolist() == [1000, 2000]
    assert effects.dropped_traits == (("c", "the table of traits does not list it"),)
    with pytest.raises(mm.InputError, match="only one has the variant rs2"):
        mm.read_matrix(traits, beta=beta, se=beta[:1])


@pytest.mark.parametrize(
    ("z_text", "traits_text", "message"),
    [
        (Z_CSV.replace("2.5", "big"), TRAITS_CSV, "line 2: b c is 'big'"),
        (Z_CSV.replace("rs2", "rs1"), TRAITS_CSV, "variant is repeated"),
        ("trait,rs1,rs2\nx,1,2\n", TRAITS_CSV, "Variants go in rows"),
        (Z_CSV.partition("\n")[0], TRAITS_CSV, "no variants"),
        (Z_CSV, "phenotype,description\n21,Old\n", "needs the column n"),
        (Z_CSV, "description,n\nOld,5\n", "needs a row for each"),
        (Z_CSV, TRAITS_CSV.replace("400", "-400"), "line 4: n_non_missing is -400"),
    ],
)
def test_invalid_matrix_or_trait_table_raises(write_file, z_text, traits_text, message):
    with pytest.raises(mm.InputError, match=message):
        mm.read_matrix(write_file("traits.csv", traits_text), z=write_file("z.csv", z_text))


def test_trait_table_supplies_missing_sample_sizes_and_descriptions(write_file):
    path = write_file("effects.csv", "snp,beta_21,se_21,n_21,beta_b_c,se_b_c\nrs1,1,1,50,2,1\n")
    effects = mm.read_effects(path, traits=write_file("traits.csv", TRAITS_CSV))
    assert effects.n[0].tolist() == pytest.approx([50, 360])
    assert effects.descriptions["21"] == "New"


def test_read_z_accepts_row_names_and_drops_duplicate_or_empty_traits(write_file):
    text = 'My z\n"","50","bmi","bmi","none"\n"rs1",1,9,2.5,NA\n"rs2",-3,9,4,NA\n'
    effects = mm.read_z(write_file("z.csv", text), exposure="bmi")
    assert effects.snps == ("rs1", "rs2")
    assert effects.traits == ("50", "bmi")
    assert effects.beta.tolist() == [[1, 2.5], [-3, 4]]
    assert [name for name, _ in effects.dropped_traits] == ["bmi", "none"]
