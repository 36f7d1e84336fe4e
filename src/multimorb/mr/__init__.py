"""Mendelian randomisation. Each analysis has its command's name and options."""

from typing import TYPE_CHECKING

from multimorb.base.lazy import loader

if TYPE_CHECKING:
    from multimorb.mr.colocalisation.analysis import coloc
    from multimorb.mr.colocalisation.result import ColocResult
    from multimorb.mr.comparing import CompareResult, compare
    from multimorb.mr.confounding.analysis import confounders
    from multimorb.mr.confounding.result import ConfounderResult
    from multimorb.mr.estimators.analysis import estimate
    from multimorb.mr.estimators.result import EstimateResult
    from multimorb.mr.following.analysis import followup
    from multimorb.mr.following.result import FollowupResult
    from multimorb.mr.harmonising.analysis import harmonise, phewas
    from multimorb.mr.harmonising.result import HarmoniseResult
    from multimorb.mr.hierarchical.analysis import ahc
    from multimorb.mr.hierarchical.result import AhcResult
    from multimorb.mr.mixtures.analysis import gaussian, mrclust, navmix
    from multimorb.mr.mixtures.result import MixtureResult
    from multimorb.mr.multivariable.analysis import mvmr
    from multimorb.mr.multivariable.result import MvmrResult
    from multimorb.mr.phenome.analysis import pwc
    from multimorb.mr.phenome.result import PwcResult
    from multimorb.mr.simulation import SimulationResult, simulate

__all__ = [
    "AhcResult",
    "ColocResult",
    "CompareResult",
    "ConfounderResult",
    "EstimateResult",
    "FollowupResult",
    "HarmoniseResult",
    "MixtureResult",
    "MvmrResult",
    "PwcResult",
    "SimulationResult",
    "ahc",
    "coloc",
    "compare",
    "confounders",
    "estimate",
    "followup",
    "gaussian",
    "harmonise",
    "mrclust",
    "mvmr",
    "navmix",
    "phewas",
    "pwc",
    "simulate",
]

_HOMES = {
    "AhcResult": "hierarchical.result",
    "ColocResult": "colocalisation.result",
    "CompareResult": "comparing",
    "ConfounderResult": "confounding.result",
    "EstimateResult": "estimators.result",
    "FollowupResult": "following.result",
    "HarmoniseResult": "harmonising.result",
    "MixtureResult": "mixtures.result",
    "MvmrResult": "multivariable.result",
    "PwcResult": "phenome.result",
    "SimulationResult": "simulation",
    "ahc": "hierarchical.analysis",
    "coloc": "colocalisation.analysis",
    "compare": "comparing",
    "confounders": "confounding.analysis",
    "estimate": "estimators.analysis",
    "followup": "following.analysis",
    "gaussian": "mixtures.analysis",
    "harmonise": "harmonising.analysis",
    "mrclust": "mixtures.analysis",
    "mvmr": "multivariable.analysis",
    "navmix": "mixtures.analysis",
    "phewas": "harmonising.analysis",
    "pwc": "phenome.analysis",
    "simulate": "simulation",
}
__getattr__ = loader(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
