"""A small LD panel: ten variants in a chain of LD, with 3% of the calls missing."""

import numpy as np

import multimorb as mm
from tests.support.sumstats import make_variants

N_SAMPLES = 150
_RNG = np.random.default_rng(5)
_SWITCH_PROBABILITIES = np.array([0.4, *[0.06] * 9])[:, None, None]
HAPLOTYPES = np.cumsum(_RNG.random((10, 2, N_SAMPLES)) < _SWITCH_PROBABILITIES, axis=0) % 2
CALLS = np.where(_RNG.random((10, N_SAMPLES)) < 0.03, -9, HAPLOTYPES.sum(axis=1)).astype(np.int8)
VARIANTS = make_variants(1000 * np.arange(1, 11))
RSIDS = VARIANTS["rsid"].to_list()


def compute_pairwise_r(panel, rsids=RSIDS):
    return mm.genetics.ld(rsids, ld=panel).pairs["r"].to_list()
