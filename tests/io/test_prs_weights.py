"""Reading polygenic weights: non-additive effects, multi-score tables and GWAS files."""

import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import multimorb as mm
from tests.support.genotypes import (
    simulate_calls,
    write_bed_fileset,
    write_bgen_file,
    write_pgen_fileset,
)
from tests.support.sumstats import (
    call_without_warnings,
    capture_warnings,
    make_variants,
    write_panel,
)

CASES_DIRECTORY = Path(__file__).parents[1] / "data/cases/genetics"
CALLS = np.array([[0, 1, 2, 0, 1, 2], [2, 2, 1, 0, 0, 1], [1, 0, 0, 2, 2, 1]], np.int8)
DOSAGE_COLUMNS = [f"dosage_{copies}_weight" for copies in range(3)]


@pytest.fixture
def cohort(tmp_path):
    return write_bed_fileset(tmp_path / "g", CALLS)


def compute_scores(genotypes, source, **options):
    return call_without_warnings(
        mm.genetics.score, genotypes, weights=mm.read_weights(source, **options)
    )


def write_weights(directory, text):
    """Write `text` as w.txt, in which spaces separate cells and "~" is an empty cell."""
    (directory / "w.txt").write_text(text.replace(" ", "\t").replace("~", ""))
    return directory / "w.txt"


@pytest.mark.parametrize(
    ("genotypes", "weights", "expected"),
    [
        (
            "people_29",
            "dosage_weights_29",
            {"dosage_weights_29": [0.154, 0.243, 0.956, -0.006, 0.221, 0.173, -0.125, 1.106]},
        ),
        (
            "people_29",
            "combined_scores_29",
            {
                "SCORE0": [0.3, 0, 0, 0.2, -0.1, 0.1, 0.2, -0.1],
                "SCORE1": [0.65, 0.3, 0, 0.3, 0.3, 0.85, 0.15, 0.35],
            },
        ),
        (
            "people_29",
            "recessive_weights",
            {"recessive_weights": [0.85, 0.3, -0.1, 0.3, 0.3, 0.85, 0.15, 0.35]},
        ),
        ("cohort", "pgs_dosage", {"pgs_dosage": [0.1, 0.6]}),
        ("cohort", "pgs_mixed", {"pgs_mixed": [0.1, 0.6]}),
        ("cohort", "saige_weights", {"saige_weights": [0.5, 0.7, 0]}),
    ],
)
def test_cases_give_expected_scores(genotypes, weights, expected):
    result = compute_scores(
        mm.read_genotypes(CASES_DIRECTORY / genotypes), CASES_DIRECTORY / f"{weights}.txt"
    )
    assert result.scores.columns[3:] == list(expected)
    assert result.dropped.is_empty()
    for name, values in expected.items():
        assert result.scores[name][: len(values)].to_list() == pytest.approx(values, abs=1e-12)


def test_real_catalog_files_are_scored(reference, tmp_path):
    directory = reference / "real-files/sumstats"
    for file_name in ("PGS004255_hmPOS_GRCh38.txt.gz", "combined.txt.gz"):
        rows = pl.read_csv(directory / file_name, separator="\t", comment_prefix="#")
        position = "hm_pos" if "hm_pos" in rows else "chr_position"
        variants = rows.select("effect_allele", "other_allele", chrom="chr_name", pos=position)
        variants = variants.unique(maintain_order=True).with_columns(rsid=pl.lit(None, pl.String))
        panel = write_panel(
            tmp_path / file_name[:3], variants, np.tile([0, 1, 2], (len(variants), 1))
        )
        result = compute_scores(panel, directory / file_name)
        if "accession" in rows:
            totals = rows.group_by("accession").agg(pl.sum("effect_weight")).rows()
            expected = {name: [0, total, 2 * total] for name, total in totals}
            assert result.summary["n_variants"].to_list() == [77, 77]
        else:
            expected = {"PGS004255_hmPOS_GRCh38": rows.select(DOSAGE_COLUMNS).sum().row(0)}
        assert sorted(result.scores.columns[3:]) == sorted(expected)
        for name, values in expected.items():
            assert result.scores[name].to_list() == pytest.approx(values, abs=1e-12)


