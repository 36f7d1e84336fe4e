"""Invariants of the summary statistics reader, tested on headers of no known format."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

import multimorb as mm
from tests.support.sumstats import call_without_warnings, capture_warnings

ALLELE_PAIRS = ["AG", "CT", "GA", "TC", "AC", "GT"]


def simulate_gwas(seed, row_count=12):
    rng = np.random.default_rng(seed)
    se = rng.uniform(0.02, 0.06, row_count)
    beta = se * rng.choice([-1, 1], row_count) * rng.uniform(2, 8, row_count)
    pairs = [ALLELE_PAIRS[index % 6] for index in range(row_count)]
    return pl.DataFrame(
        {
            "rsid": [f"rs{index + 1}" for index in range(row_count)],
            "chrom": "1",
            "pos": 1000 * np.arange(1, row_count + 1),
            "effect_allele": [pair[0] for pair in pairs],
            "other_allele": [pair[1] for pair in pairs],
            "eaf": rng.uniform(0.1, 0.9, row_count),
            "beta": beta,
            "se": se,
            "p": 2 * stats.norm.sf(abs(beta / se)),
            "n": float(rng.integers(1000, 9000)),
        }
    )


FIRST_GWAS = simulate_gwas(1)
SECOND_GWAS = simulate_gwas(2)
VARIANTS = FIRST_GWAS.select("rsid", "chrom", "pos", "effect_allele", "other_allele")
STATISTICS = ["eaf", "beta", "se", "p", "n"]


def read_table(source, **options):
    return call_without_warnings(mm.read_sumstats(source, **options).table)


def assert_matches(actual, expected, fields=("effect_allele", "other_allele", "beta", "se")):
    assert_frame_equal(actual.select(fields), expected.select(fields), rel_tol=1e-4)


def add_column_set(table, results, template, fields=STATISTICS):
    return table.hstack(
        results.select(pl.col(name).alias(template.format(name)) for name in fields)
    )


@pytest.mark.parametrize("template", ["{}_EUR", "EUR.{}"])
@pytest.mark.parametrize("selected_by", ["subset", "beta", "se", "p"])
def test_selecting_a_set_applies_to_every_statistic(template, selected_by):
    options = {"columns": {selected_by: template.format(selected_by)}}
    if selected_by == "subset":
        options = {"subset": "eur"}
    table = read_table(add_column_set(FIRST_GWAS, SECOND_GWAS, template), **options)
    assert_matches(table, SECOND_GWAS, ["eaf", "beta", "se", "n"])
    assert table["neg_log10_p"].to_numpy() == pytest.approx(-np.log10(SECOND_GWAS["p"].to_numpy()))


def test_set_does_not_use_overall_statistics():
    table = read_table(
        add_column_set(FIRST_GWAS, SECOND_GWAS, "{}_men", ["beta", "p"]), subset="men"
    )
    assert_matches(table, SECOND_GWAS)
    assert table["eaf", "n"].null_count().row(0) == (12, 12)
    with pytest.raises(mm.InputError, match="no standard error"):
        mm.read_sumstats(add_column_set(FIRST_GWAS, SECOND_GWAS, "{}_men", ["beta"]), subset="men")


def test_columns_from_two_sets_are_rejected():
    table = add_column_set(add_column_set(VARIANTS, FIRST_GWAS, "{}_EUR"), SECOND_GWAS, "{}_AFR")
    with pytest.raises(mm.InputError, match="different sets of results: EUR and AFR"):
        mm.read_sumstats(table, subset="EUR", columns={"beta": "beta_AFR"})


def test_named_effect_does_not_inherit_errors_of_another_effect():
    table = FIRST_GWAS.with_columns(bJ=SECOND_GWAS["beta"], joint_error=SECOND_GWAS["se"])
    with pytest.raises(mm.InputError, match=r'`columns=\{"se": "NAME"\}`'):
        mm.read_sumstats(table, columns={"beta": "bJ"})
    actual = read_table(table, columns={"beta": "bJ", "se": "joint_error"})
    assert_matches(actual, SECOND_GWAS)
    assert actual["neg_log10_p"].to_numpy() == pytest.approx(-np.log10(SECOND_GWAS["p"].to_numpy()))


def test_naming_the_other_allele_as_effect_allele_swaps_both():
    table = read_table(FIRST_GWAS, effect_allele="other_allele")
    assert table["effect_allele", "other_allele"].rows() == (
        FIRST_GWAS["other_allele", "effect_allele"].rows()
    )


def test_harmonised_and_submitted_columns_are_not_mixed():
    table = FIRST_GWAS.with_columns(
        hm_rsid="rsid",
        hm_effect_allele="other_allele",
        hm_other_allele="effect_allele",
        hm_beta=-pl.col("beta"),
    )
    assert read_table(table)["beta"].to_list() == (-FIRST_GWAS["beta"]).to_list()
    for options in ({"effect_allele": "effect_allele"}, {"columns": {"eaf": "eaf"}}):
        assert_matches(read_table(table, **options), FIRST_GWAS)
    with pytest.raises(mm.InputError, match="original alleles"):
        mm.read_sumstats(table, effect_allele="hm_effect_allele", columns={"beta": "beta"})


@pytest.mark.parametrize("template", ["{}:{}:{}:{}", "chr{}_{}_{}_{}_b38", "{}:{}_{}/{}_missense"])
def test_alleles_are_parsed_from_a_named_column(template):
    name = pl.format(template, "chrom", "pos", "other_allele", "effect_allele")
    table = FIRST_GWAS.select("beta", "se", marker=name)
    with pytest.raises(mm.InputError, match='`effect_allele="marker"`'):
        mm.read_sumstats(table)
    assert_matches(read_table(table, effect_allele="marker"), FIRST_GWAS)


def test_other_allele_column_decides_between_alleles_in_a_name():
    name = pl.format("{}:{}:{}:{}", "chrom", "pos", "effect_allele", "other_allele")
    table = FIRST_GWAS.select("beta", "se", "other_allele", marker=name)
    assert_matches(read_table(table, effect_allele="marker"), FIRST_GWAS)


@pytest.mark.parametrize("template", ["{}-{}", "{}_{}", "{}({})"])
def test_allele_is_parsed_from_a_name_suffix(template):
    table = FIRST_GWAS.select(
        "rsid", "beta", "se", risk_allele=pl.format(template, "rsid", "effect_allele")
    )
    assert_matches(read_table(table), FIRST_GWAS, ["effect_allele", "beta"])


@pytest.mark.parametrize("column", ["rsid", "pos", "eaf"])
def test_column_without_alleles_is_rejected_as_effect_allele(column):
    with pytest.raises(mm.InputError, match=f"column {column} contains .* not an allele"):
        mm.read_sumstats(FIRST_GWAS, effect_allele=column)


@pytest.mark.parametrize("value", ["rs5", "missense", "0.25", "3", "1:5:A:G"])
@pytest.mark.parametrize("field", ["effect_allele", "other_allele"])
def test_row_with_invalid_allele_is_excluded(field, value):
    sumstats = mm.read_sumstats(
        FIRST_GWAS.with_columns(FIRST_GWAS[field].clone().scatter(4, value))
    )
    with capture_warnings() as warnings:
        assert_matches(sumstats.table(), FIRST_GWAS.filter(pl.col("rsid") != "rs5"))
    assert "Excluded 1 row: an allele is neither" in warnings[0]


def test_citation_column_is_not_the_reference_allele():
    table = FIRST_GWAS.drop("other_allele").with_columns(Reference=pl.lit("Smith 2010"))
    assert read_table(table)["other_allele"].is_null().all()


@pytest.mark.parametrize("dtype", [pl.Int64, pl.Float64])
def test_alleles_one_to_four_are_translated_to_bases(dtype):
    digits = pl.col("effect_allele", "other_allele").replace_strict(list("ACGT"), [1, 2, 3, 4])
    assert_matches(read_table(FIRST_GWAS.with_columns(digits.cast(dtype))), FIRST_GWAS)


def test_alleles_one_and_two_are_not_translated_to_bases():
    sumstats = mm.read_sumstats(FIRST_GWAS.with_columns(effect_allele=1, other_allele=2))
    assert "coded 1 and 2" in sumstats.description.warnings[0]
    assert call_without_warnings(sumstats.table)["effect_allele"].unique().to_list() == ["1"]


@pytest.mark.slow
@given(st.sampled_from(["trait", "Gene", "probe_id", "cohort", "sex"]), st.permutations(range(24)))
def test_repeated_variants_are_never_pooled_in_any_row_order(column, order):
    table = pl.concat(
        results.with_columns(pl.lit(label).alias(column))
        for label, results in (("one", FIRST_GWAS), ("two", SECOND_GWAS))
    )[list(order)]
    with pytest.raises(mm.InputError, match=rf"column {column} has results for each of .*`subset`"):
        mm.read_sumstats(table).fetch_rows(None)
    assert_matches(read_table(table, subset="two").sort("pos"), SECOND_GWAS)


@pytest.mark.parametrize("column", ["trait", "gene_id", "gene"])
def test_second_trait_after_the_first_rows_is_detected_and_selectable(column, tmp_path):
    first = simulate_gwas(3, 1500).with_columns(pl.lit("one").alias(column))
    second = simulate_gwas(4, 1500).with_columns(pl.lit("two").alias(column))
    path = tmp_path / "long.tsv"
    pl.concat([first, second]).write_csv(path, separator="\t")
    with pytest.raises(mm.InputError, match="one and two"):
        mm.read_sumstats(path).fetch_rows(None)
    assert_matches(read_table(path, subset="two"), second)
    with pytest.raises(mm.InputError, match="No row is for 'three'"):
        mm.read_sumstats(path, subset="three")


def test_concatenated_analyses_without_a_label_are_rejected():
    with pytest.raises(mm.InputError, match="several analyses were concatenated"):
        mm.read_sumstats(pl.concat([FIRST_GWAS, SECOND_GWAS])).table()


def test_gene_ids_on_multiple_chromosomes_are_traits_under_any_header():
    table = FIRST_GWAS.with_columns(
        chrom=pl.int_range(1, 13), target=pl.Series(["ENSG01", "ENSG02"] * 6)
    )
    with pytest.raises(mm.InputError, match="ENSG01 and ENSG02"):
        mm.read_sumstats(table).fetch_rows(None)
    assert read_table(table)["molecular_trait_id"].to_list() == table["target"].to_list()


def test_nearest_gene_annotation_is_not_a_trait():
    table = FIRST_GWAS.with_columns(
        Gene=pl.Series(["FTO", "MC4R", "TMEM18"]).gather(np.arange(12) // 4)
    )
    assert mm.read_sumstats(table).fetch_rows(None)[0].height == 12


def test_tissue_and_gene_are_selected_together():
    table = pl.concat(
        simulate_gwas(seed).with_columns(tissue=pl.lit(tissue), gene_name=pl.lit(gene))
        for seed, (tissue, gene) in enumerate([("Liver", "A1"), ("Liver", "B1"), ("Blood", "B1")])
    )
    with pytest.raises(mm.InputError, match='`subset="Liver,A1"`'):
        mm.read_sumstats(table, subset="Liver").fetch_rows(None)
    assert_matches(read_table(table, subset="Liver,B1"), FIRST_GWAS)


def test_disabling_the_trait_column_reads_every_row():
    table = FIRST_GWAS.with_columns(trait=pl.Series(["BMI", "Body mass index"] * 6))
    assert_matches(read_table(table, columns={"trait": None}), FIRST_GWAS)


@pytest.mark.parametrize("name", ["Effect", "Estimate", "OR or BETA", "Beta/OR"])
def test_ambiguous_effect_is_resolved_or_rejected(name):
    table = FIRST_GWAS.with_columns(pl.col("beta").mul(3).exp().alias(name), pl.col("se") * 3).drop(
        "beta"
    )
    expected = FIRST_GWAS.with_columns(pl.col("beta", "se") * 3)
    assert_matches(read_table(table), expected)
    with pytest.raises(mm.InputError, match="either betas or odds ratios"):
        mm.read_sumstats(table.drop("se"))
    assert_matches(read_table(table.drop("se"), columns={"odds_ratio": name}), expected)


def test_unsigned_betas_under_an_odds_ratio_header_are_rejected():
    table = FIRST_GWAS.with_columns(OR=pl.col("beta").abs() / 2).drop("beta", "se")
    with pytest.raises(mm.InputError, match="either betas or odds ratios"):
        mm.read_sumstats(table)


def test_direction_column_signs_unsigned_effects():
    direction = pl.when(pl.col("beta") < 0).then(pl.lit("-")).otherwise(pl.lit("+"))
    table = FIRST_GWAS.with_columns(beta=pl.col("beta").abs(), Direction=direction)
    assert_matches(read_table(table), FIRST_GWAS)
    assert_matches(read_table(FIRST_GWAS.with_columns(Direction=direction)), FIRST_GWAS)


@pytest.mark.parametrize("name", ["Beta", "OR or BETA"])
def test_decrease_in_interval_text_signs_the_effect(name):
    direction = pl.when(pl.col("beta") < 0).then(pl.lit("decrease")).otherwise(pl.lit("increase"))
    interval = pl.format("[NR] unit {}", direction).alias("95% CI")
    table = FIRST_GWAS.with_columns(pl.col("beta").abs().alias(name), interval).drop("beta", "se")
    assert_matches(read_table(table), FIRST_GWAS)


def test_catalog_rows_are_scaled_by_their_interval_text():
    table = pl.DataFrame(
        {
            "STRONGEST SNP-RISK ALLELE": ["rs1-A", "rs2-C", "rs3-G", "rs4-?"],
            "SNPS": ["rs1", "rs2", "rs3", "rs4"],
            "P-VALUE": 2e-9,
            "OR or BETA": [1.2, 1.2, 1.2, 1.2],
            "95% CI (TEXT)": ["[1.13-1.27]", "[0.81-1.59] cm decrease", "[0.81-1.59]", "[NR]"],
        }
    )
    rows, _ = mm.read_sumstats(table).fetch_rows(None)
    assert rows["beta"].to_list()[:3] == pytest.approx([np.log(1.2), -1.2, None])
    assert rows["problem"].is_null().to_list() == [True, True, False, False]


def test_se_that_contradicts_interval_and_p_is_ignored():
    odds = pl.col("beta").exp()
    low = (pl.col("beta") - 1.959964 * pl.col("se")).exp()
    high = (pl.col("beta") + 1.959964 * pl.col("se")).exp()
    table = FIRST_GWAS.with_columns(OR=odds, L95=low, U95=high, se=pl.col("se") * 1.3).drop("beta")
    assert_matches(read_table(table), FIRST_GWAS)


def test_error_in_redundant_column_names_option_that_ignores_it():
    table = FIRST_GWAS.with_columns(FIRST_GWAS["eaf"].cast(pl.String).scatter(3, "0.2|0.3"))
    with pytest.raises(mm.InputError, match=r'`columns=\{"eaf": None\}`'):
        mm.read_sumstats(table)
    assert_matches(read_table(table, columns={"eaf": None}), FIRST_GWAS)


def test_table_without_usable_rows_raises_with_reason():
    with pytest.raises(mm.InputError, match=r"no row is usable.*12 rows: the two alleles"):
        mm.read_sumstats(FIRST_GWAS.with_columns(other_allele="effect_allele")).table()


def test_variant_name_replaces_missing_rsid():
    table = FIRST_GWAS.with_columns(
        rsid=pl.when(pl.col("pos") > 1000).then("rsid"),
        variant_name=pl.when(pl.col("pos") == 1000).then(pl.lit("Affx-1")),
    )
    rows = mm.read_sumstats(table).table(rsids=["Affx-1", "rs2"])
    assert rows["rsid", "pos"].rows() == [("Affx-1", 1000), ("rs2", 2000)]


def test_invalid_metadata_file_is_rejected(tmp_path):
    FIRST_GWAS.write_csv(tmp_path / "gwas.tsv", separator="\t")
    (tmp_path / "gwas.tsv-meta.yaml").write_text("samples: [\n")
    with pytest.raises(mm.InputError, match="not valid YAML"):
        mm.read_sumstats(tmp_path / "gwas.tsv")
