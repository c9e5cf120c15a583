"""The filters that a pair passes before its fine sketches are compared, shortest first.

A stage scores a pair with minus half the squared distance between two short sketches: the product
of some words of the query's *row* and the node's *panel*, and a term of each.

    row     a start and a term for each stage | bytes | coarse int16
    panel   bytes | coarse int16 | a term for each stage

The brief stages share the bytes. Each reads more of them, and has the norm of the rest in its term.
"""

import numpy as np

from gpu_sfinch.runtime.types import NONE, record
from gpu_sfinch.search import tuning
from gpu_sfinch.search.sketch.basis import BRIEF_WIDTHS, BYTE_RADIUS, PANEL, Basis

MOST_STAGES = 16
_SLACK = 1 + 2.0**-18  # more than float32 loses
PRODUCTS_A_CYCLE = min(4 * PANEL, 128)  # of two bytes

STAGE = record(
    first="i4",  # word, of a panel
    last="i4",
    term="i4",
    cost="i4",  # of a pair, in products of two bytes
    allowance="i4",  # for the later stages; if they cost more, it is better to start from the next
    then="i4",  # the stage for what this one leaves; NONE after the last
    are_bytes="?",
    slope="f4",  # turns a limit for fine sketches into one for scores
    error_weight="f8",  # of a brief sketch's squared rounding error
)


def cost_of(width: int, are_bytes: bool) -> int:
    return (width if are_bytes else 2 * width) + tuning.STAGE_OVERHEAD


def check_cycles(fine: int) -> int:
    """What it takes to compare a survivor's fine sketch."""
    return 30 + fine // 6


def stages_of(basis: Basis) -> np.ndarray:
    widths = [width for width in (*BRIEF_WIDTHS, basis.brief) if 0 < width <= basis.brief]
    listed = [(0, width, True) for width in sorted(set(widths))]
    listed += [(basis.brief // 4, basis.coarse, False)] * (basis.coarse > 0)
    stages = np.zeros(len(listed), STAGE)
    for at, (first, width, are_bytes) in enumerate(listed):
        last, slope, weight = first + width // 2, 1.0, 0.0
        if are_bytes:  # for any t, (x + a + b)² is at most (1 + t) x² + 2 (1 + 1 / t) (a² + b²)
            t = min(1.0, (width / 3) ** 0.5 / min(basis.byte_reach, BYTE_RADIUS))  # tight there
            last, slope, weight = width // 4, basis.byte_scale**2 * (1 + t), 2 * (1 + 1 / t)
        cost = cost_of(width, are_bytes)
        stages[at] = first, last, 0, cost, 0, NONE, are_bytes, -slope / 2 * _SLACK, weight
    stages["term"] = stages["last"][-1] + np.arange(len(stages))
    costs = stages["cost"]
    steps = np.diff(costs, append=costs[-1])
    stages["allowance"] = np.maximum(tuning.LATER_COST, steps * tuning.LATER_SHARE)
    for at, cost in enumerate(costs[:-1]):
        worthwhile = min(cost * 3 // 2, cost + tuning.STAGE_STEP)
        stages["then"][at] = at + 1 + np.count_nonzero(costs[at + 1 : -1] < worthwhile)
    return stages