@pytest.mark.slow
@settings(max_examples=12)
@given(st.integers(0, 2**32 - 1), st.sampled_from([write_bed_fileset, write_pgen_fileset]))
def test_mixed_effect_types_match_direct_lookup(tmp_path_factory, seed, write_genotypes):
    rng = np.random.default_rng(seed)
    dosages = simulate_calls(rng, 12, 30, 0.1)
    if write_genotypes is write_pgen_fileset:
        dosages = np.where(dosages < 0, -9, rng.integers(0, 17, dosages.shape) / 8)
    genotypes = write_genotypes(tmp_path_factory.mktemp("mixed") / "g", dosages)
    patterns = {"additive": [0, 1, 2], "dominant": [0, 1, 1], "recessive": [0, 0, 1]}
    rows = []
    expected = {"first": np.zeros(30), "second": np.zeros(30)}
    for accession, total in expected.items():
        for index in rng.permutation(12)[:8]:
            is_flipped = rng.random() < 0.5
            effect_type = rng.choice([*patterns, "dosage"])
            row = {"accession": accession, "rsID": f"rs{index + 1}"}
            row["effect_allele"] = "G" if is_flipped else "A"
            row["other_allele"] = "A" if is_flipped else "G"
            if effect_type == "dosage":
                weight_by_dosage = rng.standard_normal(3)
                row.update(zip(DOSAGE_COLUMNS, weight_by_dosage, strict=True))
            else:
                row["effect_weight"] = rng.standard_normal()
                row[f"is_{effect_type}"] = True
                weight_by_dosage = row["effect_weight"] * np.array(patterns[effect_type])
            rows.append(row)
            is_called = dosages[index] >= 0
            copies = 2 - dosages[index] if is_flipped else dosages[index]
            terms = np.interp(copies, [0, 1, 2], weight_by_dosage)
            total += np.where(is_called, terms, terms[is_called].mean())
    result = compute_scores(genotypes, pl.DataFrame(rows)[rng.permutation(len(rows))])
    for name, values in expected.items():
        assert result.scores[name].to_numpy() == pytest.approx(values, abs=1e-9)


@pytest.mark.parametrize(
    ("chromosome", "effect_allele", "expected"),
    [
        ("X", "A", [1, 50.5, 100, 1, 10, 100]),
        ("X", "G", [100, 50.5, 1, 100, 10, 1]),
        ("XY", "A", [1, 10, 100, 1, 10, 100]),
        ("Y", "A", [1, 5.5, 10, 1, 1, 1]),
        ("Y", "G", [10, 5.5, 1, 1, 1, 1]),
        ("MT", "G", [10, 5.5, 1, 10, 5.5, 1]),
    ],
)
def test_dosage_weights_follow_ploidy(tmp_path, chromosome, effect_allele, expected):
    male = np.arange(6) < 3
    frame = pl.DataFrame({"rsid": "rs1", "effect_allele": effect_allele})
    frame = frame.with_columns(**dict(zip(DOSAGE_COLUMNS, [1, 10, 100], strict=True)))
    (tmp_path / "b.sample").write_text(
        "ID sex\n0 D\n" + "".join(f"p{i} {2 - is_male}\n" for i, is_male in enumerate(male))
    )
    for genotypes in (
        write_bed_fileset(tmp_path / "g", CALLS[:1], chromosome, male),
        mm.read_genotypes(write_bgen_file(tmp_path / "b", CALLS[:1].astype(float), chromosome)),
    ):
        assert compute_scores(genotypes, frame).scores["score"].to_list() == pytest.approx(expected)


