"""``sfinch demo``: stream scikit-learn's digits, and watch the hierarchy grow."""

from argparse import Namespace

import numpy as np
from sklearn.datasets import load_digits

import gpu_sfinch as gs
from gpu_sfinch.cli.common import level_table

_EVERY = 200


def run(arguments: Namespace) -> int:
    X, digits = load_digits(return_X_y=True)
    stream = gs.Stream(device=arguments.device)
    print(f"Streaming {len(X):,} handwritten digits of 8 x 8 pixels, one at a time.\n")
    print(" rows  clusters on each level", flush=True)
    for count, row in enumerate(X, start=1):
        stream.insert(row)
        if count % _EVERY == 0 or count == len(X):
            print(f"{count:5}  {', '.join(map(str, stream.n_clusters))}", flush=True)

    labels = stream.hierarchy().labels
    print("\nAgainst the true digits:")
    print(*level_table([(str(at), column) for at, column in enumerate(labels.T)], digits), sep="\n")
    if not np.array_equal(labels, gs.cluster(X, device=arguments.device).labels):
        raise RuntimeError("the stream's labels differ from a batch fit's: please report this")
    print("\nA batch fit of the same rows gives the same labels.")
    print("Next, your own rows: sfinch fit FILE -o labels.csv")
    return 0
