"""Sums of positive numbers of any size, which no order of addition can change.

A number is cut into 32-bit digits on one fixed grid. A sum adds each digit as an integer, with no
carries, and keeps the three places from its largest term's down: at least 64 bits of that term.
"""

from typing import Annotated, Any

import numpy as np

from gpu_sfinch.runtime.jit import generic, inlined
from gpu_sfinch.runtime.types import record, records

STRENGTH = record(place="f8", high="i8", middle="i8", low="i8")  # high counts 2 ** (32 * place)
Strengths = Annotated[np.ndarray, records(STRENGTH)]

_DIGIT = 2.0**32


@inlined
def set_strength(sums: Strengths, at: int, fraction: float, exponent: float) -> None:
    """Store ``fraction * 2 ** exponent``, where the fraction is from 1/2 to 1."""
    total = sums[at]
    total.place = np.floor(exponent / 32)
    digits = fraction * (1 << int(exponent - 32 * total.place))
    total.high = int(digits)
    digits = (digits - total.high) * _DIGIT
    total.middle = int(digits)
    total.low = int((digits - total.middle) * _DIGIT)


@generic
def _digits(term: Any, place: float) -> tuple[int, int, int]:
    shift = place - term.place
    if shift == 0:
        return term.high, term.middle, term.low
    return 0, term.high * (shift == 1), term.middle * (shift == 1) + term.high * (shift == 2)


@inlined
def add_strength(sums: Strengths, at: int, terms: Strengths, other: int) -> None:
    total, term = sums[at], terms[other]
    place = max(total.place, term.place)
    ours, theirs = _digits(total, place), _digits(term, place)
    total.place, total.high = place, ours[0] + theirs[0]
    total.middle, total.low = ours[1] + theirs[1], ours[2] + theirs[2]


@inlined
def _in_units_of_high(sums: Strengths, at: int) -> float:
    return sums[at].high + (sums[at].middle + sums[at].low / _DIGIT) / _DIGIT


@inlined
def as_float(sums: Strengths, at: int) -> float:
    return _in_units_of_high(sums, at) * (_DIGIT ** sums[at].place if sums[at].place else 1.0)


@inlined
def ratio(sums: Strengths, at: int, divisor: float) -> tuple[float, float]:
    """A sum over a divisor, as its exponent and significand, which compare as the ratios do."""
    bits = np.float64(_in_units_of_high(sums, at) / divisor).view(np.int64)
    return (bits >> 52) + 32 * sums[at].place, np.float64(bits & (1 << 52) - 1)


@inlined
def add_link(is_single: bool, sums: Strengths, at: int, terms: Strengths, other: int) -> None:
    """Under single linkage, ``place`` alone holds the strength, and the greater is kept."""
    if is_single:
        sums[at].place = max(sums[at].place, terms[other].place)
    else:
        add_strength(sums, at, terms, other)


@inlined
def conductance(is_single: bool, sums: Strengths, at: int, n_pairs: float) -> tuple[float, float]:
    """As a pair of numbers that compare as conductances do."""
    return (sums[at].place, 0.0) if is_single else ratio(sums, at, n_pairs)
