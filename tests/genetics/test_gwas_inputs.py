"""Selection and validation of the samples, variants, traits and covariates of `genetics.gwas`."""

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.genotypes import (
    assert_fits_close,
    fit_exact_linear,
    make_phenotypes,
    make_sample_table,
    run_gwas,
    write_bed_fileset,
)
from tests.support.gwas_cohort import (
    CALLS,
    COVARIATES,
    DISEASE,
    N_SAMPLES,
    NO_COVARIATES,
    PHENO,
    SAMPLE_INDICES,
    TRAIT,
)
from tests.support.sumstats import capture_warnings


@pytest.fixture(scope="module")
def genotypes(tmp_path_factory):
    return write_bed_fileset(tmp_path_factory.mktemp("cohort") / "g", CALLS)


def test_membership_table_gives_log_odds_of_all_samples(genotypes, tmp_path):
    log_odds = np.where(SAMPLE_INDICES == 1, np.nan, TRAIT)
    path = tmp_path / "membership.tsv"
    make_sample_table(
        cluster=1 + DISEASE,
        p_1=DISEASE,
        logodds_1=log_odds,
        logodds_2=-log_odds,
        intervals_observed=DISEASE,
        low_confidence=SAMPLE_INDICES % 10 == 0,
    ).write_csv(path, separator="\t")
    pheno = mm.read_phenotypes(path)

    remove = mm.read_people(["p3", "unknown"])
    with pytest.warns(mm.DataWarning, match="selects on the trait"):
        result = mm.genetics.gwas(genotypes, pheno=pheno, remove=remove, paper=True)
    assert result.get_main_table()["trait"].to_list() == ["logodds_1", "logodds_2"]
    assert result.tables()["people"].rows() == [
        ("in the remove list (the list)", 1),
        ("low-confidence cluster assignment", 41),
        ("no value for any trait", 1),
        ("analysed", 360),
    ]
    assert len(result.tables()["dropped_people"]) == 43

    actual = run_gwas(genotypes, pheno, trait="logodds_1")
    expected = [fit_exact_linear(calls, log_odds, NO_COVARIATES) for calls in CALLS]
    assert_fits_close(actual, expected, 1e-9)

    one_trait = mm.read_phenotypes(path, only=["logodds_2"])
    with pytest.warns(mm.DataWarning, match="selects on the trait"):
        result = mm.genetics.gwas(genotypes, pheno=one_trait, people="confident")
    assert result.get_main_table()["n_people"].to_list() == [361]


@pytest.mark.parametrize(
    ("n_classes", "paper", "expected"),
    [(2, False, ["p_1", "p_2"]), (2, True, ["logodds_1", "logodds_2"]), (1, False, ["frailty"])],
)
def test_traits_of_latent_membership_table(genotypes, n_classes, paper, expected):
    p = 1 / (1 + np.exp(-TRAIT))
    columns = {"p_1": p, "p_2": 1 - p, "logodds_1": TRAIT, "logodds_2": -TRAIT}
    if n_classes == 1:
        columns = {"p_1": np.ones(N_SAMPLES), "logodds_1": np.full(N_SAMPLES, np.nan)}
    table = make_sample_table(cluster=1 + DISEASE, **columns, frailty=TRAIT)
    result = mm.genetics.gwas(genotypes, pheno=mm.read_phenotypes(table), paper=paper)
    assert result.get_main_table()["trait"].to_list() == expected


def test_variant_filters_report_exclusion_counts(genotypes):
    extract = mm.read_variants([f"RS{number}" for number in range(1, 21)])
    exclude = mm.read_variants(["rs2"])
    result = mm.genetics.gwas(genotypes, pheno=PHENO, extract=extract, exclude=exclude, maf=0.3)
    expected = [
        f"rs{number}"
        for number, calls in enumerate(CALLS[:20], start=1)
        if number != 2 and abs(calls[calls >= 0].mean() - 1) <= 0.4
    ]
    assert result.sumstats("y").table()["rsid"].to_list() == expected
    assert result.variants["n_variants"].to_list() == [4, 1, 19 - len(expected), len(expected)]


