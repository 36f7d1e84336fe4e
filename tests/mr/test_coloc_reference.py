"""Colocalisation against stored results of the R package coloc."""

import json

import polars as pl
import pytest

import multimorb as mm
from multimorb.numerics.inference import compute_two_sided_p

TRAIT_KEYS = ("trait1", "trait2")
#: The columns that each form of a stored call passed to coloc, if not `beta` and `varbeta` alone.
COLUMNS_BY_INPUT = {"p": ["p", "maf", "n"], "beta_maf_n": ["beta", "varbeta", "maf", "n"]}


def read_dataset(directory, dataset):
    if dataset in ("bmi", "chd"):
        table = pl.read_csv(directory / "bmi_chd.tsv", separator="\t")
        effect_columns = [name for name in table.columns if name.startswith(("beta", "se"))]
        beta_column, se_column = effect_columns[:2] if dataset == "bmi" else effect_columns[2:4]
        return table.select("snp", beta=beta_column, varbeta=pl.col(se_column) ** 2, sd_y=1.0)
    file_name = "coloc_simulated.tsv" if dataset.startswith("D") else "coloc_eqtl.tsv"
    return pl.read_csv(directory / file_name, separator="\t").filter(dataset=dataset)


def read_trait(directory, specification, name):
    """Return one trait of a stored call, with only the columns that the call had, and its `sd`."""
    table = read_dataset(directory, specification["dataset"])
    input_form = specification["input"]
    if input_form == "p" and "p" not in table:
        z = (table["beta"] / table["varbeta"].sqrt()).to_numpy()
        table = table.with_columns(p=compute_two_sided_p(z))
    sample_sizes = {}
    if case_fraction := specification.get("case_fraction"):
        n = table["n"][0]
        sample_sizes = {"cases": n * case_fraction, "controls": n * (1 - case_fraction)}
    columns = COLUMNS_BY_INPUT.get(input_form, ["beta", "varbeta"])
    sumstats = mm.read_sumstats(
        table.select("snp", *columns), name=name, unsigned=True, **sample_sizes
    )
    sd = {name: table["sd_y"][0]} if input_form == "beta_sdy" else {}
    return sumstats, sd


@pytest.mark.parametrize("call_index", range(11))
def test_posteriors_match_coloc(reference, call_index):
    directory = reference / "mr-estimators"
    expected = json.loads((directory / "coloc.expected.json").read_text())[call_index]
    first, first_sd = read_trait(directory, expected["trait1"], "trait1")
    second, second_sd = read_trait(directory, expected["trait2"], "trait2")
    tables = mm.mr.coloc(
        first,
        second,
        sd=first_sd | second_sd,
        binary=[key for key in TRAIT_KEYS if expected[key]["type"] == "cc"],
        **{prior: expected[prior] for prior in ("p1", "p2", "p12")},
    ).tables()
    (actual,) = tables["coloc"].to_dicts()
    posteriors = [actual[f"pp_h{i}"] for i in range(5)]
    assert posteriors == pytest.approx(expected["pp_h0_to_h4"], rel=1e-8, abs=0)
    assert actual["n_variants"] == expected["n_snps"]
    assert actual["top_snp"] == expected["top_snp"]
    assert actual["top_snp_pp"] == pytest.approx(expected["top_snp_pp_h4"], rel=1e-8)
    top_variant = tables["variants"].filter(snp=actual["top_snp"])
    log_abfs = top_variant.select("log_abf_1", "log_abf_2").row(0)
    assert log_abfs == pytest.approx(expected["top_snp_log_abf"], rel=1e-8)
