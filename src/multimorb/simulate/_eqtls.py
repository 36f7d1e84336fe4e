"""Simulation of one tissue's cis-eQTLs at the loci of a simulated GWAS."""

import numpy as np
import polars as pl

from multimorb.base.arrays import BoolArray, IntArray
from multimorb.simulate._gwas import VARIANTS_PER_BLOCK, simulate_sumstats

_EXPECTED_Z = 8


def eqtls(
    rng: np.random.Generator | int,
    variants: pl.DataFrame,
    blocks: IntArray,
    shared: BoolArray,
    *,
    n_genes: int = 3,
    n: int = 500,
) -> pl.DataFrame:
    """Simulate eQTL summary statistics for every variant and gene pair in some LD blocks.

    Parameters
    ----------
    rng
        Random generator or seed.
    variants
        Variants of a study from `gwas` or `confounded`.
    blocks
        Block indices. Block b holds the variants 20b to 20b + 19.
    shared
        For each of `blocks`, whether its first gene shares the causal variant of the GWAS. No other
        gene has a causal variant.
    n_genes
        Number of genes in each block.
    n
        Sample size of the eQTL study.

    Returns
    -------
    polars.DataFrame
        The columns of `variants`, with `beta`, `se`, `p`, `n` and `gene`.

    Examples
    --------
    >>> import numpy as np
    >>> import multimorb as mm
    >>> study = mm.simulate.confounded(1)
    >>> table = mm.simulate.eqtls(1, study.variants, np.array([0, 5]), np.array([True, False]))
    >>> len(table), table.sort("p")["gene"][0]
    (120, 'GENE0_1')
    """
    rng = np.random.default_rng(rng)
    rows = np.add.outer(blocks * VARIANTS_PER_BLOCK, np.arange(VARIANTS_PER_BLOCK)).ravel()
    cis_variants = variants[rows].drop("^cluster$")
    block_names = pl.Series(np.repeat(blocks, VARIANTS_PER_BLOCK)).cast(pl.String)
    tables = []
    for gene_index in range(n_genes):
        causal_blocks = np.flatnonzero(shared & (gene_index == 0))
        observed_z = _EXPECTED_Z + rng.standard_normal(len(causal_blocks))
        table = simulate_sumstats(rng, cis_variants, causal_blocks, observed_z, n)
        tables.append(table.with_columns(gene="GENE" + block_names + f"_{gene_index + 1}"))
    return pl.concat(tables)
