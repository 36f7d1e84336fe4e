"""Analyses of genotypes and GWAS summary statistics, each named after its `genetics` command."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
