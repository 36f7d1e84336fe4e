"""Numerical routines on arrays, with no knowledge of genetics files or results."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
