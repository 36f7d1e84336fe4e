"""The GWAS-SSF files and metadata that `genetics.gwas` writes."""

import gzip
import hashlib
from decimal import Decimal
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import yaml

import multimorb as mm
from tests.support.genotypes import make_phenotypes, simulate_calls, write_bed_fileset
from tests.support.sumstats import (
    call_without_warnings,
    capture_warnings,
    make_variants,
    write_panel,
)

CASES = Path(__file__).parents[1] / "data/cases/genetics"
RNG = np.random.default_rng(0)
CALLS = simulate_calls(RNG, 4, 200, min_eaf=0.3, max_eaf=0.7)
TRAIT = RNG.standard_normal(200)


def read_text_table(path):
    return pl.read_csv(path, separator="\t", infer_schema=False, null_values="NA")


def read_metadata(path):
    return yaml.safe_load(Path(f"{path}-meta.yaml").read_text("utf-8"))


def save_gwas(directory, genotypes, pheno, **options):
    result = call_without_warnings(mm.genetics.gwas, genotypes, pheno=pheno, **options)
    return mm.save(result, directory / "out", report=False, force=True)


def test_files_have_safe_names_and_standard_columns_and_round_trip(tmp_path):
    calls = simulate_calls(np.random.default_rng(6), 3, 3000)
    calls[2] = 0
    trait = calls[0] + np.random.default_rng(7).normal(0, 0.3, 3000)
    pheno = make_phenotypes(**{"../a/b": trait, "A_B": -trait, "=d": (trait > 1).astype(int)})
    result = mm.genetics.gwas(write_bed_fileset(tmp_path / "g", calls, "X"), pheno=pheno)
    output_directory = mm.save(result, tmp_path / "out")

    file_names = dict(result.tables()["traits"].select("trait", "file").rows())
    assert list(file_names.values()) == ["_a_b.tsv.gz", "A_B.tsv.gz", "_d.tsv.gz"]
    text = gzip.decompress((output_directory / "A_B.tsv.gz").read_bytes()).decode()
    header, first_row, *_ = text.splitlines()
    assert header.split()[:9] == [
        "chromosome",
        "base_pair_location",
        "effect_allele",
        "other_allele",
        "beta",
        "standard_error",
        "effect_allele_frequency",
        "p_value",
        "rsid",
    ]
    assert first_row.startswith("23\t1000\tA\tG\t")
    for trait_name, file_name in file_names.items():
        actual = call_without_warnings(mm.read_sumstats(output_directory / file_name).table)
        expected = call_without_warnings(result.sumstats(trait_name).table)
        assert actual.columns == expected.columns
        assert actual["chrom"].to_list() == ["X", "X"]
        assert actual[:, 5:].to_numpy() == pytest.approx(expected[:, 5:].to_numpy(), rel=1e-6)
    significant = call_without_warnings(result.sumstats("A_B").table, p=1e-300)
    assert significant["rsid"].to_list() == ["rs1"]


def test_cohort_case_is_valid_ssf(tmp_path):
    pheno = mm.read_phenotypes(CASES / "pheno.tsv")
    covar = mm.read_phenotypes(CASES / "covar.tsv")
    output_directory = save_gwas(tmp_path, mm.read_genotypes(CASES / "cohort"), pheno, covar=covar)
    binary_fields = {"case_control_study": True, "case_count": 151, "control_count": 249}
    for trait, sample_fields in (("y", {}), ("d", binary_fields)):
        path = output_directory / f"{trait}.tsv.gz"
        table = read_text_table(path)
        assert table[:, :8].null_count().row(0) == (0,) * 8
        assert table["chromosome"].to_list() == ["1", "1", "1", "23", "23", "23", "24", "25"]
        assert table.select("rsid", "variant_name").rows()[1:3] == [
            ("rs2", None),
            (None, "Affx-12345"),
        ]
        excluded = read_text_table(output_directory / f"{trait}.excluded.tsv")
        assert excluded.select("rsid", pl.col("beta").is_null(), "reason").rows() == [
            ("rs101", True, "the variant is monomorphic"),
            ("rs104", False, "an allele is not a sequence of A, C, G and T"),
        ]
        metadata = read_metadata(path)
        assert metadata["data_file_name"] == path.name
        assert metadata["data_file_md5sum"] == hashlib.md5(path.read_bytes()).hexdigest()
        assert metadata["samples"] == [{"sample_size": 400, **sample_fields}]
        assert metadata["adjusted_covariates"] == ["age", "sex"]
        assert (metadata["file_type"], metadata["genome_assembly"]) == ("GWAS-SSF v1.0", "NR")
        assert mm.read_sumstats(path).table()["chrom"][-3:].to_list() == ["X", "Y", "MT"]


def test_names_that_are_not_rsids_match_a_panel_on_another_build(tmp_path):
    names = ["rs1", "Affx-2", "=exm3", "rs4"]
    variants = make_variants([1000, 2000, 3000, 4000]).with_columns(rsid=pl.Series(names))
    genotypes = write_panel(tmp_path / "g", variants, CALLS)
    pheno = make_phenotypes(y=CALLS[1] + 0.001 * TRAIT)
    path = save_gwas(tmp_path, genotypes, pheno) / "y.tsv.gz"
    assert 0 < Decimal(read_text_table(path)["p_value"][1]) < Decimal("1e-400")

    sumstats = mm.read_sumstats(path)
    assert call_without_warnings(sumstats.table)["rsid"].to_list() == names
    panel = write_panel(tmp_path / "panel", variants.with_columns(pl.col("pos") + 77), CALLS)
    leads = call_without_warnings(mm.genetics.clump, sumstats, ld=panel).leads
    assert leads["rsid"].to_list() == ["Affx-2"]
    assert mm.read_weights(path).variants["rsid"].to_list() == names


@pytest.mark.parametrize(
    ("prefix", "position", "build", "expected"),
    [
        ("g", 10**6, None, "NR"),
        ("g", 10**6, "hg38", "GRCh38"),
        ("g_hg19", 10**6, None, "GRCh37"),
        ("g", 249_200_000, None, "GRCh37"),
        ("g_hg38", 249_200_000, None, "GRCh37"),
    ],
)
def test_build_is_recorded_only_on_evidence(tmp_path, prefix, position, build, expected):
    genotypes = write_panel(tmp_path / prefix, make_variants(position + np.arange(4)), CALLS)
    output_directory = save_gwas(tmp_path, genotypes, make_phenotypes(y=TRAIT), build=build)
    assert read_metadata(output_directory / "y.tsv.gz")["genome_assembly"] == expected


def test_unknown_build_is_rejected(tmp_path):
    genotypes = write_bed_fileset(tmp_path / "g", CALLS)
    with pytest.raises(mm.InputError, match="build"):
        mm.genetics.gwas(genotypes, pheno=make_phenotypes(y=TRAIT), build="mm10")


def test_results_with_numeric_allele_codes_stay_in_the_main_file(tmp_path):
    variants = make_variants([1, 2, 3, 4]).with_columns(effect_allele=1, other_allele=2)
    genotypes = write_panel(tmp_path / "g", variants, CALLS)
    with capture_warnings() as warnings:
        result = mm.genetics.gwas(genotypes, pheno=make_phenotypes(y=TRAIT))
    path = mm.save(result, tmp_path / "out", report=False) / "y.tsv.gz"
    assert len(read_text_table(path)) == 4
    assert read_metadata(path)["file_type"] == "non-GWAS-SSF"
    assert "the GWAS Catalog will not accept it" in warnings[0]
