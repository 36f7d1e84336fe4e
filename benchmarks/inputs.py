"""Simulated inputs. Each `write_` function takes a generator and a size, and writes its files."""

import gzip
import shutil
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pgenlib
import polars as pl

import multimorb as mm
from multimorb.cli.demo.writers import write_annotation, write_gwas_study
from multimorb.data.age_intervals import AgeIntervals
from multimorb.data.federation import ScoringOptions
from multimorb.data.genotypes import MISSING_CALL, pack_calls
from multimorb.data.trajectory_model import TrajectoryWeights
from multimorb.io.genotypes.plink import write_bed
from multimorb.io.json_files import write_document
from multimorb.io.table.writer import write_frames, write_tsv
from multimorb.simulate._gwas import CAUSAL_OFFSET, VARIANTS_PER_BLOCK, simulate_variant_table
from multimorb.trajectories._relevance.interval_data import IntervalData

TARGETS = ["F32", "F33"]
_WORKING_DIRECTORY = Path()
_ROUNDED_FLOATS = pl.col(pl.Float64).round_sig_figs(6)


def _draw_seed(rng):
    return int(rng.integers(2**31))


def _write_columns(file_name, **columns):
    write_tsv(pl.DataFrame(columns), Path(file_name))


def _write_clustered_effects(rng, n_variants, n_outcomes):
    centres = rng.normal(0, 0.5, (4, n_outcomes))
    sizes = [round(0.23 * n_variants)] * 4
    n_junk = n_variants - sum(sizes)
    truth = mm.simulate.clustered_variants(rng, centres=centres, sizes=sizes, junk=n_junk)
    write_tsv(truth.effects.table(), Path("effects.tsv"))
    _write_columns("clusters.tsv", snp=truth.effects.snps, cluster=truth.labels)
    _write_columns("others.tsv", snp=truth.effects.snps, cluster=rng.permutation(truth.labels))


def write_one_outcome(rng, n_variants):
    _write_clustered_effects(rng, n_variants, 1)


def write_two_outcomes(rng, n_variants):
    _write_clustered_effects(rng, n_variants, 2)


def write_eight_outcomes(rng, n_variants):
    _write_clustered_effects(rng, n_variants, 8)


def write_exposures(rng, n_variants):
    beta = 0.05 * rng.standard_normal((n_variants, 4))
    effects = mm.Effects.from_arrays(beta, rng.uniform(0.002, 0.004, beta.shape))
    write_tsv(effects.table(), Path("effects.tsv"))


def write_phenome(rng, n_variants):
    design = {"causal": np.linspace(0, -0.5, 6), "n_traits": 384, "signal": 1.2}
    effects = mm.simulate.phenome(rng, n_variants=max(n_variants, 100), **design).effects
    write_tsv(effects.table(), Path("effects.tsv"))


def write_replicates(rng, n_replicates):
    """Write only the size, for a command that simulates its own data."""
    Path("n.txt").write_text(str(max(n_replicates, 2)))


def write_points(rng, n_points):
    noise = rng.normal(size=(n_points, 5))
    centres = rng.normal(size=(7, 5))
    np.save("points.npy", noise + centres[rng.choice(7, n_points)])


