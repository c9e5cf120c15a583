"""How clusters link to form the next level, and merge between levels.

`levels` is the one level loop, and `merging` the closest-pair loop. `centroid`, `pruned` and
`timed` are the linkages that need only centroids; those on a graph are in `geodesic`.
"""

from gpu_sfinch.linkage.centroid import CentroidLinkage as CentroidLinkage  # for 0.1.0's pickles