def test_unusable_rows_are_reported_by_reason(cohort, tmp_path):
    text = """rsID effect_allele effect_weight is_haplotype is_diplotype is_interaction effect_type
rs1 A 1 ~ ~ ~ additive
rs1 A 10 False False False recessive
rs2 A 5 TRUE ~ ~ ~
rs2 A 5 ~ True ~ ~
rs2 A 5 ~ ~ 1 ~
rs2_x_rs3 A 5 ~ ~ ~ ~
rs2 A 5 ~ ~ ~ overdominant
rs2 rs2 5 ~ ~ ~ ~
rs2 ~ 5 ~ ~ ~ ~
rs3 A NA ~ ~ ~ ~
"""
    with capture_warnings() as warnings:
        result = mm.genetics.score(cohort, weights=mm.read_weights(write_weights(tmp_path, text)))
    assert result.scores["w"].to_list() == pytest.approx([0, 1, 12, 0, 1, 12])
    assert dict(result.variants.rows()) == {
        "the weight is for a haplotype": 1,
        "the weight is for a diplotype": 1,
        "the weight is for an interaction": 2,
        "the effect type is not one of additive, dominant and recessive": 1,
        "an allele is neither bases nor a recognised code": 1,
        "the effect allele is missing": 1,
        "the weight is missing": 1,
        "scored": 2,
    }
    assert "The weights of 8 variants cannot be scored" in warnings[0]


@pytest.mark.parametrize("column", ["accession", "PGS_ID", "score", "trait", "gene", "batch"])
@pytest.mark.parametrize("has_errors", [False, True])
def test_long_tables_are_split_into_scores(cohort, column, has_errors):
    weights = {"bmi": [0.1, -0.2, 0.3], "ldl": [0.4, 0.5, -0.6]}
    frame = pl.concat(
        make_variants([1000, 2000, 3000]).with_columns(
            pl.lit(name).alias(column), beta=pl.Series(beta)
        )
        for name, beta in weights.items()
    )
    if has_errors:
        frame = frame.with_columns(se=0.1)
    scores = compute_scores(cohort, frame).scores
    assert scores.columns[3:] == list(weights)
    assert scores[:, 3:].to_numpy() == pytest.approx(CALLS.T @ np.array([*weights.values()]).T)
    selected = compute_scores(cohort, frame, subset="ldl").scores
    assert selected[:, 3:].to_dict(as_series=False) == {
        "ldl": pytest.approx(scores["ldl"].to_list())
    }


def test_gene_annotations_do_not_split_a_score(cohort):
    frame = make_variants([1000, 2000, 3000]).with_columns(gene=pl.Series(["FTO", "MC4R", "FTO"]))
    scores = compute_scores(cohort, frame.with_columns(weight=1)).scores
    assert scores[:, 3:].to_dict(as_series=False) == {"score": pytest.approx(CALLS.sum(axis=0))}


def test_exclusions_in_one_score_do_not_affect_another(cohort, tmp_path):
    text = "accession rsid a1 weight\na rs1 A 1\na rs1 A 2\na rs2 A 1\nb rs1 A 3\nc rs9 A 1\n"
    with capture_warnings() as warnings:
        result = mm.genetics.score(cohort, weights=mm.read_weights(write_weights(tmp_path, text)))
    assert result.scores.columns[3:] == ["a", "b"]
    assert pytest.approx(np.array([CALLS[1], 3 * CALLS[0]])) == result.scores[:, 3:].to_numpy().T
    assert result.dropped.select("snp", "score").rows() == [("rs1", "a")] * 2 + [("rs9", None)]
    assert "There is no score for c" in warnings[-1]


