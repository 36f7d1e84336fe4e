"""One entry for each feature: its inputs, its command, its Python call and its peers."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl

import multimorb as mm
from benchmarks import inputs, peers
from benchmarks.harness import Call, Feature, Inputs
from multimorb import biology, genetics, mr, trajectories
from multimorb.data.federation import SiteRelevance, SiteSummary
from multimorb.data.sumstats import ScanStatistics
from multimorb.trajectories.mcmc.bdeu import EMPTY, ScoreCache, score_slots

ONE_OUTCOME = Inputs(inputs.write_one_outcome, 300, "{} variants")
TWO_OUTCOMES = Inputs(inputs.write_two_outcomes, 300, "{} variants × 2 outcomes")
GWAS = Inputs(inputs.write_gwas, 500_000, "{} variants")
TRAITS = Inputs(inputs.write_traits, 5, "{} GWAS of 20,000 variants")
COHORT = Inputs(inputs.write_cohort, 50_000, "{} people × 86 diseases")
SMALL_COHORT = Inputs(inputs.write_cohort, 10_000, "{} people × 86 diseases")
REGISTRY = Inputs(inputs.write_registry, 50_000, "{} people × 86 diseases")
NETWORKS = Inputs(inputs.write_small_cohort, 50_000, "{} people × 30 diseases")
CALLS = Inputs(inputs.write_calls, 20_000, "20,000 people × {} variants")
PEOPLE = Inputs(inputs.write_genotyped_people, 5_000, "{} people × 10,000 variants")
MUNGED = Inputs(inputs.write_munged, 120_000, "{} variants")
GENES = Inputs(inputs.write_genes, 120, "{} genes of 230 variants")
SETS = Inputs(inputs.write_gene_sets, 200, "18,000 genes, {} sets")


def read_lines(file_name):
    return Path(file_name).read_text().split()


def list_site_files():
    return sorted(map(str, Path().glob("site*.json")))


def read_cox_arguments():
    time, event, membership, *covariates = pl.read_csv("cases.tsv", separator="\t").to_numpy().T
    return time.copy(), event.copy(), membership.copy(), np.array(covariates).T


def score_families(matrix, families):
    """Score each family, and each variant of it that has another variable as its first parent."""
    children = families[:, 0].copy()
    parents = np.full((len(families), matrix.max_parents), EMPTY, np.int16)
    parents[:, :4] = families[:, 1:]
    slots = np.zeros(len(families), int)
    scores = np.empty((len(families), matrix.n_variables + 1))
    score_slots(matrix, ScoreCache.from_data(matrix, 2**24), children, parents, slots, scores)


# Readers of the input files. `Call` evaluates them before it starts the timer.
effects = partial(mm.read_effects, "effects.tsv")
clusters = partial(mm.read_clusters, "clusters.tsv")
gwas_x = partial(mm.read_sumstats, "x.tsv.gz")
uncompressed_x = partial(mm.read_sumstats, "x.tsv")
gwas_y1 = partial(mm.read_sumstats, "y1.regenie.gz")
gwas_y2 = partial(mm.read_sumstats, "y2.tbl.gz")
exposure = partial(mm.read_sumstats, "exposure.tsv.gz")
traits = partial(mm.read_traits, "manifest.tsv")
panel = partial(mm.read_genotypes, "panel")
genotypes = partial(mm.read_genotypes, "g")
pheno = partial(mm.read_phenotypes, "pheno.tsv")
covar = partial(mm.read_phenotypes, "covar.tsv")
munged_a = partial(mm.read_sumstats, "a.sumstats.gz")
munged_b = partial(mm.read_sumstats, "b.sumstats.gz")
ld_scores = partial(mm.read_ldscores, "scores")
cohort = partial(mm.read_cohort, "cohort.csv")
model = partial(mm.read_model, "model.json")
sites = partial(lambda: [mm.read_document(path, SiteRelevance) for path in list_site_files()])
weights = partial(lambda: model().weights)
genes = partial(mm.read_genes, "genes.tsv")
gene_sets = partial(mm.read_gene_sets, "sets.gmt")
hits = partial(mm.read_gene_lists, "hits.tsv")
ranks = partial(mm.read_gene_lists, "ranks.tsv")

FIVE_ESTIMATORS = "ivw egger weighted_median simple_mode weighted_mode"
TABLE_OPTIONS = "--pheno pheno.tsv --covar covar.tsv"
COHORT_AND_MODEL = "cohort.csv --model model.json"
LDSC_OPTIONS = "--ref-ld-chr scores/ --w-ld-chr scores/"
QC_OPTIONS = "--maf 0.01 --geno 0.01 --mind 0.01 --hwe 1e-5 --indep-pairwise 50 5 0.2 --het"

# fmt: off
FEATURES = [
    Feature("Reading 500 rows of a GWAS", GWAS, None,
        Call(lambda gwas, names: gwas.table(rsids=names), gwas_x, partial(read_lines, "names.txt")),
        [*peers.make_duckdb_peers("from 'x.tsv.gz' where rsid in (select unnest(?))"),
             peers.PYARROW]),
    Feature("inspect", GWAS, "x.tsv.gz",
        Call(lambda gwas: sum(map(len, gwas.scan_rows(None, ScanStatistics()))), gwas_x),
        peers.make_duckdb_peers("select min(columns(*)), max(columns(*)) from 'x.tsv.gz'")),
    Feature("sumstats convert", GWAS, "x.tsv.gz",
        Call(mm.write_sumstats, gwas_x, "out.tsv", force=True),
        peers.make_duckdb_peers("copy (select *, beta / standard_error, -log10(p_value + 1e-320) "
                     "from 'x.tsv.gz') to 'peer.tsv' (delimiter '\t')")),
    Feature("k-means, k = 7, 10 starts", Inputs(inputs.write_points, 100_000, "{} × 5"), None,
        Call(mm.numerics.kmeans, partial(np.load, "points.npy"), 7, starts=10), peers.KMEANS),

    Feature("mr harmonise", GWAS, "--exposure x.tsv.gz --outcome y1.regenie.gz --ld panel",
        Call(mr.harmonise, gwas_x, gwas_y1, ld=panel)),
    Feature("mr phewas", TRAITS, "manifest.tsv --exposure exposure.tsv.gz --ld panel",
        Call(mr.phewas, exposure, traits, ld=panel)),
    Feature("mr estimate, five estimators", ONE_OUTCOME,
        f"effects.tsv --methods {FIVE_ESTIMATORS}",
        Call(mr.estimate, effects, methods=FIVE_ESTIMATORS.split()), [peers.ESTIMATORS]),
    Feature("mr estimate, MR-PRESSO", Inputs(inputs.write_one_outcome, 50, "{} variants"),
        "effects.tsv --methods presso",
        Call(mr.estimate, effects, methods=["presso"]), [peers.PRESSO]),
    Feature("mr ahc", TWO_OUTCOMES, "effects.tsv", Call(mr.ahc, effects)),
    Feature("mr pwc", Inputs(inputs.write_phenome, 300, "{} variants × 400 traits"),
        "effects.tsv --outcome outcome", Call(mr.pwc, effects, outcome="outcome"), peers.PWC),
    Feature("mr mrclust", ONE_OUTCOME, "effects.tsv", Call(mr.mrclust, effects)),
    Feature("mr navmix", Inputs(inputs.write_eight_outcomes, 300, "{} variants × 8 outcomes"),
        "effects.tsv", Call(mr.navmix, effects)),
    Feature("mr gaussian", TWO_OUTCOMES, "effects.tsv --paper",
        Call(mr.gaussian, effects, paper=True), [peers.MCLUST]),
    Feature("mr followup", TWO_OUTCOMES, "effects.tsv --clusters clusters.tsv",
        Call(mr.followup, effects, clusters=clusters)),
    Feature("mr compare", TWO_OUTCOMES, "clusters.tsv others.tsv",
        Call(mr.compare, clusters, partial(mm.read_clusters, "others.tsv"))),
    Feature("mr simulate", Inputs(inputs.write_replicates, 5, "{} replicates of 2 designs"),
        lambda: f"--outcomes 2 --correlation 0 --replicates {read_lines('n.txt')[0]}",
        Call(mr.simulate, replicates=partial(lambda: int(*read_lines("n.txt"))), outcomes=[2],
             correlation=[0])),
    Feature("mr mvmr", Inputs(inputs.write_exposures, 300, "{} variants × 3 exposures"),
        "effects.tsv --outcome y3", Call(mr.mvmr, effects, outcome="y3"), [peers.MVMR]),
    Feature("mr confounders", TRAITS,
        "manifest.tsv --exposure exposure.tsv.gz --outcome outcome.regenie.gz --ld panel",
        Call(mr.confounders, exposure, partial(mm.read_sumstats, "outcome.regenie.gz"), traits,
             ld=panel)),
    Feature("mr coloc", Inputs(inputs.write_eqtls, 15, "{} loci × 15 genes"),
        "--exposure gwas.tsv --eqtl eqtl.tsv --clusters clusters.tsv --sd 1",
        Call(mr.coloc, partial(mm.read_sumstats, "gwas.tsv"), clusters=clusters,
             eqtl=[partial(mm.read_sumstats, "eqtl.tsv")], sd={"gwas": 1, "eqtl": 1}),
        [peers.COLOC]),

    Feature("cohort check", COHORT, "cohort.csv", Call(lambda: mm.cohort.check(cohort()))),
    Feature("cohort convert", COHORT, "records.csv --people people.csv",
        Call(lambda: mm.write_cohort(mm.read_cohort("records.csv", people="people.csv"),
                                     "out.tsv", force=True))),
    Feature("trajectories relevance, budget 1", NETWORKS, "cohort.csv --target F32 F33 --budget 1",
        Call(trajectories.relevance, cohort, target=inputs.TARGETS, budget=1)),
    Feature("Scoring 2,000 families", Inputs(inputs.write_families, 50_000, "{} people"), None,
        Call(score_families, partial(inputs.read_indicator_matrix),
             partial(np.load, "families.npy")),
        [peers.PYAGRUM]),
    Feature("trajectories pool", Inputs(inputs.write_sites, 10, "{} sites"),
        lambda: " ".join(list_site_files()),
        Call(trajectories.pool, sites)),
    Feature("trajectories summarise", COHORT, "cohort.csv --weights model.json",
        Call(trajectories.summarise, cohort, weights=weights)),
    Feature("trajectories fit", COHORT, "summary.json --weights model.json --k 7",
        Call(trajectories.fit, [partial(mm.read_document, "summary.json", SiteSummary)],
             weights=weights, k=7)),
    Feature("trajectories run, from weights, 10 starts", COHORT,
        "cohort.csv --weights model.json --k 7 --starts 10",
        Call(trajectories.run, cohort, weights=weights, k=7, starts=10)),
    Feature("trajectories run, latent, k = 7", REGISTRY, "cohort.csv --k 7 --stability 0",
        Call(trajectories.run, cohort, k=7, stability=0), peers.make_stepmix_peers(7)),
    Feature("trajectories run, latent, with all defaults", REGISTRY, "cohort.csv --target F32",
        Call(trajectories.run, cohort, target="F32")),
    Feature("trajectories assign, latent", REGISTRY, COHORT_AND_MODEL,
        Call(trajectories.assign, cohort, model=model)),
    Feature("trajectories predict", REGISTRY, f"{COHORT_AND_MODEL} --horizon 10",
        Call(trajectories.predict, cohort, model=model, horizon=10)),
    Feature("trajectories assign", COHORT, COHORT_AND_MODEL,
        Call(trajectories.assign, cohort, model=model)),
    Feature("trajectories profile", SMALL_COHORT, COHORT_AND_MODEL,
        Call(trajectories.profile, cohort, model=model)),
    Feature("One weighted Cox model", Inputs(inputs.write_survival_times, 50_000, "{} people"),
        None,
        Call(lambda columns: mm.numerics.cox(*columns), partial(read_cox_arguments)),
        [peers.COXPH]),
    Feature("trajectories risk-factors", SMALL_COHORT, f"{COHORT_AND_MODEL} --factors factors.tsv",
        Call(trajectories.risk_factors, cohort, model=model,
             factors=partial(mm.read_factors, "factors.tsv"))),
    Feature("trajectories subsets", COHORT, COHORT_AND_MODEL,
        Call(trajectories.subsets, cohort, model=model)),

    Feature("genetics qc", CALLS, "g", Call(genetics.qc, genotypes),
        peers.make_plink2_peers(f"--bfile g {QC_OPTIONS}")),
    Feature("genetics pca", PEOPLE, "g --r2 1", Call(genetics.pca, genotypes, r2=1),
        peers.make_plink2_peers("--bfile g --pca approx 10")),
    Feature("genetics gwas, 7 traits", CALLS, f"g {TABLE_OPTIONS}",
        Call(genetics.gwas, genotypes, pheno=pheno, covar=covar),
        peers.make_glm_peers("--bfile g", "pheno.tsv")),
    Feature("genetics gwas, no missing calls", replace(CALLS, write=inputs.write_complete_calls),
        f"g {TABLE_OPTIONS}",
        Call(genetics.gwas, genotypes, pheno=pheno, covar=covar),
        peers.make_glm_peers("--bfile g", "pheno.tsv")),
    Feature("genetics gwas, dosages", replace(CALLS, write=inputs.write_dosages, usual_size=3_000),
        f"d.pgen {TABLE_OPTIONS}",
        Call(genetics.gwas, partial(mm.read_genotypes, "d.pgen"), pheno=pheno, covar=covar),
        peers.make_glm_peers("--pfile d", "pheno.tsv")),
    Feature("genetics gwas, a disease", replace(CALLS, usual_size=1_000),
        "g --pheno disease.tsv --covar covar.tsv",
        Call(genetics.gwas, genotypes, pheno=partial(mm.read_phenotypes, "disease.tsv"),
             covar=covar),
        peers.make_glm_peers("--bfile g", "disease.tsv")),
    Feature("genetics export", PEOPLE, f"g {TABLE_OPTIONS}",
        Call(genetics.export, genotypes, pheno=pheno, covar=covar)),
    Feature("genetics score", CALLS, "g --weights weights.tsv",
        Call(genetics.score, genotypes, weights=partial(mm.read_weights, "weights.tsv")),
        peers.make_plink2_peers("--bfile g --score weights.tsv 1 2 3 header")),
    Feature("genetics clump, r² 0.001 in 10 Mb", GWAS, "x.tsv --ld panel",
        Call(genetics.clump, uncompressed_x, ld=panel), peers.make_clump_peers(0.001, 10_000)),
    Feature("genetics clump, r² 0.1 in 250 kb", GWAS, "x.tsv --ld panel --r2 0.1 --kb 250",
        Call(genetics.clump, uncompressed_x, ld=panel, r2=0.1, kb=250),
        peers.make_clump_peers(0.1, 250)),
    Feature("genetics loci", GWAS, "x.tsv --ld panel",
        Call(genetics.loci, uncompressed_x, ld=panel)),
    Feature("genetics ld, of 500 variants", GWAS,
        lambda: " ".join([*read_lines("names.txt"), "--ld panel"]),
        Call(genetics.ld, partial(read_lines, "names.txt"), ld=panel),
        peers.make_plink1_peers("--extract names.txt --r square")),
    Feature("genetics proxies, of 500 variants", GWAS,
        lambda: " ".join([*read_lines("names.txt"), "--ld panel"]),
        Call(genetics.proxies, partial(read_lines, "names.txt"), ld=panel),
        peers.make_plink1_peers("--r2 in-phase --ld-snp-list names.txt --ld-window 99999 "
                                "--ld-window-kb 500 --ld-window-r2 0.8")),
    Feature("genetics ldscores", Inputs(inputs.write_panel, 50_000, "500 people × {} variants"),
        "panel --kb 1000", Call(genetics.ldscores, panel, kb=1000)),
    Feature("genetics h2", MUNGED, "a.sumstats.gz --ldscores scores",
        Call(lambda: genetics.h2(munged_a(), ldscores=ld_scores())),
        peers.make_ldsc_peers(f"--h2 a.sumstats.gz {LDSC_OPTIONS}")),
    Feature("genetics rg", MUNGED, "a.sumstats.gz b.sumstats.gz --ldscores scores",
        Call(lambda: genetics.rg([munged_a(), munged_b()], ldscores=ld_scores())),
        peers.make_ldsc_peers(f"--rg a.sumstats.gz,b.sumstats.gz {LDSC_OPTIONS}")),
    Feature("genetics prs", Inputs(inputs.write_ld_blocks, 4_000, "{} variants"),
        "gwas.txt --n 200000 --ld ldblk_1kg_eur",
        Call(genetics.prs, partial(mm.read_sumstats, "gwas.txt", n=200_000, effect_allele="A1"),
             ld=partial(mm.read_ld_blocks, "ldblk_1kg_eur"))),

    Feature("biology map", GWAS, "leads.tsv --genes genes.loc --ld panel --eqtl eqtls.tsv",
        Call(biology.map, partial(mm.read_signals, "leads.tsv"), ld=panel,
             genes=partial(mm.read_genes, "genes.loc"),
             eqtl=[partial(mm.read_eqtls, "eqtls.tsv")])),
    Feature("biology genes", GENES, "x.tsv.gz --ld panel --genes genes.tsv --window 0 0",
        Call(biology.genes, gwas_x, ld=panel, genes=genes, window=0)),
    Feature("biology genes, 3 traits with different variants", GENES,
        "x.tsv.gz y1.regenie.gz y2.tbl.gz --ld panel --genes genes.tsv --window 0 0",
        Call(biology.genes, [gwas_x, gwas_y1, gwas_y2], ld=panel, genes=genes, window=0)),
    Feature("biology enrich, a list", SETS, "hits.tsv --sets sets.gmt --genes genes.tsv",
        Call(biology.enrich, hits, sets=gene_sets, genes=genes)),
    Feature("biology enrich, a list, as in the papers", SETS,
        "hits.tsv --sets sets.gmt --background ranks.tsv --paper",
        Call(biology.enrich, hits, sets=gene_sets, background=ranks, paper=True), [peers.ENRICH]),
    Feature("biology enrich, a ranking, as in the papers", SETS,
        "ranks.tsv --sets sets.gmt --paper",
        Call(biology.enrich, ranks, sets=gene_sets, paper=True), [peers.GSEAPY]),
    Feature("biology network", Inputs(inputs.write_links, 100_000, "{} links"),
        "seeds.tsv --network links.tsv",
        Call(biology.network, partial(mm.read_gene_lists, "seeds.tsv"),
             network=partial(mm.read_network, "links.tsv")),
        [peers.NETWORKX]),
]
# fmt: on
