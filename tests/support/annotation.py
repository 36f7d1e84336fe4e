"""A small simulated genome with gene annotation, and reference data for chromosome 22."""

from functools import cache

import numpy as np
import polars as pl
from scipy import stats

import multimorb as mm
from multimorb.genetics._ld.dense import StandardisedPanel
from tests.support.sumstats import call_without_warnings

#: A gene on each strand of chromosome 1, and one on X.
THREE_GENES = pl.DataFrame(
    [
        ("11", "1", 100_000, 120_000, "+", "FWD"),
        ("12", "1", 300_000, 320_000, "-", "REV"),
        ("13", "X", 5_000, 6_000, "+", "LAST"),
    ],
    ["gene", "chrom", "start", "end", "strand", "symbol"],
    orient="row",
)


@cache
def simulate_annotated_study():
    """Return a study of 600 LD blocks, and an annotation with one pathway per cluster."""
    study = mm.simulate.gwas(2, n_variants=12_000, n_people=200)
    block_clusters = study.variants["cluster"][10::20]
    pathway_blocks = {
        f"cluster {cluster}": (block_clusters == cluster).arg_true().to_numpy()
        for cluster in range(1, 5)
    }
    return study, mm.simulate.annotation(2, study.variants, pathway_blocks)


def read_chr22(reference):
    """Return the European reference panel, the gene locations, and the GWAS of height."""
    directory = reference / "genetics"
    return (
        mm.read_genotypes(directory / "panel/eur_chr22"),
        mm.read_genes(directory / "genes/NCBI37.3.gene.loc.gz"),
        mm.read_sumstats(directory / "panel/height_chr22.tsv.gz"),
    )


@cache
def run_null_gene_tests(reference, n_traits=24):
    """Test the genes of chromosome 22 for traits that are pure noise in the panel's samples."""
    panel, genes, _ = read_chr22(reference)
    variants = pl.concat(panel.iter_variants())
    genotypes = StandardisedPanel.from_panel(panel, 0).read_unit_vectors(variants)
    phenotypes = np.random.default_rng(0).standard_normal((genotypes.shape[1], n_traits))
    traits = []
    for index, z in enumerate((genotypes @ phenotypes).T):
        table = pl.DataFrame({"rsid": variants["rsid"], "p": 2 * stats.norm.sf(abs(z))})
        traits.append(mm.read_sumstats(table, name=f"t{index}", p_only=True))
    return call_without_warnings(mm.biology.genes, traits, ld=panel, genes=genes)


def make_genes(n_genes, spacing=1_000_000, **columns):
    """Return genes G0, G1, ... of 10 kb each, 200 per chromosome, with any extra `columns`."""
    indices = np.arange(n_genes)
    starts = 1 + indices % 200 * spacing
    return pl.DataFrame(
        {
            "gene": make_gene_names(indices),
            "chrom": (1 + indices // 200).astype(str),
            "start": starts,
            "end": starts + 9_999,
            **columns,
        }
    )


def make_gene_names(indices):
    """Return the names that `make_genes` gives to the genes at `indices`."""
    return [f"G{index}" for index in indices]
