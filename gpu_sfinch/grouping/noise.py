"""Groups under noise in many columns, which leaves none cohesive and blurs their borders."""

import numpy as np
from scipy.sparse import csr_array

from gpu_sfinch.core.components import components, members_of
from gpu_sfinch.core.metric import Points
from gpu_sfinch.grouping.borders import settled
from gpu_sfinch.grouping.communities import communities
from gpu_sfinch.grouping.neighborhoods import LISTED, NO_RANK, Neighborhoods, RankGraph
from gpu_sfinch.grouping.standing import standing
from gpu_sfinch.runtime.types import NONE

NOISY = 0.5  # noise makes hubs, and leaves a smaller share of neighbours mutual
FEW_GROUPS = 30  # modularity tells about so many apart
_APART = 1.09  # a standing just over that of the halves of a uniform bar
_FAR_APART = 1.18  # a standing just over that of the arms of a skewed blob
_COMPARED = 3  # communities that each is most linked to


def is_noisy(graph: RankGraph) -> bool:
    is_listed = graph.near != NONE
    return np.count_nonzero(is_listed & (graph.back != NO_RANK)) < NOISY * is_listed.sum()


def faint_groups(
    hoods: Neighborhoods,
    graph: RankGraph,
    rows: Points | None,
    labels: np.ndarray,
    finer: np.ndarray,
) -> np.ndarray | None:
    """The ``finer`` groups, if they are many, and stand far out where the others do not."""
    if rows is None or finer.max() < FEW_GROUPS:
        return None
    if standing(rows, hoods.first_rows, labels) > _APART:
        return None
    finer = settled(graph, finer)[0]
    are_many = np.count_nonzero(np.bincount(finer) >= LISTED) >= FEW_GROUPS
    return finer if are_many and standing(rows, hoods.first_rows, finer) > _FAR_APART else None


def redrawn(
    hoods: Neighborhoods,
    graph: RankGraph,
    rows: Points | None,
    labels: np.ndarray,
    finer: np.ndarray,
    n_wanted: int | None,
) -> np.ndarray | None:
    """The groups as made of the communities that grow from ``finer``; None if that splits none.

    A community's *home* is the group that has most of it. A group that is no home is too small for
    modularity to see, and stays as it is.
    """
    pieces, arcs = communities(graph, finer)
    n_pieces, n_groups = arcs.shape[0], labels.max() + 1
    shared = np.bincount(pieces * n_groups + labels, minlength=n_pieces * n_groups)
    homes = shared.reshape(n_pieces, n_groups).argmax(axis=1)
    is_home = np.isin(labels, homes)
    merged = components(n_pieces, *_ties(hoods, rows, pieces, arcs, homes))
    n_splits = merged.max() + 1 - len(np.unique(homes))
    if (n_wanted or 0) > n_groups + n_splits:
        return np.where(is_home, pieces, n_pieces + labels)
    return np.where(is_home, merged[pieces], n_pieces + labels) if n_splits else None


def _ties(
    hoods: Neighborhoods,
    rows: Points | None,
    pieces: np.ndarray,
    arcs: csr_array,
    homes: np.ndarray,
) -> np.ndarray:
    """Pairs of well-linked communities, of one home, that do not stand apart."""
    members, sizes, links = members_of(pieces), np.bincount(pieces), arcs.tocoo()
    is_tiny = sizes < LISTED  # such a one joins its best link, and bridges no others

    def are_apart(one: int, other: int) -> bool:
        if rows is None or is_tiny[one] or is_tiny[other]:
            return False
        both = np.r_[members[one], members[other]]
        return standing(rows, hoods.first_rows[both], pieces[both]) > _APART

    ones, others = links.coords
    order = np.lexsort((others, -links.data / sizes[others], ones))
    order = order[((ones != others) & (homes[ones] == homes[others]) & ~is_tiny[others])[order]]
    ranks = np.arange(len(order)) - np.searchsorted(ones[order], ones[order])
    order = order[ranks < np.where(is_tiny[ones[order]], 1, _COMPARED)]
    pairs = np.unique(np.sort([ones[order], others[order]], axis=0), axis=1)
    ties = [pair for pair in pairs.T.tolist() if not are_apart(*pair)]
    for unlinked in np.setdiff1d(np.arange(len(sizes)), ones[order]):  # joins its home's largest
        ties.append([unlinked, np.argmax(sizes * (homes == homes[unlinked]))])
    return np.array(ties, np.int64).reshape(-1, 2).T
