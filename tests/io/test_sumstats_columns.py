"""Column detection in older releases, journal tables and files with mislabelled columns."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

import multimorb as mm
from tests.support.sumstats import TRUE_SUMSTATS, call_without_warnings, capture_warnings

SHORT_NAMES = {"effect_allele": "ea", "other_allele": "oa"}
#: The simulated rows with a non-zero p-value, and every alternative form of their statistics.
ROWS = (
    TRUE_SUMSTATS.filter(pl.col("p") > 0)
    .rename(SHORT_NAMES)
    .with_columns(
        z=pl.col("beta") / pl.col("se"),
        odds=pl.col("beta").exp(),
        low=(pl.col("beta") - 1.959964 * pl.col("se")).exp(),
        high=(pl.col("beta") + 1.959964 * pl.col("se")).exp(),
        oaf=1 - pl.col("eaf"),
        ln_p=-np.log(10) * pl.col("neg_log10_p"),
    )
)
VARIANT_TEMPLATES = {"SNP": "{rsid}", "EA": "{ea}", "OA": "{oa}"}
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")


def write_table(directory, templates, rows=ROWS):
    """Write table.txt with a column for each of `templates`, and return its path.

    `templates` maps each column name to a format string or a function of a row. It may also be a
    string of NAME=TEMPLATE pairs.
    """
    if isinstance(templates, str):
        templates = dict(pair.split("=") for pair in templates.split())
    lines = ["\t".join(templates)]
    for row in rows.to_dicts():
        cells = [
            template(row) if callable(template) else template.format(**row)
            for template in templates.values()
        ]
        lines.append("\t".join(map(str, cells)))
    path = directory / "table.txt"
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


def assert_matches_rows(actual, *extra_fields, rel=1e-5):
    """Compare the effect allele, beta, se and `extra_fields` of `actual` with `ROWS`."""
    for field in ("effect_allele", "beta", "se", *extra_fields):
        column = ROWS[SHORT_NAMES.get(field, field)]
        expected = column.to_list()
        if column.dtype.is_float():
            expected = pytest.approx(expected, rel=rel)
        assert actual[field].to_list() == expected, field


# fmt: off
TEMPLATES_BY_FORMAT = {
    "FinnGen, first releases": "#chrom={chrom} pos={pos} ref={oa} alt={ea} rsids={rsid} pval={p} "
    "beta={beta} sebeta={se} maf={eaf} maf_cases={eaf} maf_controls={eaf}",
    "SAIGE": "CHR={chrom} POS={pos} SNPID={rsid} Allele1={oa} Allele2={ea} AC_Allele2=9 "
    "AF_Allele2={eaf} N={n} BETA={beta} SE={se} Tstat=-3 p.value={p} varT=2",
    "METAL": "MarkerName={rsid} Allele1={ea} Allele2={oa} Freq1={eaf} Effect={beta} StdErr={se} "
    "log(P)=-{neg_log10_p}",
    "GWAS-SSF": "variant_id={rsid} p_value={p} chromosome={chrom} base_pair_location={pos} "
    "effect_allele={ea} other_allele={oa} effect_allele_frequency={eaf} beta=NA "
    "odds_ratio={odds} standard_error={se}",
    "Pan-UK Biobank": "chr={chrom} pos={pos} ref={oa} alt={ea} af_controls_EUR={eaf} "
    "beta_EUR={beta} se_EUR={se} pval_EUR={ln_p} low_confidence_EUR=false",
    "PLINK 2": "#CHROM={chrom} POS={pos} ID={rsid} REF={ea} ALT1={oa} A1={ea} ALT_FREQ={oaf} "
    "TEST=ADD OBS_CT={n} BETA={beta} SE={se} NEG_LOG10_P={neg_log10_p}",
    "PGC": "CHROM={chrom} ID={rsid} POS={pos} A1={ea} A2={oa} FCAS={eaf} FCON={eaf} BETA={beta} "
    "SE={se} PVAL={p} NCAS=100 NCON=900",
    "GIANT": "SNP={rsid} A1={ea} A2={oa} Freq1.Hapmap={eaf} b={beta} se={se} p={p} N={n}",
    "GLGC 2013": "SNP_hg18=chr1:5 SNP_hg19=chr{chrom}:{pos} rsid={rsid} A1={ea} A2={oa} "
    "beta={beta} se={se} N={n} P-value={p} Freq.A1.1000G.EUR={eaf}",
    "fastGWA": "CHR={chrom} SNP={rsid} POS={pos} A1={ea} A2={oa} N={n} AF1={eaf} BETA={beta} "
    "SE={se} P={p}",
    "GEMMA": "chr={chrom} rs={rsid} ps={pos} allele1={ea} allele0={oa} af={eaf} beta={beta} "
    "se={se} p_wald={p}",
    "GWAMA": "rs_number={rsid} reference_allele={ea} other_allele={oa} eaf={eaf} OR={odds} "
    "OR_95L={low} OR_95U={high} p-value={p} n_studies=3",
    "PheWeb": "chrom={chrom} pos={pos} ref={oa} alt={ea} pval={p} beta={beta} sebeta={se} af={eaf}",
    "MTAG": "SNP={rsid} CHR={chrom} BP={pos} A1={ea} A2={oa} Z=1 N={n} FRQ={eaf} mtag_beta={beta} "
    "mtag_se={se} mtag_z={z} mtag_pval={p}",
    "GCTA-MLMA": "Chr={chrom} SNP={rsid} bp={pos} A1={ea} A2={oa} Freq={eaf} b={beta} se={se} "
    "p={p}",
    "Rvtests or GLGC": "rsID={rsid} CHROM={chrom} POS_b37={pos} REF={oa} ALT={ea} N={n} "
    "POOLED_ALT_AF={eaf} EFFECT_SIZE={beta} SE={se} pvalue={p}",
    "FinnGen, GBMI or COVID-19 HGI meta-analysis": "#CHR={chrom} POS={pos} REF={oa} ALT={ea} "
    "all_inv_var_meta_beta={beta} all_inv_var_meta_sebeta={se} all_inv_var_meta_p={p} "
    "all_meta_AF={eaf} rsid={rsid}",
    "SNPTEST": "rsid={rsid} chromosome={chrom} position={pos} alleleA={oa} alleleB={ea} "
    "all_maf=0.1 frequentist_add_pvalue={p} frequentist_add_beta_1={beta} "
    "frequentist_add_se_1={se}",
    "PGC, first releases": "snpid={rsid} hg18chr={chrom} bp={pos} a1={ea} a2={oa} or={odds} "
    "se={se} pval={p} CEUaf=0.5",
    "PLINK 1 meta-analysis": "CHR={chrom} BP={pos} SNP={rsid} A1={ea} A2={oa} N=3 P={p} P(R)=0.5 "
    "OR={odds} OR(R)=1 Q=0.5 I=0",
    "a table with named columns": "markername={rsid} chr={chrom} bp_hg19={pos} effect_allele={ea} "
    "noneffect_allele={oa} effect_allele_freq={eaf} Effect=missense case=x beta={beta} p_dgc={p}",
}
# fmt: on


@pytest.mark.parametrize("name", TEMPLATES_BY_FORMAT)
def test_format_is_detected_from_header(name, tmp_path):
    sumstats = mm.read_sumstats(write_table(tmp_path, TEMPLATES_BY_FORMAT[name]))
    assert sumstats.description.format == name
    table = call_without_warnings(sumstats.table)
    assert_matches_rows(table, "neg_log10_p", "other_allele", rel=1e-4)
    if "{eaf}" in TEMPLATES_BY_FORMAT[name] or "{oaf}" in TEMPLATES_BY_FORMAT[name]:
        assert_matches_rows(table, "eaf", rel=1e-4)
    else:
        assert table["eaf"].is_null().all()
    assert table["pos"].is_null().all() or table["pos"].to_list() == ROWS["pos"].to_list()


def test_space_padded_plink_1_table_is_read(tmp_path):
    header = (
        " CHR          SNP         BP   A1       TEST    NMISS       BETA         STAT     P \n"
    )
    line = "{chrom:>4} {rsid:>12} {pos:>10} {ea:>4}        ADD {n:>8} {beta:>10} {z:>12} {p:>12} \n"
    path = tmp_path / "x.assoc.linear"
    path.write_text(header + "".join(line.format(**row) for row in ROWS.to_dicts()))
    table = mm.read_sumstats(path).table()
    assert_matches_rows(table, "n", "pos")
    assert table["other_allele"].is_null().all()


def format_typeset_p(row):
    mantissa, exponent = f"{row['p']:.5e}".split("e")
    return f"{mantissa} × 10{str(int(exponent)).translate(SUPERSCRIPTS)}"


@pytest.mark.parametrize(
    "effect",
    [
        {"OR (95% CI)": "{odds:.9f} ({low:.9f}–{high:.9f})"},
        {"Odds ratio": "{odds:.9f}", "95% CI": "[{low:.9f}, {high:.9f}]"},
        {"HR": "{odds:.9f}", "Lower 95% CI": "{low:.9f}", "Upper 95% CI": "{high:.9f}"},
        {"β (SE)": lambda row: f"{row['beta']} ({row['se']})".replace("-", "−")},
        {"Beta": "{beta}", "95% CI": "{low:.9f}-{high:.9f}"},
        {
            "Beta (95% CI)": lambda row: (
                f"{row['beta']} ({np.log(row['low']):.9f} to {np.log(row['high']):.9f})"
            )
        },
        {
            "Beta": "{beta}",
            "95% CI": lambda row: f"{np.log(row['low']):.9f}-{np.log(row['high']):.9f}",
        },
        {"Effect size": "{beta}*", "Z-score": "{z}"},
    ],
    ids=lambda columns: " ".join(columns),
)
def test_journal_table_notation_is_parsed(effect, tmp_path):
    columns = {
        "Lead SNP": "{rsid}†",
        "Chr:Position (GRCh37)": "chr{chrom}:{pos:,}",
        "EA/OA": "{ea}/{oa}",
        "EAF (%)": lambda row: f"{100 * row['eaf']:.2f}%",
        **effect,
        "P value": format_typeset_p,
        "Sample size": "{n:,}",
    }
    sumstats = mm.read_sumstats(write_table(tmp_path, columns))
    assert_matches_rows(
        call_without_warnings(sumstats.table),
        "rsid",
        "chrom",
        "pos",
        "other_allele",
        "eaf",
        "neg_log10_p",
        "n",
        rel=1e-4,
    )
    assert sumstats.description.build.name == "GRCh37"


@pytest.mark.parametrize(
    ("columns", "expected_warning"),
    [
        ("BETA={odds} SE={se} P={p}", "BETA contains odds ratios"),
        ("OR={beta} SE={se} P={p}", "OR contains effects on the additive or log scale"),
        ("OR={odds} SE={se_of_odds} P={p}", "SE contains standard errors of the odds ratios"),
        ("BETA={beta} SE={variance} P={p}", "SE contains variances"),
        ("BETA={beta} SE={margin} P={p}", "SE contains half-widths"),
        ("BETA={se} SE={beta} P={p}", "SE contains effects"),
        ("BETA={z} SE={se} P={p}", "BETA contains z statistics"),
        ("BETA={beta} SE={se} P={neg_log10_p}", "P contains base-10 logarithms"),
        ("BETA={beta} SE={se} P={ln_p}", "P contains natural logarithms"),
        ("BETA={beta} SE={se} LOG10P={p}", "LOG10P contains untransformed p-values"),
        ("BETA={odds} SE={se} Z={z}", "BETA contains odds ratios"),
    ],
)
def test_mislabelled_column_is_reinterpreted_with_warning(columns, expected_warning, tmp_path):
    se = pl.col("se")
    rows = ROWS.with_columns(se_of_odds=se * pl.col("odds"), variance=se**2, margin=1.959964 * se)
    sumstats = mm.read_sumstats(
        write_table(tmp_path, "SNP={rsid} EA={ea} OA={oa} " + columns, rows)
    )
    with capture_warnings() as messages:
        assert_matches_rows(sumstats.table(), "neg_log10_p", rel=1e-4)
    assert expected_warning in " ".join(messages)
    assert len(call_without_warnings(sumstats.table, p=5e-8)) == 9


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("BETA={beta} SE={eaf} P={p}", "columns BETA, SE and P disagree"),
        ("BETA={odds} SE={se}", "BETA is always positive, and near 1.*odds_ratio"),
        ("BETA={odds} P={p}", "BETA is always positive"),
        ("OR={beta} SE={se}", "OR has negative values"),
        ("BETA={beta} P={neg_log10_p}", "P has values outside 0 to 1"),
        ("BETA={beta} SE={se} Z={outcome_beta}", "disagree"),
        ("BETA={beta} SE={se} Z={opposite}", "Z often has the opposite sign"),
        ("BETA={beta} beta={se} SE={se}", "Columns 4 and 5 are each called BETA"),
        ("P={p}", "no effect"),
    ],
)
def test_inconsistent_columns_are_rejected(columns, message, tmp_path):
    rows = ROWS.with_columns(opposite=-pl.col("z"))
    with pytest.raises(mm.InputError, match=rf"^table\.txt: .*{message}"):
        mm.read_sumstats(write_table(tmp_path, "SNP={rsid} EA={ea} OA={oa} " + columns, rows))


@pytest.mark.parametrize("seed", range(20))
def test_correctly_labelled_columns_are_not_reinterpreted(seed):
    """Rounded effects, t tests and genomic control must not trigger a relabelling."""
    rng = np.random.default_rng(seed)
    n_variants = rng.choice([6, 30, 1000])
    df = rng.choice([80, 10**5])
    inflation = rng.choice([1, 1.1])
    z = rng.normal(0, rng.choice([1, 6]), n_variants)
    se = rng.uniform(0.005, 0.05, n_variants)
    effect = {"OR": np.exp(z * se).round(3)} if seed % 2 else {"beta": (z * se).round(3)}
    table = pl.DataFrame(
        {
            "SNP": [f"rs{i}" for i in range(n_variants)],
            "EA": "A",
            **effect,
            "SE": se.round(3),
            "P": 2 * stats.t.sf(abs(z) / inflation, df),
        }
    )
    messages = mm.read_sumstats(table).description.warnings
    assert not any("contains" in message for message in messages)


@pytest.mark.parametrize("p", ["0", "1e-200", "2.2e-16", "<0.001", "NA", "0.5", "7", "4.9e-324"])
def test_missing_truncated_or_inconsistent_p_value_is_recomputed(p, tmp_path):
    underflowing_row = TRUE_SUMSTATS.filter(pl.col("p") == 0).rename(SHORT_NAMES)
    rows = pl.concat([ROWS, underflowing_row], how="diagonal")
    columns = VARIANT_TEMPLATES | {"beta": "{beta}", "se": "{se}", "p": lambda row: row["p"] or p}
    sumstats = mm.read_sumstats(write_table(tmp_path, columns, rows))
    with capture_warnings() as messages:
        assert sumstats.table(p=1e-300)["neg_log10_p"].to_list() == pytest.approx([366.7356])
    assert "In 1 row, p was recomputed" in messages[0]


def test_columns_option_overrides_detection(tmp_path):
    path = write_table(tmp_path, "wert={beta} Fehler={se} x={oa} y={ea} marke={rsid} P=0.5 beta=1")
    columns = {"beta": "wert", "se": "2", "rsid": "Marke", "other_allele": "x", "p": None}
    sumstats = mm.read_sumstats(path, effect_allele="y", columns=columns, n=500)
    table = sumstats.table()
    assert_matches_rows(table, "rsid", "other_allele", "neg_log10_p", rel=1e-4)
    assert set(table["n"]) == {500}
    with pytest.raises(mm.InputError, match="no column named 'absent'"):
        mm.read_sumstats(path, effect_allele="absent")
    with pytest.raises(mm.InputError, match=r"must be rsid.*not 'bta'"):
        mm.read_sumstats(path, columns={"bta": "wert"})


def test_frequency_is_oriented_to_effect_allele(tmp_path):
    path = write_table(tmp_path, "SNP={rsid} A1={oa} A2={ea} A1FREQ={oaf} BETA={beta} SE={se}")
    assert_matches_rows(mm.read_sumstats(path, effect_allele="A2").table(), "eaf", "other_allele")
    path = write_table(tmp_path, "SNP={rsid} EA={ea} OA={oa} MAF=0.1 BETA={beta} SE={se}")
    assert mm.read_sumstats(path).table()["eaf"].is_null().all()


def test_rows_of_different_traits_are_not_pooled(tmp_path):
    rows = pl.concat(
        [
            ROWS.with_columns(trait=pl.lit("LDL"), beta=-pl.col("beta")),
            ROWS.with_columns(trait=pl.lit("HDL")),
        ]
    )
    path = write_table(
        tmp_path, VARIANT_TEMPLATES | {"Trait": "{trait}", "beta": "{beta}", "se": "{se}"}, rows
    )
    with pytest.raises(mm.InputError, match=r"LDL and HDL.*`subset`"):
        mm.read_sumstats(path)
    assert_matches_rows(call_without_warnings(mm.read_sumstats(path, subset="hdl").table))


def test_multi_trait_vcf_with_varying_format_keys_is_read(tmp_path):
    path = tmp_path / "two.vcf"
    path.write_text(
        "##fileformat=VCFv4.2\n" + "##contig=<ID=1,assembly=HG19/GRCh37>\n" * 3000
        + "##SAMPLE=<ID=b,TotalControls=900.0,TotalCases=100.0>\n"
        "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\n"
        "1\t5\trs1\tG\tA\t.\tPASS\t.\tES:SE:AF\t1:1:0.1\t0.2:0.1:0.3\n"
        "1\t6\trs2\tG\tA\t.\tPASS\t.\tSE:ES\t1:1\t0.1:-0.4\n"
        "1\t7\trs3\tG\tA,T\t.\tPASS\t.\tES:SE\t1,1:1,1\t0.1,0.2:0.1,0.1\n"
        "1\t8\trs4\tG\tA\t.\tPASS\t.\tES:SE\t1:1\t.\n"
    )  # fmt: skip
    with pytest.raises(mm.InputError, match="a and b"):
        mm.read_sumstats(path)
    sumstats = mm.read_sumstats(path, subset="b")
    assert call_without_warnings(sumstats.table)["beta", "eaf", "n", "cases"].rows() == [
        (0.2, 0.3, 1000, 100),
        (-0.4, None, 1000, 100),
    ]
    assert sumstats.description.build.name == "GRCh37"


def test_irregular_rows_are_normalised_or_excluded(tmp_path):
    path = tmp_path / "irregular.txt"
    path.write_text(
        "SNP EA OA EAF OR SE N\n"
        "rs1:5:A:G D R 0.2 1.1 0.1 548.000\nchr7:5_A_AT at a 1.5 1.1 0.1 NA\n"
        "Affx-1 - T . 1.1 0.1 2\n"
        "rs4 A A 0.2 1.1 0.1 9\nrs5 A G 0.2 0 0.1 9\nrs6 A G 0.2 1.1 0 9\nrs7 A G 0.2 1.1 inf 9\n"
        ". A G 0.2 1.1 0.1 9\nrs9 NA G 0.2 1.1 0.1 9\n"
    )  # fmt: skip
    frame, statistics = mm.read_sumstats(path).fetch_rows(None)
    columns = ["rsid", "chrom", "pos", "effect_allele", "other_allele", "eaf", "n", "problem"]
    assert frame.head(3)[columns].rows() == [
        ("rs1", None, None, "D", "I", 0.2, 548, None),
        (None, "7", 5, "AT", "A", None, None, None),
        ("Affx-1", None, None, "-", "T", None, None, None),
    ]
    assert list(statistics.exclusion_counts.values()) == [1] * 6


@pytest.mark.parametrize("kind", ["polars", "lazy", "pandas"])
def test_data_frame_is_read(kind):
    frame = ROWS.select("rsid", "chrom", "pos", "ea", "oa", "beta", "se", "p")
    source = {
        "polars": frame,
        "lazy": frame.lazy(),
        "pandas": pd.DataFrame(frame.to_dict(as_series=False)),
    }[kind]
    sumstats = mm.read_sumstats(source, name="x")
    assert_matches_rows(sumstats.table(), "pos", "chrom")
    assert len(sumstats.table(p=5e-8)) == 9
