"""Clustering of people by their multimorbidity trajectories (Gezsi et al. 2024)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
