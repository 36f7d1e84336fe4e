"""The tables and options that `genetics.export` prepares for PLINK 2 and REGENIE."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from tests.support.genotypes import assert_fits_close, make_phenotypes, run_gwas, write_bed_fileset
from tests.support.gwas_cohort import CALLS, DISEASE, N_SAMPLES, PHENO, SAMPLE_INDICES

CASES = Path(__file__).parents[1] / "data/cases/genetics"


def test_exported_tables_reproduce_the_gwas(tmp_path):
    genotypes = write_bed_fileset(tmp_path / "g", CALLS)
    site = np.array(["a", "b c", "d"])[SAMPLE_INDICES % 3]
    covar = make_phenotypes(age=np.linspace(30, 70, N_SAMPLES), site=site)
    tables = mm.genetics.export(genotypes, pheno=PHENO, covar=covar, spline=["age"]).tables()

    spline_columns = ["age.1", "age.2", "age.3", "age.4", "age.5"]
    assert tables["covar"].columns == ["FID", "IID", *spline_columns, "site.1", "site.2"]
    assert tables["plink2_pheno"]["d"].to_list() == (DISEASE + 1).tolist()
    assert tables["regenie_diseases"]["d"].to_list() == DISEASE.tolist()
    assert tables["regenie_quantities"].columns == ["FID", "IID", "y"]

    exported_pheno = mm.read_phenotypes(tables["plink2_pheno"])
    exported_covar = mm.read_phenotypes(tables["covar"])
    actual = run_gwas(genotypes, exported_pheno, exported_covar)
    expected = run_gwas(genotypes, PHENO, covar, spline=["age"]).select("beta", "se").rows()
    assert_fits_close(actual, expected, 1e-9)


@pytest.mark.parametrize(
    ("covariates", "expected"),
    [
        ([], "--glm allow-no-covars hide-covar omit-ref"),
        (["age"], "--covar-variance-standardize --glm hide-covar omit-ref"),
        (["age", "sex"], "--covar-variance-standardize --glm hide-covar omit-ref no-x-sex"),
        (["female"], "--covar-variance-standardize --glm hide-covar omit-ref no-x-sex"),
        (["age", "age2"], "--vif 1e9 --max-corr 1 --glm hide-covar omit-ref"),
    ],
)
def test_plink_options_depend_on_the_covariates(covariates, expected):
    table = pl.read_csv(CASES / "covar.tsv", separator="\t")
    table = table.with_columns(age2=pl.col("age") ** 2, female=pl.col("sex") == 2)
    result = mm.genetics.export(
        mm.read_genotypes(CASES / "cohort"),
        pheno=mm.read_phenotypes(CASES / "pheno.tsv"),
        covar=mm.read_phenotypes(table, only=covariates) if covariates else None,
    )
    assert result.plink2_options.endswith(expected)


def test_report_advises_no_x_sex(cli):
    table_options = ["--pheno", CASES / "pheno.tsv", "--covar", CASES / "covar.tsv"]
    exit_code, _, _ = cli("genetics", "export", CASES / "cohort", *table_options, "--out", "out")
    assert exit_code == 0
    assert "--glm hide-covar omit-ref no-x-sex" in Path("out/report.html").read_text("utf-8")