@pytest.mark.parametrize(
    "text",
    [
        "SNP Allele1 Allele2 AF_Allele2 BETA SE Tstat\nrs1 G A 0.3 0.5 0.1 50\n",
        "SNP Allele1 Allele2 AF_Allele2 Tstat effect_weight\nrs1 G A 0.3 50 0.5\n",
        "MarkerName Allele1 Allele2 Effect StdErr\nrs1 a g 0.5 NA\nrs9 a g -0.1 0.1\n",
        "CHROM GENPOS ID ALLELE0 ALLELE1 TEST BETA SE\n1 1000 rs1 G A ADD 0.5 0.1\n"
        "1 2000 rs2 G A DOM 0.5 0.1\n",
        "#CHROM POS ID REF ALT A1 TEST OBS_CT OR LOG(OR)_SE\n1 1000 rs1 A G A ADD 9 1.6487213 0.1\n"
        "1 1000 rs1 A G A AGE 9 1.1 0.1\n",
        "#chrom pos ref alt rsids pval mlogp beta sebeta\n1 1000 G A rs1 5.7e-7 6.24 0.5 0.1\n",
        "rsID effect_allele OR\nrs1 A 1.6487213\n",
        "rsID effect_allele effect_weight HR\nrs1 A NA 1.6487213\nrs2 A 0 1\n",
        "#weight_type=OR\nrsID effect_allele other_allele effect_weight\nrs1 A G/T 0.5\n",
    ],
)
def test_effect_allele_and_scale_follow_the_format(cohort, tmp_path, text):
    result = compute_scores(cohort, write_weights(tmp_path, text))
    assert result.scores["w"].to_numpy() == pytest.approx(0.5 * CALLS[0], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("SNP Allele1 Allele2 BETA\nrs1 G A 0.5\n", "--effect-allele", "--effect-allele Allele2"),
        (
            "#weight_type=OR\nrsID effect_allele effect_weight\nrs1 A 1.6487213\n",
            "--columns odds_ratio=effect_weight",
            "--columns odds_ratio=effect_weight",
        ),
        (
            "SNP A1 W\nrs1 A 1.6487213\nrs6 A 0.9\nrs7 A 1.1\nrs8 A 1.05\nrs9 A 0.95\n",
            "may contain odds or hazard ratios",
            "--columns odds_ratio=W",
        ),
        ("SNP A1 OR\nrs1 A 0.5\nrs9 A -0.1\n", "line 3: OR is -0.1", "--columns beta=OR"),
        (
            "SNP EA beta_EUR se_EUR OR_AFR se_AFR\nrs1 A 0.5 0.1 1.1 0.1\n",
            "--subset",
            "--subset EUR",
        ),
    ],
)
def test_recommended_options_resolve_ambiguity(cli, cohort, tmp_path, text, message, options):
    arguments = ["genetics", "score", "g", "--weights", write_weights(tmp_path, text)]
    arguments += ["--out", "out", "--no-report"]
    exit_code, _, error = cli(*arguments)
    assert exit_code == 2
    assert message in " ".join(error.split())
    assert cli(*arguments, *shlex.split(options))[0] == 0
    actual = pl.read_csv("out/scores.tsv", separator="\t")[:, 3].to_numpy()
    assert actual == pytest.approx(0.5 * CALLS[0], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "MarkerName Allele1 Allele2 Weight Zscore Direction\nrs1 a g 5000 2.1 ++\n",
            "No column gives the weights",
        ),
        ("rsid a1 weight is_haplotype\nrs1 A 1 True\n", "1: the weight is for a haplotype"),
        ("rsid a1 weight is_dominant\nrs1 A 1 maybe\n", "is_dominant must be TRUE, FALSE or empty"),
        ("rsid a1 dosage_1_weight dosage_2_weight\nrs1 A 1 3\n", "three dosage weights is missing"),
        (
            "#pgs_id=PGS1\nrsID effect_allele effect_weight\nrs1 A 1\n"
            "#pgs_id=PGS2\nrsID effect_allele effect_weight\nrs2 A 1\n",
            "PGS1 and PGS2 are concatenated",
        ),
    ],
)
def test_unusable_files_are_rejected(tmp_path, text, message):
    with pytest.raises(mm.InputError, match=rf"w\.txt.*{re.escape(message)}"):
        mm.read_weights(write_weights(tmp_path, text))
