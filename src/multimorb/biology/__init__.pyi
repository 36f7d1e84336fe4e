from ._enrich.analysis import EnrichResult as EnrichResult
from ._enrich.analysis import enrich as enrich
from ._genes.analysis import GenesResult as GenesResult
from ._genes.analysis import genes as genes
from ._map.analysis import MapResult as MapResult
from ._map.analysis import map as map
from ._network.analysis import NetworkResult as NetworkResult
from ._network.analysis import network as network
