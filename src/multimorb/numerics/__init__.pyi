from ._cox.fit import CoxFit as CoxFit
from ._cox.fit import cox as cox
from ._kmeans.fit import KMeans as KMeans
from ._kmeans.fit import kmeans as kmeans