def test_unmatched_ids_raise_error_with_examples(genotypes):
    table = make_sample_table(y=TRAIT).with_columns(id="x" + pl.col("id"))
    with pytest.raises(mm.InputError, match=r"No id in .* such as 'xp1'.* 'p1'"):
        run_gwas(genotypes, mm.read_phenotypes(table))


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        ({"y": TRAIT, "k": np.full(N_SAMPLES, 3.0)}, "The trait k is constant among the 403"),
        ({"y": SAMPLE_INDICES % 3}, '`model="logistic"` if that is PLINK\'s coding'),
        ({"y": np.where(DISEASE, "high", "low")}, "has values such as 'high' and 'low'"),
        (
            {"y": TRAIT, "z": np.where(SAMPLE_INDICES < 2, TRAIT, np.nan)},
            "Only 2 samples have the trait z",
        ),
    ],
)
def test_invalid_trait_raises_error_that_names_the_cause(genotypes, traits, message):
    with pytest.raises(mm.InputError, match=message):
        run_gwas(genotypes, make_phenotypes(**traits))


@pytest.mark.parametrize(
    ("covariates", "message"),
    [
        (
            {"a": TRAIT**2, "b": COVARIATES[:, 0], "c": 3 - 2 * TRAIT**2},
            "covariates a and c are collinear",
        ),
        ({"a": DISEASE, "b": np.where(DISEASE, "x", "y")}, "covariates a and b are collinear"),
        ({"a": 2 * TRAIT}, "y is a linear combination of the covariates"),
        (
            {"a": np.full(N_SAMPLES, np.nan)},
            r"No samples remain after filtering \(403: no value for a\)",
        ),
        ({"a": [f"x{index}" for index in SAMPLE_INDICES]}, "too many for 403 samples"),
    ],
)
def test_invalid_covariates_raise_error_that_names_the_cause(genotypes, covariates, message):
    with pytest.raises(mm.InputError, match=message):
        run_gwas(genotypes, make_phenotypes(y=TRAIT), make_phenotypes(**covariates))


@pytest.mark.parametrize("parameter", ["pheno", "covar", "keep", "remove", "extract", "exclude"])
def test_path_instead_of_parsed_input_raises_error_that_names_the_parameter(genotypes, parameter):
    arguments = {"pheno": PHENO, parameter: "input.tsv"}
    with pytest.raises(mm.InputError, match=f"`{parameter}` must be .*, not str") as error:
        mm.genetics.gwas(genotypes, **arguments)
    assert error.value.parameter == parameter


def test_unmatched_ids_constant_covariate_and_outlier_give_warnings(genotypes):
    table = make_sample_table(y=np.where(SAMPLE_INDICES == 0, 999, TRAIT))
    pheno = mm.read_phenotypes(table.with_columns(pl.col("id").str.replace("p3", "q")))
    with capture_warnings() as warnings:
        mm.genetics.gwas(genotypes, pheno=pheno, covar=make_phenotypes(k=np.zeros(N_SAMPLES)))
    unmatched_ids, constant_covariate, outlier = warnings
    assert unmatched_ids.startswith("Only 292 of the 403 IDs in")
    assert constant_covariate.startswith("Excluded the covariate k,")
    assert outlier.startswith("There are extreme values in y")


def test_free_text_column_and_unmatched_remove_list_give_warnings(genotypes):
    pheno = make_phenotypes(y=TRAIT, comments=np.where(DISEASE, "moved", "seen"))
    with capture_warnings() as warnings:
        result = mm.genetics.gwas(genotypes, pheno=pheno, remove=mm.read_people(["x1"]))
    assert result.get_main_table()["trait"].to_list() == ["y"]
    free_text, unmatched_list = warnings
    assert free_text.startswith("Excluded comments in")
    assert unmatched_list.startswith("No samples were removed")


@pytest.mark.parametrize("n_truncated_bytes", [1, 101])
def test_truncated_bed_file_is_rejected_without_output(cli, tmp_path, n_truncated_bytes):
    write_bed_fileset(tmp_path / "g", CALLS)
    bed_path = tmp_path / "g.bed"
    bed_path.write_bytes(bed_path.read_bytes()[:-n_truncated_bytes])
    make_sample_table(y=TRAIT).write_csv("pheno.csv")
    exit_code, _, stderr = cli("genetics", "gwas", "g", "--pheno", "pheno.csv", "--out", "out")
    assert exit_code == 2
    assert "g.bed: its length does not fit g.bim and g.fam" in stderr
    assert "403 people need 101 for each" in stderr
    assert not list(tmp_path.glob("out*"))
