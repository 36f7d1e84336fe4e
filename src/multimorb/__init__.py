"""Genetic epidemiology of multimorbidity: Mendelian randomisation, GWAS and disease trajectories.

`__init__.pyi` lists the public names. Each is imported on first use, which keeps start-up fast.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
