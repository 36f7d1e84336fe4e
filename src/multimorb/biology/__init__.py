"""Gene mapping, gene-based tests, gene set enrichment and network modules.

Each function has the name and the options of its `multimorb biology` command.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
