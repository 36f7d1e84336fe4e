"""Simulation of genes, pathways, a protein network and functional links for a simulated genome."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import polars as pl

from multimorb.base.arrays import IntArray
from multimorb.data.variants import get_chromosome_sort_key
from multimorb.simulate._gwas import CAUSAL_OFFSET, VARIANTS_PER_BLOCK

_FAMILY_SET_NAME = "A family at one locus"
_FAMILY_SIZE = 8
_N_RANDOM_SETS = 150
_RANDOM_EDGES_PER_GENE = 4
#: Probability of an edge between two genes of a causal pathway.
_MODULE_DENSITY = 0.5
_LOOP_HALF_WIDTH = 2000


@dataclass(frozen=True)
class SimulatedAnnotation:
    """Simulated genes and their annotation.

    Attributes
    ----------
    genes
        `gene`, `chrom`, `start`, `end`, `strand` and `symbol`, as in MAGMA's gene.loc.
    sets
        Gene symbols of each pathway.
    links
        `protein1`, `protein2` and `combined_score`, as in STRING but with gene symbols.
    eqtls, interactions
        eQTLs and chromatin interactions in FUMA's layouts. Each links the middle variant of a block
        to the next block's gene.
    """

    genes: pl.DataFrame
    sets: dict[str, list[str]]
    links: pl.DataFrame
    eqtls: pl.DataFrame
    interactions: pl.DataFrame


def annotation(
    rng: np.random.Generator | int,
    variants: pl.DataFrame,
    planted: Mapping[str, Sequence[int] | IntArray],
) -> SimulatedAnnotation:
    """Simulate one gene on each block of 20 variants, with pathways and a network.

    Parameters
    ----------
    rng
        Random generator or seed.
    variants
        Variants of a simulated genome, such as those of `gwas`.
    planted
        Block indices of each causal pathway, by name. The pathway holds the genes of those blocks,
        which are densely connected in the network, and half as many random genes. The first block
        also holds a family of eight genes, which form a pathway supported by a single signal.

    Returns
    -------
    SimulatedAnnotation
        Genes, 150 random pathways and the causal ones, network edges, eQTLs and interactions.

    Examples
    --------
    >>> import multimorb as mm
    >>> study = mm.simulate.gwas(1, n_variants=2_000)
    >>> annotation = mm.simulate.annotation(1, study.variants, {"Causal": [3, 14, 15]})
    >>> len(annotation.genes), "GENE4" in annotation.sets["Causal"]
    (108, True)
    """
    rng = np.random.default_rng(rng)
    n_blocks = len(variants) // VARIANTS_PER_BLOCK
    family_block = next((int(blocks[0]) for blocks in planted.values()), 0)
    genes = _simulate_genes(rng, variants, family_block)
    symbols = genes["symbol"]

    set_sizes = rng.integers(8, max(9, min(n_blocks // 5, 80)), _N_RANDOM_SETS)
    set_members = {
        f"Pathway {index + 1}": rng.choice(n_blocks, size) for index, size in enumerate(set_sizes)
    }
    for name, blocks in planted.items():
        set_members[name] = np.append(blocks, rng.choice(n_blocks, len(blocks) // 2))
    set_members[_FAMILY_SET_NAME] = n_blocks + np.arange(_FAMILY_SIZE)
    modules = [*planted.values(), set_members[_FAMILY_SET_NAME]]
    links = _simulate_network(rng, symbols, _RANDOM_EDGES_PER_GENE * n_blocks, modules)

    middle_variants = variants[CAUSAL_OFFSET::VARIANTS_PER_BLOCK]
    chromosomes = middle_variants["chrom"]
    has_next_gene = (chromosomes[1:] == chromosomes[:-1]).to_numpy()
    linked_blocks = np.flatnonzero((rng.random(n_blocks - 1) < 0.2) & has_next_gene)
    eqtl_blocks = linked_blocks[::2]
    loop_blocks = linked_blocks[1::2]
    promoters = genes["start"][loop_blocks + 1]
    return SimulatedAnnotation(
        genes=genes.sort(get_chromosome_sort_key(), "start", maintain_order=True),
        sets={name: symbols[np.unique(members)].to_list() for name, members in set_members.items()},
        links=links,
        eqtls=middle_variants[eqtl_blocks].select(
            chr="chrom",
            pos="pos",
            a1="effect_allele",
            a2="other_allele",
            gene=symbols[eqtl_blocks + 1],
            fdr=1e-4,
        ),
        interactions=middle_variants[loop_blocks].select(
            chr1="chrom",
            start1=pl.col("pos") - _LOOP_HALF_WIDTH,
            end1=pl.col("pos") + _LOOP_HALF_WIDTH,
            chr2="chrom",
            start2=promoters - _LOOP_HALF_WIDTH,
            end2=promoters + _LOOP_HALF_WIDTH,
            FDR=1e-9,
        ),
    )


def _simulate_genes(
    rng: np.random.Generator, variants: pl.DataFrame, family_block: int
) -> pl.DataFrame:
    """Return one gene for each block, followed by the gene family on `family_block`."""
    n_blocks = len(variants) // VARIANTS_PER_BLOCK
    first_rows = np.append(np.arange(n_blocks), [family_block] * _FAMILY_SIZE) * VARIANTS_PER_BLOCK
    last_rows = first_rows + rng.integers(CAUSAL_OFFSET, VARIANTS_PER_BLOCK, len(first_rows))
    number = pl.int_range(1, pl.len() + 1)
    return variants[first_rows].select(
        gene=number.cast(pl.String),
        chrom="chrom",
        start="pos",
        end=variants["pos"][last_rows],
        strand=pl.lit("+"),
        symbol=pl.when(number <= n_blocks)
        .then(pl.format("GENE{}", number))
        .otherwise(pl.format("FAM{}", number - n_blocks)),
    )


def _simulate_network(
    rng: np.random.Generator,
    symbols: pl.Series,
    n_random_edges: int,
    modules: Sequence[Sequence[int] | IntArray],
) -> pl.DataFrame:
    """Return random edges with heavy-tailed degrees, and dense edges within each module."""
    propensity = rng.pareto(2.5, len(symbols)) + 0.3
    edge_lists = [rng.choice(len(symbols), (n_random_edges, 2), p=propensity / propensity.sum())]
    for members in modules:
        pairs = np.array(list(combinations(members, 2)), int).reshape(-1, 2)
        edge_lists.append(pairs[rng.random(len(pairs)) < _MODULE_DENSITY])
    edges = np.vstack(edge_lists)
    n_module_edges = len(edges) - n_random_edges
    return pl.DataFrame(
        {
            "protein1": symbols[edges[:, 0]],
            "protein2": symbols[edges[:, 1]],
            "combined_score": np.append(
                rng.integers(400, 1000, n_random_edges), [900] * n_module_edges
            ),
        }
    )
