"""Commands that read GWAS files: convert, inspect, harmonise, clump and the one-step analyses."""

import json

import polars as pl
import pytest

import multimorb as mm
from multimorb.cli.demo.writers import write_gwas_study
from multimorb.numerics.cluster_metrics import compute_adjusted_rand_index
from tests.support.sumstats import SUMSTATS_DIRECTORY, TRUE_SUMSTATS
from tests.support.tables import read_tsv

SSF_PATH = SUMSTATS_DIRECTORY / "formats/gwas_ssf.tsv"
SAIGE_PATH = SUMSTATS_DIRECTORY / "formats/saige.txt"
AMBIGUOUS_PATH = SUMSTATS_DIRECTORY / "refuse/ambiguous_allele1_allele2.tsv"
HARMONISE = ("mr", "harmonise", "--exposure", SSF_PATH, "--outcome")


@pytest.fixture(scope="module")
def simulation():
    design = {"centres": [[0.6], [-0.4], [0.05]], "sizes": [30, 30, 30], "junk": 0, "mean_f": 600}
    return mm.simulate.gwas(4, n_variants=40_000, traits=["bmi", "t2d"], **design)


@pytest.fixture(scope="module")
def paths(simulation, tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    exposure, outcome = write_gwas_study(simulation, directory, 1)
    return {"exposure": exposure, "outcome": outcome, "panel": directory / "panel"}


def compute_agreement(assignments):
    """Return the adjusted Rand index of assignments that are joined with the true clusters."""
    return compute_adjusted_rand_index(
        assignments["cluster"].to_numpy(), assignments["cluster_right"].to_numpy()
    )


@pytest.mark.slow
def test_ahc_from_gwas_files_recovers_the_simulated_clusters(
    run_command, simulation, paths, tmp_path
):
    inputs = ["--exposure", paths["exposure"], "--outcome", paths["outcome"]]
    run_command("mr", "ahc", *inputs, "--ld", paths["panel"], "--out", "o")
    assignments = read_tsv("o/assignments.tsv")
    assignments = assignments.join(simulation.variants, left_on="snp", right_on="rsid")
    assert len(assignments) >= 85
    assert compute_agreement(assignments) > 0.9
    assert sorted(read_tsv("o/clusters.tsv")["beta"]) == pytest.approx([-0.4, 0.05, 0.6], abs=0.03)
    assert read_tsv("o/harmonise_counts.tsv")["n_variants"].sum() == 40_000

    report = (tmp_path / "o/report.html").read_text("utf-8")
    assert "clumped them (Purcell et al. 2007)" in report
    assert "Status of every row of bmi.tsv.gz" in report
    record = json.loads((tmp_path / "o/run.json").read_text("utf-8"))
    input_names = [source["name"] for source in record["inputs"]]
    assert input_names == ["bmi.tsv.gz", "t2d.regenie.gz", "panel.bim", "panel.fam"]
    assert record["options"]["harmonise"]["traits"]["t2d"]["format"] == "REGENIE"


@pytest.mark.slow
def test_one_step_equals_two_steps_on_any_number_of_threads(run_command, paths, tmp_path):
    inputs = ["--exposure", f"exposure={paths['exposure']}", "--ld", paths["panel"]]
    inputs += ["--outcome", f"outcome={paths['outcome']}"]
    run_command("mr", "harmonise", *inputs, "--out", "h", "--threads", "1")
    run_command("mr", "estimate", *inputs, "--out", "one", "--no-report")
    run_command("mr", "estimate", "h/effects.tsv", "--out", "two", "--no-report")
    assert read_tsv("h/effects.tsv").equals(read_tsv("one/effects.tsv"))
    assert read_tsv("one/estimates.tsv").equals(read_tsv("two/estimates.tsv"))
    assert read_tsv("h/dropped.tsv").columns[:2] == ["snp", "reason"]
    assert {path.stem for path in (tmp_path / "h/figures").iterdir()} == {"variants", "frequencies"}


def test_clump_proxies_and_ld_are_consistent(run_command, simulation, paths):
    panel = ["--ld", paths["panel"]]
    thresholds = ["--r2", "0.01", "--kb", "500"]
    run_command("genetics", "clump", paths["exposure"], *panel, *thresholds, "--out", "c")
    leads = read_tsv("c/leads.tsv")["rsid"].to_list()
    lead_clusters = simulation.variants.filter(pl.col("rsid").is_in(leads))["cluster"]
    assert lead_clusters.count() == len(leads) >= 90
    run_command("genetics", "proxies", leads[0], *panel, "--out", "p")
    best_proxy = read_tsv("p/proxies.tsv").row(0, named=True)
    run_command("genetics", "ld", leads[0], best_proxy["partner"], *panel, "--out", "l")
    assert read_tsv("l/ld.tsv").to_dicts() == [best_proxy]


def test_convert_requires_the_effect_allele_of_an_ambiguous_file(cli, run_command, tmp_path):
    exit_code, _, stderr = cli("sumstats", "convert", AMBIGUOUS_PATH, "--out", "a.tsv")
    assert exit_code == 2
    assert "--effect-allele" in stderr
    assert list(tmp_path.iterdir()) == []
    run_command(
        "sumstats", "convert", AMBIGUOUS_PATH, "--out", "a.tsv", "--effect-allele", "Allele2"
    )
    assert read_tsv("a.tsv")["effect_allele", "beta"].equals(TRUE_SUMSTATS["effect_allele", "beta"])


@pytest.mark.parametrize(
    ("output", "message"), [("a.tsv", "is the input"), ("a.xlsx", "must end in")]
)
def test_convert_rejects_an_invalid_output_path(cli, run_command, output, message):
    run_command("sumstats", "convert", SSF_PATH, "--out", "a.tsv")
    _, _, stderr = cli("sumstats", "convert", "a.tsv", "--out", output, "--force")
    assert message in stderr


def test_convert_reports_excluded_rows(cli):
    path = SUMSTATS_DIRECTORY / "formats/regenie_trait.regenie"
    _, stdout, stderr = cli("sumstats", "convert", path, "--out", "r.parquet")
    assert "Wrote 12 of 13 rows" in stdout
    assert "Excluded 1 row: the program that wrote the file failed to test it" in stderr
    assert "(such as rs990000199)" in stderr


def test_inspect_describes_each_kind_of_file(run_command, paths, table):
    stdout = run_command("inspect", SAIGE_PATH)
    assert "Format: SAIGE\nEffect allele: Allele2, as in every SAIGE file" in stdout
    assert "Rows: 12; usable: 12; with p up to 5e-8: 10" in stdout
    assert "p was recomputed" in run_command("inspect", SSF_PATH)
    assert "Exposure: x" in run_command("inspect", table)
    assert "Variants: 40,000" in run_command("inspect", paths["panel"])


@pytest.mark.parametrize(
    ("path", "message"),
    [
        (AMBIGUOUS_PATH, "Allele1 or Allele2"),
        (SUMSTATS_DIRECTORY / "refuse/truncated.tsv.gz", "truncated"),
    ],
)
def test_inspect_names_the_defect_of_a_file(cli, path, message):
    _, _, stderr = cli("inspect", path)
    assert message in stderr


@pytest.mark.parametrize("effect_allele", ["Allele2", "b=Allele2"])
def test_effect_allele_option_does_not_affect_known_formats(run_command, effect_allele):
    outcomes = [f"a={SUMSTATS_DIRECTORY / 'formats/metal_stderr.tbl'}", f"b={AMBIGUOUS_PATH}"]
    options = ["--effect-allele", effect_allele, "--n", "b=900", "--out", "o", "--no-report"]
    run_command("mr", "harmonise", "--exposure", f"x={SSF_PATH}", "--outcome", *outcomes, *options)
    effects = read_tsv("o/effects.tsv").drop_nulls(["beta_a", "beta_b"])
    assert len(effects) == 7  # Two palindromic variants and an indel without a name are excluded.
    assert effects["beta_x"].to_list() == effects["beta_a"].to_list() == effects["beta_b"].to_list()
    assert set(effects["n_b"]) == {900}


def test_odds_ratios_in_the_outcome_give_odds_ratios_in_the_results(run_command):
    inputs = ["--exposure", SSF_PATH, "--outcome", SUMSTATS_DIRECTORY / "saved/or_ci_no_se.csv"]
    run_command("mr", "estimate", *inputs, "--methods", "ivw", "--out", "o", "--no-report")
    assert read_tsv("o/estimates.tsv")["odds_ratio"][0] == pytest.approx(2.718, abs=0.02)


def test_trait_names_are_escaped_in_reports_and_tables(run_command, tmp_path):
    name = "<script>x</script>"
    inputs = ["--exposure", f"@x={SSF_PATH}", "--outcome", f"{name}={SAIGE_PATH}"]
    run_command("mr", "harmonise", *inputs, "--out", "o")
    assert name not in (tmp_path / "o/report.html").read_text("utf-8")
    assert read_tsv("o/traits.tsv")["trait"].to_list() == ["'@x", name]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("mr", "ahc"), "Give an effects table, or GWAS files"),
        (("mr", "ahc", SSF_PATH, "--ld", "p"), "apply to GWAS files"),
        ((*HARMONISE, "absent.tsv"), "absent.tsv: No such file"),
        ((*HARMONISE, SAIGE_PATH, "--ld", "p"), "nor PLINK files"),
        ((*HARMONISE, SAIGE_PATH, "--build", "z=37"), "no trait named 'z'"),
        ((*HARMONISE, SAIGE_PATH, "--columns", "beta"), "FIELD=COLUMN"),
        ((*HARMONISE, SAIGE_PATH, "--clump", "ld"), "needs an LD panel"),
        (("genetics", "clump", SSF_PATH), "needs a panel"),
        (("mr", "phewas", SSF_PATH, "--exposure", SSF_PATH), "needs a column called file"),
    ],
)
def test_invalid_arguments_are_rejected(cli, arguments, message):
    exit_code, _, stderr = cli(*arguments, "--out", "o")
    assert exit_code == 2
    assert message in stderr


@pytest.mark.slow
def test_printed_demo_command_reproduces_the_demo(run_command):
    stdout = run_command("demo", "gwas", "--no-report")
    arguments = stdout[stdout.index("mr ahc") : stdout.index("DIRECTORY")].split()
    run_command(*arguments, "repeat", "--no-report")
    assert read_tsv("repeat/clusters.tsv").equals(read_tsv("multimorb-demo/clusters.tsv"))
    truth = read_tsv("multimorb-demo/truth.tsv")
    assert compute_agreement(read_tsv("repeat/assignments.tsv").join(truth, "snp")) > 0.85
