"""Put back together what is one body of rows, which a graph can be cut through anywhere."""

import math

import numpy as np

from gpu_sfinch.core.components import components, root_of
from gpu_sfinch.core.metric import Points, squared_distances
from gpu_sfinch.grouping.neighborhoods import LISTED, NO_RANK, Neighborhoods, RankGraph
from gpu_sfinch.grouping.noise import NOISY
from gpu_sfinch.grouping.result import ranks_within
from gpu_sfinch.runtime.jit import allocating_entry
from gpu_sfinch.runtime.types import NONE, Floats, Int32Table, Int64s, Slots

_FEW_DIMENSIONS = 3.4  # up to here a neighbour's distance tells the density
_SURELY_FEW = 2.3  # as an estimate, which falls short in small tables
# A border is a gap if it is under this share of a group's density, or if no step across it is
# shorter than so many of the group's spacings.
_DIP, _STEP = 0.35, 1.2
# Chance leaves long holes in a curve. So below this dimension, a gap between two tips, behind which
# the rows lie at this cosine, may be so many times as wide.
_CURVE, _STRAIGHT, _HOLE = 1.9, 0.7, 1.5
_STEADY_RANK = 6  # the distances to nearer neighbours vary too much by chance
_CORE = 0.25  # of an island's vertices: its densest
# Cuts through one Gaussian exceed these; those between the classes of real data seldom do.
_THROUGH_CORE, _THROUGH_PAIRS, _LIKE_CHANCE = 0.75, 0.7, 0.4
_THROUGH_HUBS = 0.9  # in noise the densest vertices are hubs, which reach into every real group
_BEYOND_CHANCE = 10  # groups that keep so many times the edges that chance would are real


def joined(
    hoods: Neighborhoods, graph: RankGraph, labels: np.ndarray, rows: Points | None
) -> tuple[np.ndarray, bool]:
    """The groups with each body whole, and whether nothing but gaps now parts them."""
    if len(labels) <= LISTED:
        return _joined_by_density(hoods, labels, 1, None), True
    dimension = max(1, min(_dimension(hoods), hoods.most_dimensions))
    if hoods.most_dimensions <= _FEW_DIMENSIONS or dimension <= _SURELY_FEW:
        return _joined_by_density(hoods, labels, dimension, rows), True
    islands, is_body = _islands(hoods, graph, labels)
    is_flat = dimension <= _FEW_DIMENSIONS
    bodies = _joined_by_density(hoods, labels, dimension, rows) if is_flat else islands
    merged = np.where(is_body[islands], len(labels) + bodies, labels)
    return np.unique(merged, return_inverse=True)[1], bool(is_body.all())


