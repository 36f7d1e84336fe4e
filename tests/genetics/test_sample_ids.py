"""Matching of sample IDs between genotypes and tables, and their form in the output files."""

import re
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import multimorb as mm
from multimorb.io.genotypes.plink import write_bed
from tests.support.genotypes import run_gwas, simulate_calls
from tests.support.sumstats import call_without_warnings, make_variants

CASES = Path(__file__).parents[1] / "data/cases/genetics"


def test_bgen_ids_match_as_in_regenie_and_saige(tmp_path):
    directory = CASES / "bgen_ids"
    bgen_path = directory / "g.bgen"
    pheno = mm.read_phenotypes(directory / "pheno.tsv")
    sample_ids = (directory / "samples.txt").read_text().split()
    sample_lines = "".join(f"{sample_id} {sample_id}\n" for sample_id in sample_ids)
    (tmp_path / "g.sample").write_text("ID_1 ID_2\n0 0\n" + sample_lines)
    expected = run_gwas(mm.read_genotypes(bgen_path, sample=tmp_path / "g.sample"), pheno)
    assert expected["n"].to_list() == [480] * 5

    (tmp_path / "pairs.txt").write_text("".join(f"family {iid}\n" for iid in sample_ids))
    for sample_path in (None, directory / "samples.txt", tmp_path / "pairs.txt"):
        genotypes = mm.read_genotypes(bgen_path, sample=sample_path)
        assert run_gwas(genotypes, pheno).equals(expected)

    exported = mm.genetics.export(mm.read_genotypes(bgen_path), pheno=pheno)
    assert exported.tables()["regenie_quantities"].row(1) == ("2", "2", 0.176)
    assert exported.plink2_options.startswith("--id-delim _ ")

    (tmp_path / "short.txt").write_text("\n".join(sample_ids[1:]))
    with pytest.raises(mm.InputError, match=re.escape("480 people, but short.txt lists 479")):
        mm.read_genotypes(bgen_path, sample=tmp_path / "short.txt")


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ({"FID": ["b", "a", "c", "a_b"], "IID": ["1", "1", "1", "2"]}, [1, 0, 3, -1, -1]),
        ({"IID": ["8", "7", "1"]}, [-1, -1, -1, 1, 0]),
        ({"IID": ["7", "7_7", "8"]}, [-1, -1, -1, 1, 2]),
        ({"FID": ["x", "8"], "IID": ["7", "9"]}, [-1] * 5),
    ],
)
def test_joined_ids_match_in_both_directions(table, expected):
    joined = mm.read_people(["a_1", "b_1", "a_b_2", "7_7", "0_8"])
    separate = mm.read_people(pl.DataFrame(table))
    assert separate.find_rows(joined.ids, "joined").tolist() == expected
    inverse = [expected.index(row) if row in expected else -1 for row in range(len(separate))]
    assert joined.find_rows(separate.ids, "separate").tolist() == inverse


def test_regenie_example_gives_the_same_results_from_bgen_and_bed(reference):
    directory = reference / "real-files/regenie"
    pheno = mm.read_phenotypes(directory / "phenotype.txt")
    remove = mm.read_people(directory / "fid_iid_to_remove.txt")
    bgen_genotypes = mm.read_genotypes(directory / "example.bgen")
    bed_genotypes = mm.read_genotypes(directory / "example.bed")
    actual = run_gwas(bgen_genotypes, pheno, trait="Y1", remove=remove)
    expected = run_gwas(bed_genotypes, pheno, trait="Y1", remove=remove)
    assert actual["n"].to_list() == [500 - len(remove)] * 1000
    assert actual["neg_log10_p"].to_list() == pytest.approx(expected["neg_log10_p"].to_list())


def test_negative_ids_are_written_unchanged(tmp_path):
    rng = np.random.default_rng(1)
    sample_ids = [str(number) for number in (-1, -2, *range(1, 199))]
    variants = make_variants(1000 * np.arange(1, 31))
    calls = simulate_calls(rng, 30, 200)
    write_bed(tmp_path / "g", variants, [calls], np.zeros(200, bool), sample_ids)
    genotypes = mm.read_genotypes(tmp_path / "g")
    pheno = mm.read_phenotypes(pl.DataFrame({"IID": sample_ids, "y": rng.standard_normal(200)}))
    weights = mm.read_weights(variants.with_columns(weight=0.1))
    for table_name, analysis, options in (
        ("plink2_pheno", mm.genetics.export, {"pheno": pheno}),
        ("keep", mm.genetics.qc, {}),
        ("pcs", mm.genetics.pca, {"components": 2}),
        ("scores", mm.genetics.score, {"weights": weights}),
    ):
        result = call_without_warnings(analysis, genotypes, **options)
        path = mm.save(result, tmp_path / table_name, report=False) / f"{table_name}.tsv"
        table = pl.read_csv(path, separator="\t", infer_schema=False)
        assert table[:2, :2].rows() == [("-1", "-1"), ("-2", "-2")]
