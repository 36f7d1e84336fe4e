"""Reading of phenotype tables in the layouts of PLINK, REGENIE and spreadsheets."""

import polars as pl
import pytest

import multimorb as mm


def read_text(directory, text):
    path = directory / "table.txt"
    path.write_text(text, "utf-8")
    return mm.read_phenotypes(path)


def read_values(values, **options):
    frame = pl.DataFrame({"id": range(len(values)), "y": pl.Series(values, dtype=float)})
    return mm.read_phenotypes(frame, **options).values["y"].to_list()


@pytest.mark.parametrize(
    "text",
    [
        "#FID\tIID\tbmi\na\t1\t21.5\nb\t2\tNA\nc\t3\t30\nd\t4\t25\n",
        "FID IID bmi\na 1   21.5\nb 2 -9\nc 3 30\nd 4 25\n",
        "a 1 21.5\nb 2 -9\nc 3 30\nd 4 25\n",
        "a,1,21.5\nb,2,-9\nc,3,30\nd,4,25\n",
        "Our cohort\n\neid;BMI\n1;21,5\n2;\n\n3;30\n4;25\n",
        "\ufeffID,bmi\r\n1.0,21.5\r\n2.0,NaN\r\n3.0,30\r\n4.0,25\r\n",
        "#IID\tPAT\tMAT\tbmi\n1\t0\t0\t21.5\n2\t0\t0\t.\n3\t0\t0\t30\n4\t0\t0\t25\n",
    ],
)
def test_every_layout_gives_the_same_phenotypes(tmp_path, text):
    phenotypes = read_text(tmp_path, text)
    assert phenotypes.ids["id"].to_list() == ["1", "2", "3", "4"]
    assert phenotypes.values.rows() == [(21.5,), (None,), (30,), (25,)]


def test_minus_nine_is_missing_only_if_isolated():
    assert read_values([-9, -8, -10, 3]) == [-9, -8, -10, 3]
    assert read_values([-9, 1.5, 2, 3]) == [None, 1.5, 2, 3]
    assert read_values([-9, 1.5, 2, 3], missing=[]) == [-9, 1.5, 2, 3]
    assert read_values([-9, 1.5, 2, 3], missing=["none"]) == [-9, 1.5, 2, 3]


def test_minus_one_is_a_level_of_a_sign_coded_trait():
    assert read_values([-1, 1, 1, -1]) == ["-1", "1", "1", "-1"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name\tbmi\tage\na\t1\t2\n", "no column of ids"),
        ("IID\tbmi\na\t1\na\t2\n", "line 3: The id 'a' is repeated"),
        ("IID\tbmi\n", "no rows"),
        ("FID\tIID\na\ta\n", "no column beside the ids"),
        ("IID\tx\tx\na\t1\t2\n", "two columns named x"),
        (
            "IID\tx\n" + "".join(f"a{i}\t{i}.5\n" for i in range(20)) + "z\t1.2.3\n",
            "line 22: x is '1.2.3'",
        ),
    ],
)
def test_invalid_table_is_rejected(tmp_path, text, message):
    with pytest.raises(mm.InputError, match=message):
        read_text(tmp_path, text)


def test_tables_are_joined_by_id():
    first = pl.DataFrame({"id": ["a", "b", "c"], "x": [1, 2, 3]})
    second = pl.DataFrame({"IID": ["c", "d", "a", "e"], "y": [30, 40, 10, 50]})
    assert mm.read_phenotypes(first, second).values.rows() == [(1, 10), (2, None), (3, 30)]
