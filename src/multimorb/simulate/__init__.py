"""Simulated data with known parameters, for demos, tests and benchmarks."""

from multimorb.simulate._annotation import SimulatedAnnotation, annotation
from multimorb.simulate._biobank import SimulatedBiobank, biobank
from multimorb.simulate._cohort import SimulatedCohort, cohort
from multimorb.simulate._confounded import SimulatedConfounding, confounded
from multimorb.simulate._consortium import SimulatedConsortium, consortium
from multimorb.simulate._eqtls import eqtls
from multimorb.simulate._factors import factors
from multimorb.simulate._gwas import SimulatedGwas, gwas
from multimorb.simulate._metrics import best_labels, measures, score
from multimorb.simulate._phenome import SimulatedPhenome, phenome
from multimorb.simulate._registry import SimulatedRegistry, registry
from multimorb.simulate._variants import SimulatedVariants, clustered_variants

__all__ = [
    "SimulatedAnnotation",
    "SimulatedBiobank",
    "SimulatedCohort",
    "SimulatedConfounding",
    "SimulatedConsortium",
    "SimulatedGwas",
    "SimulatedPhenome",
    "SimulatedRegistry",
    "SimulatedVariants",
    "annotation",
    "best_labels",
    "biobank",
    "clustered_variants",
    "cohort",
    "confounded",
    "consortium",
    "eqtls",
    "factors",
    "gwas",
    "measures",
    "phenome",
    "registry",
    "score",
]
