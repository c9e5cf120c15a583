"""The public data sets, from the folder that ``--data`` names, and generated ones."""

from pathlib import Path

import numpy as np

from bench.harness import Config, Unavailable

FILES = {
    "MNIST": "mnist70k.npz",
    "GeoNames": "geonames_cities500.npz",
    "banking77": "banking77_minilm.npz",
    "Mice Protein": "mice_finch.npz",
    "pendigits": "pendigits.npz",
    "skin": "skin.npz",
    "CLINC150": "clinc150_minilm.npz",
    "tweets": "tweets_minilm.npz",
    "AG News": "agnews_minilm.npz",
    "COIL-20": "coil20.npz",
    "isolet": "isolet.npz",
    "satimage": "satimage.npz",
    "texture": "texture.npz",
    "PBMC": "pbmc700.npz",
    "Weizmann": "weizmann.npz",
    "Gestalt": "toy_gestalt.npz",
    "Aggregation": "toy_aggregation.npz",
}


def load(config: Config, name: str, key: str = "X") -> np.ndarray:
    """A data set's rows or, with ``key="y"``, its classes. Quick mode takes the last 10,000."""
    if config.data is None or not (config.data / FILES[name]).is_file():
        raise Unavailable(f"{FILES[name]} is not in the --data folder")
    with np.load(config.data / FILES[name]) as archive:
        return archive[key][-10_000:] if config.quick else archive[key]


def load_large(config: Config, name: str, share: int = 1) -> np.ndarray:
    """The first of so many shares of a large set, as float32. Quick mode takes 40,000 rows."""
    if config.data is None or not (path := config.data / f"{name.lower()}.npy").is_file():
        raise Unavailable(f"{name.lower()}.npy is not in the --data folder")
    X = np.load(path, mmap_mode="r")[: 40_000 if config.quick else None]
    return (
        np.fromfile(path, X.dtype, X[: len(X) // share].size, offset=X.offset)
        .reshape(-1, X.shape[1])
        .astype(np.float32, copy=False)
    )


def shuffled(X: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(X)


def isotropic(n: int, width: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n, width), np.float32)


def clustered(n: int, width: int, n_centers: int = 1000) -> np.ndarray:
    """Gaussian centres, each with isotropic noise of 0.3 times their spread."""
    rng, X = np.random.default_rng(1), isotropic(n, width)
    X *= 0.3
    X += rng.standard_normal((n_centers, width), np.float32)[rng.integers(n_centers, size=n)]
    return X


def drifting(n: int, width: int) -> np.ndarray:
    """Clusters whose common centre walks ten of their spreads every 100,000 rows."""
    return clustered(n, width, 50) + np.arange(n, dtype=np.float32)[:, None] * 1e-4 / width**0.5


def roads(n: int) -> np.ndarray:
    """Synthetic: winding tracks of 20 to 200 points over a smooth relief, in track order."""
    rng = np.random.default_rng(2)
    lengths = rng.integers(20, 200, n // 20 + 1)
    track = np.repeat(np.arange(len(lengths)), lengths)[:n]
    heading = np.cumsum(rng.normal(0, 0.15, n)) + rng.uniform(0, 2 * np.pi, len(lengths))[track]
    steps = rng.uniform(10, 60, (n, 1)) * np.column_stack([np.cos(heading), np.sin(heading)])
    walked = np.cumsum(steps, axis=0)
    ground = (
        walked
        - walked[np.searchsorted(track, track)]
        + rng.uniform(0, 1e5, (len(lengths), 2))[track]
    )
    return np.column_stack([ground, 40 * np.sin(ground / 3000).sum(axis=1)])


def sorted_sheet(n: int, width: int) -> np.ndarray:
    """A curved sheet of three dimensions, sorted by its first column."""
    rng = np.random.default_rng(3)
    X = np.sin(rng.uniform(size=(n, 3)) @ rng.normal(0, 3, (3, width)) + rng.uniform(0, 6, width))
    return X[np.argsort(X[:, 0])]


def tied(n: int, width: int) -> np.ndarray:
    """Clusters on a grid, so that many distances are equal, and with few columns many rows."""
    return np.rint(clustered(n, width, 1 + n // 200) * (1 + 60 / width**2)) / 7


KINDS = {
    "clustered": lambda n, width: clustered(n, width, 1 + n // 200),
    "isotropic": isotropic,
    "sorted sheet": sorted_sheet,
    "drifting": drifting,
    "tied": tied,
}


def write_csv(path: Path, X: np.ndarray) -> None:
    import duckdb

    with duckdb.connect() as connection:
        connection.register("rows", {f"x{at}": column.copy() for at, column in enumerate(X.T)})
        connection.table("rows").write_csv(str(path), header=True)
