"""scikit-learn's interfaces. There is no algorithm here."""

from gpu_sfinch.estimator.clusterer import SFINCH, _Fit, _RowStream
from gpu_sfinch.estimator.online import OnlineGroups
from gpu_sfinch.estimator.transformer import NeighborsTransformer

__all__ = [
    "SFINCH",
    "NeighborsTransformer",
    "OnlineGroups",
    "_Fit",
    "_RowStream",
]  # 0.1.0's pickles name the last two