def write_gwas(rng, n_variants):
    """Write the GWAS `x` and `y1`, a panel of 500 people, and up to 25,000 genes."""
    cluster_size = n_variants // 10_000
    study = mm.simulate.gwas(
        rng,
        n_variants=n_variants,
        n_people=500,
        centres=[[0.6], [-0.4], [0.3], [0]],
        sizes=[cluster_size] * 4,
        junk=cluster_size,
    )
    write_gwas_study(study, _WORKING_DIRECTORY, _draw_seed(rng))
    with gzip.open("x.tsv.gz") as source, Path("x.tsv").open("wb") as target:
        shutil.copyfileobj(source, target)  # PLINK is faster on uncompressed text.
    annotation = mm.simulate.annotation(rng, study.variants, {})
    genes = annotation.genes[:: max(1, n_variants // 500_000)]
    eqtls = annotation.eqtls.join(genes, left_on="gene", right_on="symbol", how="semi")
    write_annotation(replace(annotation, genes=genes, eqtls=eqtls), _WORKING_DIRECTORY)
    leads = study.variants.drop_nulls("cluster")[CAUSAL_OFFSET::VARIANTS_PER_BLOCK]
    write_tsv(leads.select("rsid", "chrom", "pos"), Path("leads.tsv"))
    rsids = study.variants["rsid"].sample(500, seed=_draw_seed(rng))
    Path("names.txt").write_text("\n".join(rsids) + "\n")


def write_traits(rng, n_traits):
    study = mm.simulate.confounded(rng, n_null=n_traits, n_variants=20_000)
    _, _, *paths = write_gwas_study(study, _WORKING_DIRECTORY, _draw_seed(rng))
    _write_columns("manifest.tsv", file=[path.name for path in paths[: max(n_traits, 5)]])


def write_eqtls(rng, n_loci):
    """Write a GWAS, and the eQTLs of 15 genes at 1,000 variants around each of its loci."""
    study = mm.simulate.gwas(
        rng, n_variants=16_000 * n_loci, centres=[[0.3]], sizes=[n_loci], junk=0
    )
    locus_variants = study.variants.with_row_index().drop_nulls("cluster")
    leads = locus_variants[CAUSAL_OFFSET::VARIANTS_PER_BLOCK]
    write_tsv(study.tables["x"].with_columns(_ROUNDED_FLOATS), Path("gwas.tsv"))
    write_tsv(leads.select(snp="rsid", cluster="cluster"), Path("clusters.tsv"))
    offsets = np.arange(-25, 26)
    blocks = np.add.outer(leads["index"].to_numpy() // VARIANTS_PER_BLOCK, offsets)
    is_shared = (rng.random((n_loci, 1)) < 0.3) & (offsets == 0)
    table = mm.simulate.eqtls(rng, study.variants, blocks.ravel(), is_shared.ravel(), n_genes=15)
    gene = pl.format("G{}", pl.int_range(pl.len()) // (len(offsets) * VARIANTS_PER_BLOCK))
    write_tsv(table.with_columns(_ROUNDED_FLOATS, gene=gene), Path("eqtl.tsv"))


def fit_random_model(cohort):
    """Fit seven clusters to random disease weights, of which a third are large."""
    diseases = tuple(name for name in cohort.diseases if name not in TARGETS)
    values = np.random.default_rng(1).random((len(diseases), 2, 4)) ** 3
    values[diseases.index("I10")] = 1
    values[:, 1, 0] = 0
    weights = TrajectoryWeights(AgeIntervals(), tuple(TARGETS), diseases, values)
    return mm.trajectories.run(cohort, weights=weights, k=7, starts=10).model


def write_cohort(rng, n_people):
    """Write 86 diseases as a wide table and as dated records, a model, and 14 risk factors."""
    cohort = mm.simulate.cohort(_draw_seed(rng), n_people=n_people, n_diseases=86).cohort
    mm.write_cohort(cohort, "cohort.csv")
    model = fit_random_model(cohort)
    write_document(model, Path("model.json"))
    summary = mm.trajectories.summarise(cohort, weights=model.weights).export
    write_document(summary, Path("summary.json"))
    write_tsv(mm.simulate.factors(cohort, _draw_seed(rng), n_more=8).table(), Path("factors.tsv"))

    def to_date(age):
        return (age * 365.25 - 12_000).cast(int).cast(pl.Date)

    codes = np.repeat(cohort.diseases, np.diff(cohort.starts))
    records = pl.DataFrame({"id": cohort.ids[cohort.people], "code": codes})
    records = records.with_columns(date=to_date(pl.Series(cohort.onsets)))
    records.sample(fraction=1, shuffle=True, seed=_draw_seed(rng)).write_csv("records.csv")
    people = cohort.table([]).select(
        "id", "Sex", birth_date=to_date(pl.lit(0)), end_date=to_date(pl.col("Age"))
    )
    people.write_csv("people.csv")


def write_small_cohort(rng, n_people):
    mm.write_cohort(mm.simulate.cohort(_draw_seed(rng), n_people=n_people).cohort, "cohort.csv")


def write_registry(rng, n_people):
    """Write 86 diseases with late entry and deaths, and a model of seven latent classes."""
    cohort = mm.simulate.registry(_draw_seed(rng), n_people=n_people, n_diseases=86).cohort
    mm.write_cohort(cohort, "cohort.csv")
    write_document(mm.trajectories.run(cohort, k=7, stability=0).model, Path("model.json"))


def write_sites(rng, n_sites):
    """Write a relevance file for each site. They are copies of one result."""
    cohort = mm.simulate.cohort(_draw_seed(rng), n_people=5_000, n_diseases=86).cohort
    export = mm.trajectories.relevance(cohort, target=TARGETS, budget=0.2).export
    for index in range(n_sites):
        write_document(replace(export, checksum=f"{index:016x}"), Path(f"site{index}.json"))


def write_survival_times(rng, n_people):
    covariates = rng.integers(0, 2, (3, n_people))
    membership = rng.uniform(0.01, 0.99, n_people)
    onset = rng.exponential(250 * np.exp(-0.5 * membership - 0.2 * covariates[0]))
    censoring = rng.uniform(40, 85, n_people)
    _write_columns(
        "cases.tsv",
        time=np.minimum(onset, censoring).round(2),
        event=(onset < censoring).astype(int),
        p=membership,
        **{f"z{index}": values for index, values in enumerate(covariates)},
    )


def read_interval_data():
    """Return one age interval of the cohort."""
    cohort = mm.read_cohort("cohort.csv")
    return IntervalData.from_cohort(cohort, AgeIntervals((20, 40)), 1, cohort.diseases, [])


def read_indicator_matrix():
    """Return that interval in the form that the MCMC sampler takes."""
    return read_interval_data().build_indicator_matrix(ScoringOptions(prior="uniform"))


def write_families(rng, n_people):
    """Write the states of 60 variables, and 2,000 families of a child and four parents."""
    write_small_cohort(rng, n_people)
    interval = read_interval_data()
    matrix = read_indicator_matrix()
    states = np.zeros((interval.n_people, matrix.n_variables), np.int8)
    for index, variable in enumerate(interval.variables):
        states[variable.levels[0], index] = 1
    permutations = np.argsort(rng.random((10_000, matrix.n_variables)), axis=1)
    np.save("families.npy", permutations[permutations[:, 0] < matrix.n_nodes][:2_000, :5])
    np.save("states.npy", states)


def _write_genotyped_cohort(rng, n_people, n_variants, missing_fraction):
    """Write genotypes `g` without structure or LD, 7 traits, a disease, 17 covariates and weights.

    The calls of the first 2,000 variants are reused for later ones, with the people rotated.
    """
    blocks = []
    for _ in range(min(20, n_variants // 100)):
        eaf = rng.uniform(0.02, 0.5, (100, 1)).astype(np.float32)
        calls = (rng.random((2, 100, n_people), np.float32) < eaf).sum(axis=0, dtype=np.int8)
        calls[rng.random(calls.shape, np.float32) < missing_fraction] = MISSING_CALL
        blocks.append(pack_calls(calls))
    variants = simulate_variant_table(rng, n_variants // VARIANTS_PER_BLOCK)
    write_bed(Path("g"), variants, [], np.zeros(n_people, bool))
    with Path("g.bed").open("ab") as stream:
        for index in range(n_variants // 100):
            stream.write(np.roll(blocks[index % 20], 7 * (index // 20), axis=1).tobytes())

    ids = dict.fromkeys(("FID", "IID"), tuple(f"p{i + 1}" for i in range(n_people)))
    covariates, noise = rng.standard_normal((2, 17, n_people)).round(5)
    _write_columns("covar.tsv", **ids, **{f"c{i}": values for i, values in enumerate(covariates)})
    _write_columns(
        "pheno.tsv", **ids, **{f"y{i}": noise[i] + 0.2 * covariates[i] for i in range(7)}
    )
    is_case = rng.logistic(size=n_people) + 0.5 * covariates[0] > 1.8
    _write_columns("disease.tsv", **ids, d=1 + is_case)
    weights = variants.select("rsid", "effect_allele", weight=rng.standard_normal(n_variants))
    write_tsv(weights, Path("weights.tsv"))
    return variants


def write_calls(rng, n_variants):
    _write_genotyped_cohort(rng, 20_000, n_variants, 0.002)


def write_complete_calls(rng, n_variants):
    _write_genotyped_cohort(rng, 20_000, n_variants, 0)


def write_genotyped_people(rng, n_people):
    _write_genotyped_cohort(rng, n_people, 10_000, 0.002)


def write_dosages(rng, n_variants):
    """Add noise to the hard calls, and write them as `d.pgen`."""
    variants = _write_genotyped_cohort(rng, 20_000, n_variants, 0)
    genotypes = mm.read_genotypes("g")
    noise = rng.random((100, 20_000), np.float32) ** 8 / 2
    chunks = genotypes.iter_dosages(pl.concat(genotypes.iter_variants()), 100)
    with pgenlib.PgenWriter(b"d.pgen", 20_000, n_variants, False, dosage_present=True) as writer:
        for index, calls in enumerate(chunks):
            writer.append_dosages_batch(abs(calls - np.roll(noise, index, axis=1)[: len(calls)]))
    columns = {"#CHROM": "chrom", "POS": "pos", "ID": "rsid"}
    write_tsv(variants.select(**columns, REF="other_allele", ALT="effect_allele"), Path("d.pvar"))
    write_tsv(genotypes.read_samples(0).select(**{"#FID": "family"}, IID="id"), Path("d.psam"))


def write_munged(rng, n_variants):
    """Write LD scores in `scores`, and two traits in LDSC's format."""
    variants = simulate_variant_table(rng, n_variants // VARIANTS_PER_BLOCK)
    variants = variants.with_columns(score=1 + rng.gamma(2, 50, n_variants).round(3))
    Path("scores").mkdir()
    for (chrom,), rows in variants.partition_by("chrom", as_dict=True).items():
        table = rows.select(CHR="chrom", SNP="rsid", BP="pos", CM=0.0, MAF="eaf", L2="score")
        write_frames([table], Path(f"scores/{chrom}.l2.ldscore.gz"))
        Path(f"scores/{chrom}.l2.M_5_50").write_text(f"{5 * len(rows)}\n")
    genetic_sd = np.sqrt(variants["score"].to_numpy() / 400)
    shared_effects = rng.standard_normal(n_variants)
    for trait in "ab":
        specific_effects, noise = rng.standard_normal((2, n_variants))
        z = (genetic_sd * (shared_effects + specific_effects) + noise).round(3)
        table = variants.select(SNP="rsid", A1=pl.lit("A"), A2=pl.lit("G"), Z=z, N=100_000.0)
        write_frames([table], Path(f"{trait}.sumstats.gz"))


def write_panel(rng, n_variants):
    """Write a panel of 500 people, with a variant every 3 kb, as in HapMap 3."""
    study = mm.simulate.gwas(rng, n_variants=n_variants, n_people=500, sizes=[1] * 4, junk=0)
    variants = study.variants.with_columns(pos=3_000 * pl.int_range(1, pl.len() + 1).over("chrom"))
    write_bed(Path("panel"), variants, study.calls(), study.male)


def write_ld_blocks(rng, n_variants, block_size=400):
    """Write a reference in the layout of PRS-CS as `ldblk_1kg_eur`, and a GWAS."""
    biobank = mm.simulate.biobank(rng, n_people=500, n_variants=n_variants, missing=0)
    variants = biobank.variants.with_columns(
        chrom=22, pos=np.arange(n_variants) + 1, eaf=biobank.calls.mean(axis=1) / 2
    )
    directory = Path("ldblk_1kg_eur")
    directory.mkdir()
    z = []
    with h5py.File(directory / "ldblk_1kg_chr22.hdf5", "w") as file:
        for number, rows in enumerate(np.split(np.arange(n_variants), n_variants // block_size), 1):
            ld = np.corrcoef(biobank.calls[rows])
            file[f"blk_{number}/ldblk"] = ld
            file[f"blk_{number}/snplist"] = variants["rsid"][rows].to_numpy().astype("S")
            effects = 4 * rng.standard_normal(block_size) * (rng.random(block_size) < 0.01)
            noise = rng.multivariate_normal(np.zeros(block_size), ld, method="eigh")
            z.append(ld @ effects + noise)
    alleles = {"A1": "effect_allele", "A2": "other_allele"}
    snp_info = variants.select(CHR="chrom", SNP="rsid", BP="pos", **alleles, MAF="eaf")
    write_tsv(snp_info, directory / "snpinfo_1kg_hm3")
    sumstats = variants.select(SNP="rsid", **alleles, BETA=np.concatenate(z) / 100, SE=0.01)
    write_tsv(sumstats, Path("gwas.txt"))


def write_genes(rng, n_genes):
    """Write three GWAS, and genes of log-normal size with 230 variants on average."""
    study = mm.simulate.gwas(rng, n_variants=230 * n_genes, n_people=500, sizes=[1] * 4, junk=0)
    write_gwas_study(study, _WORKING_DIRECTORY, _draw_seed(rng))
    size_quantiles = np.sort(rng.lognormal(0, 1.1, 100 * n_genes))[50::100]
    ends = rng.permutation(size_quantiles).cumsum()
    gene_indices = np.searchsorted(ends / ends[-1], np.linspace(0, 1, len(study.variants), False))
    genes = study.variants.group_by(gene=pl.Series(gene_indices), maintain_order=True).agg(
        pl.first("chrom"),
        start=pl.first("pos"),
        end=pl.col("pos").filter(pl.col("chrom") == pl.first("chrom")).max(),
    )
    write_tsv(genes, Path("genes.tsv"))


def write_gene_sets(rng, n_sets):
    """Write 18,000 genes with locations and statistics. A tenth of the sets are enriched."""
    statistics = rng.standard_normal(18_000)
    names = np.char.add("G", np.arange(18_000).astype(str))
    _write_columns("ranks.tsv", gene=names, stat=statistics)
    _write_columns("hits.tsv", gene=names[statistics > 2.2])
    starts = np.tile(rng.exponential(150_000, 900).cumsum().astype(int) + 1, 20)
    ends = starts + rng.lognormal(10, 1, len(starts)).astype(int)
    chromosomes = np.arange(20).repeat(900) + 1
    _write_columns("genes.tsv", gene=names, chrom=chromosomes, start=starts, end=ends)
    with Path("sets.gmt").open("w") as stream:
        for index, size in enumerate(np.geomspace(15, 500, n_sets).astype(int)):
            enrichment = 0.5 if index % 10 == 0 else 0.0
            weights = np.exp(statistics * enrichment)
            members = rng.choice(names, size, False, weights / weights.sum())
            print(f"set{index}", "simulated", *members, sep="\t", file=stream)


def write_links(rng, n_edges):
    """Write a network of 16,000 genes whose edges are mostly local, and 200 seed genes."""
    n_genes = 16_000
    propensity = rng.pareto(2, n_genes) + 0.2
    sources = rng.choice(n_genes, n_edges, p=propensity / propensity.sum())
    is_local = rng.random(n_edges) < 0.8
    offsets = np.where(is_local, rng.integers(1, 40, n_edges), rng.permutation(sources))
    names = np.char.add("G", np.arange(n_genes).astype(str))
    targets = (sources + offsets) % n_genes
    _write_columns("links.tsv", protein1=names[sources], protein2=names[targets])
    _write_columns("seeds.tsv", gene=names[rng.choice(np.unique(sources), 200, False)])
