"""Person-level inputs with identifying details, and extraction of what an output exposes."""

import html
import json
import re

import numpy as np
import polars as pl
from matplotlib.collections import Collection
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle, StepPatch
from matplotlib.text import Text

import multimorb as mm
from multimorb.io.table.writer import write_tsv
from tests.support.sumstats import write_panel

N_PEOPLE = 3_000
N_GENOTYPED = 800
RARE_ONSET = 47.318
UNIQUE_ONSET = 1.237
UNIQUE_AGE = 118.371
UNIQUE_VALUE = 98765.4
RARE_VARIANT_POSITION = 777_777
IDENTIFYING_NUMBERS = [RARE_ONSET, UNIQUE_ONSET, UNIQUE_AGE, UNIQUE_VALUE]
IDENTIFYING_TEXT = re.compile(
    r"B20|HIV|immunodeficiency|G10|Huntington|zz\w+|47\.3|1\.237|118\.|98,?76\d|77,?777", re.I
)


def write_cohort_inputs(directory, site=0):
    """Write `cohort<site>.tsv` and `factors<site>.tsv`.

    One person has B20, and three with a target have G10. Three have no cluster, two have an
    unusable record, one has a unique age, sex and factor value, and four share a factor level.
    """
    cohort = mm.simulate.cohort(3, n_people=N_PEOPLE, n_diseases=8, site=site).cohort
    row = pl.int_range(pl.len())
    is_young = row.is_between(10, 12)
    has_target = pl.col("F32") < 60
    table = cohort.table().with_columns(pl.when(~is_young).then(pl.col(cohort.diseases)))
    table = table.with_columns(
        id=pl.format("zzid{}", row),
        Age=pl.when(row == 0).then(UNIQUE_AGE).when(is_young).then(15.0).otherwise("Age"),
        Sex=pl.when(row == 1).then(pl.lit("zzunusual")).otherwise("Sex"),
        B20=pl.when(row == 0).then(RARE_ONSET),
        G10=pl.when(has_target & (has_target.cum_sum() <= 3)).then(30.0),
        F33=pl.when(row == 2).then(UNIQUE_ONSET).when(row.is_in([3, 4])).then(-5).otherwise("F33"),
    )
    write_tsv(table, directory / f"cohort{site}.tsv")
    factors = mm.simulate.factors(cohort, 3).table()
    factors = factors.select(
        id=table["id"],
        bmi="bmi",
        crp=pl.when(row == 5).then(UNIQUE_VALUE).otherwise("crp"),
        smoking=pl.when(row.is_between(20, 23)).then(pl.lit("zzpipe")).otherwise("smoking"),
        centre=row % 3 + 1,
    )
    write_tsv(factors[:-2], directory / f"factors{site}.tsv")


def write_genotype_inputs(directory):
    """Write the panel `g`, `pheno.tsv`, `covar.tsv`, `remove.txt` and `weights.tsv`.

    The first variant has three carriers, with extreme values of `mood`. Two people have many
    missing calls, four are removed, three lack a covariate, and the trait G10 has three cases.
    """
    biobank = mm.simulate.biobank(3, n_people=N_GENOTYPED, n_variants=600, missing=0)
    calls = biobank.calls.copy()
    calls[0] = np.arange(N_GENOTYPED) < 3
    calls[1::2, 30:32] = -9
    row = pl.int_range(pl.len())
    variants = biobank.variants.with_columns(
        pos=pl.when(row == 0).then(RARE_VARIANT_POSITION).otherwise("pos")
    )
    write_panel(directory / "g", variants, calls, biobank.male)
    fam = directory / "g.fam"
    fam.write_text(re.sub(r"\bp(\d+)", r"zzid\1", fam.read_text()))
    ids = pl.format("zzid{}", row + 1).alias("id")
    pheno = biobank.pheno.select(
        ids,
        mood=pl.when(row < 3).then(12.0).otherwise("mood"),
        disease="disease",
        G10=(row % 300 == 7).cast(pl.Int8),
    )
    write_tsv(pheno, directory / "pheno.tsv")
    age = pl.when(row == 40).then(UNIQUE_AGE).when(~row.is_between(50, 52)).then("age")
    write_tsv(biobank.covar.select(ids, age=age), directory / "covar.tsv")
    (directory / "remove.txt").write_text("".join(f"zzid{i}\n" for i in range(101, 105)))
    weights = variants.select(
        "rsid",
        "effect_allele",
        "other_allele",
        common=pl.Series(np.random.default_rng(1).normal(0, 0.01, len(variants))),
        carrier=pl.when(row == 0).then(UNIQUE_VALUE).otherwise(0.0),
    )
    write_tsv(weights, directory / "weights.tsv")


def read_page_text(directory):
    """Return the text of `report.html`, with `|` after each table cell."""
    page = (directory / "report.html").read_text("utf-8")
    page = re.sub(r"<style>.*?</style>", "", page, flags=re.DOTALL)
    return html.unescape(re.sub(r"<[^>]*>", "", re.sub(r"</t[dh]>", "|", page)))


def read_record_text(directory):
    """Return `run.json` without its checksums."""
    record = json.loads((directory / "run.json").read_text("utf-8"))
    inputs = [source["name"] for source in record["inputs"]]
    return json.dumps({**record, "inputs": inputs, "finished": None})


def extract_figure_text(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def extract_figure_numbers(figure):
    """Return every coordinate and value that the artists of `figure` hold, and its axis limits."""
    arrays = [axes.axis() for axes in figure.axes]
    arrays += [line.get_xydata() for line in figure.findobj(Line2D)]
    arrays += [patch.get_bbox().bounds for patch in figure.findobj(Rectangle)]
    for patch in figure.findobj(StepPatch):
        arrays += patch.get_data()[:2]
    for collection in figure.findobj(Collection):
        arrays += [path.vertices for path in collection.get_paths()]
        if collection.get_array() is not None:
            arrays.append(collection.get_array().compressed())
    return np.concatenate([np.ravel(array).astype(float) for array in arrays])