def _dimension(hoods: Neighborhoods) -> float:
    """The larger of two scales' estimates, because near-copies look flat from outside them."""
    if hoods.near.shape[1] < 4:
        return np.inf
    near, middle, far = (hoods.radii(hoods.near.shape[1] // step) + 1e-300 for step in (4, 2, 1))
    doubling = np.log2(min(np.median(far / middle), np.median(middle / near)))
    return 1 / doubling if doubling > 0 else np.inf


def _spacings(hoods: Neighborhoods) -> np.ndarray:
    """The radius of each vertex's neighbourhood, averaged over its neighbours."""
    n = len(hoods.near)
    k = max(1, math.isqrt(n) // 2, min(_STEADY_RANK, n // _STEADY_RANK))
    spacings, near = hoods.radii(k), hoods.near[:, :k]
    for _ in range(2):
        total = np.append(spacings, 0)[near].sum(axis=1)
        spacings = (spacings + total) / (1 + (near != NONE).sum(axis=1))
    return spacings


def _is_median(labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    return ranks_within(labels, values) == np.bincount(labels)[labels] // 2


def _joined_by_density(
    hoods: Neighborhoods, labels: np.ndarray, dimension: float, rows: Points | None
) -> np.ndarray:
    """Join groups, densest border first, unless it is far thinner than both of them."""
    spacings = _spacings(hoods)
    is_median = _is_median(labels, spacings)
    usual = np.empty(labels.max() + 1)
    usual[labels[is_median]] = spacings[is_median]
    ones, ranks = np.nonzero((labels[hoods.near] != labels[:, None]) & (hoods.near != NONE))
    others = hoods.near[ones, ranks]
    lengths = hoods.lengths[ones, ranks]
    borders = np.maximum(np.maximum(spacings[ones], spacings[others]), lengths)
    lows, highs = np.sort([labels[ones], labels[others]], axis=0).astype(np.int64)
    pairs = np.unique(lows << 32 | highs, return_inverse=True)[1]
    # A border is as dense as the median of the graph's edges across it; with none, its best.
    middles = np.bincount(pairs, ranks < hoods.k).astype(np.int64) // 2
    edges = np.flatnonzero(ranks_within(pairs, borders) == middles[pairs])
    steps = np.flatnonzero(ranks_within(pairs, lengths) == 0)
    steps = steps[np.argsort(pairs[steps])][pairs[edges]]  # each border's shortest edge
    longest = _STEP * (2.5 if hoods.most_dimensions == 1 else 1)  # a line has no way round a hole
    gaps = np.maximum(borders[edges] * _DIP ** (1 / dimension), lengths[steps] / longest)
    is_curve = dimension < _CURVE and hoods.most_dimensions > 1
    if is_curve and rows is not None:
        gaps[_straightness(hoods, labels, rows, ones[steps], others[steps]) > _STRAIGHT] /= _HOLE
    edges, gaps = edges[order := np.argsort(gaps, kind="stable")], gaps[order]
    roots = _join(lows[edges], highs[edges], gaps, usual, np.bincount(labels), is_curve)
    return np.unique(roots, return_inverse=True)[1][labels]


def _straightness(
    hoods: Neighborhoods, labels: np.ndarray, rows: Points, ones: np.ndarray, others: np.ndarray
) -> np.ndarray:
    """The mean cosine at which the ends of a step have their own group's neighbours behind them."""
    vertices, across = np.r_[ones, others], np.r_[others, ones]
    near, row_of = hoods.near[vertices], hoods.first_rows
    at, ranks = np.nonzero((near != NONE) & (labels[near] == labels[vertices, None]))
    back = hoods.lengths[vertices[at], ranks]
    step = np.sqrt(squared_distances(rows, row_of[vertices], row_of[across]))[at]
    spans = squared_distances(rows, row_of[near[at, ranks]], row_of[across[at]])
    behind, most = (  # the law of cosines
        np.bincount(at % len(ones), terms, len(ones))
        for terms in (spans - back**2 - step**2, 2 * back * step)
    )
    return behind / (most + 1e-300)


@allocating_entry
def _join(
    ones: Int64s, others: Int64s, borders: Floats, usual: Floats, sizes: Int64s, is_curve: bool
) -> np.ndarray:
    """A joined group is as dense as its densest part. On a curve, where chance makes some part
    of a long one far denser, it is as dense as their mean.
    """
    roots = np.arange(len(usual)).astype(np.int32)
    for at in range(len(borders)):
        one, other = root_of(roots, ones[at]), root_of(roots, others[at])
        if one != other and borders[at] <= max(usual[one], usual[other]):
            low, size = min(one, other), sizes[one] + sizes[other]
            mean = (usual[one] * sizes[one] + usual[other] * sizes[other]) / size
            usual[low], sizes[low] = mean if is_curve else min(usual[one], usual[other]), size
            roots[max(one, other)] = low
    for group in range(len(roots)):
        roots[group] = roots[roots[group]]
    return roots


def _islands(
    hoods: Neighborhoods, graph: RankGraph, labels: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each vertex's *island*, of groups that mutual neighbours tie; and which are one body.

    Real groups meet at their fringes. A cut through one body parts its densest vertices, and mutual
    neighbours, nearly as often as any others; or it is little better than chance.
    """
    n_edges, n_cut, n_mutual, n_mutual_cut = counts = np.zeros((4, len(labels)), np.int32)
    of_group = components(labels.max() + 1, *_count_edges(graph, labels.astype(np.int32), counts))
    islands = of_group[labels]
    sizes = np.bincount(islands)
    is_core = ranks_within(islands, hoods.radii(hoods.k)) < _CORE * sizes[islands]

    def share(n_some: np.ndarray, n_all: np.ndarray) -> np.ndarray:
        return np.bincount(islands, n_some) / np.maximum(np.bincount(islands, n_all), 1)

    usual = share(n_cut, n_edges)
    by_chance = 1 - np.bincount(of_group, np.bincount(labels) ** 2) / sizes**2
    through_core = np.where(share(n_mutual, n_edges) < NOISY, _THROUGH_HUBS, _THROUGH_CORE)
    is_through = share(n_cut * is_core, n_edges * is_core) >= through_core * usual
    is_through &= share(n_mutual_cut, n_mutual) >= _THROUGH_PAIRS * usual
    is_chance = (usual >= _LIKE_CHANCE * by_chance) & (1 - usual < _BEYOND_CHANCE * (1 - by_chance))
    return islands, is_through | is_chance


@allocating_entry
def _count_edges(graph: RankGraph, labels: Slots, counts: Int32Table) -> np.ndarray:
    """Count each vertex's edges, the cut ones, the mutual ones, and those that are both.

    Returns the groups at the two ends of those.
    """
    tied, n_tied = np.empty((2, graph.near.size), np.int32), 0
    for vertex, own in enumerate(labels):
        for rank, other in enumerate(graph.near[vertex]):
            if other != NONE:
                is_cut, is_mutual = labels[other] != own, graph.back[vertex, rank] != NO_RANK
                for kind, is_such in enumerate((True, is_cut, is_mutual, is_cut & is_mutual)):
                    counts[kind, vertex] += is_such
                tied[0, n_tied], tied[1, n_tied] = own, labels[other]
                n_tied += is_cut & is_mutual
    return tied[:, :n_tied]
