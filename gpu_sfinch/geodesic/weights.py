"""Edge weights ``length ** (1 - alpha)``, held in an arithmetic that cannot overflow."""

import math
from dataclasses import dataclass

import numpy as np

from gpu_sfinch.core.validation import check_choice
from gpu_sfinch.runtime.jit import inlined

# How a path's weights add up: as they are, as logarithms, or, at alpha = -inf, by their largest.
SUM, LOG_SUM, MAX = range(3)
FORMS = ("plain", "log", "root")

_PLAIN_LOG_RANGE = 650.0  # leaves room to add 2**30 weights
_TIE = 1e-12  # paths whose lengths agree this closely are equally short
_NEGLIGIBLE = -40.0  # exp of this is below float64's precision


@inlined
def extend(mode: int, path: float, weight: float) -> float:
    """The weight of a path with one more edge."""
    if mode == SUM:
        return path + weight
    larger, gap = max(path, weight), -abs(path - weight)
    if mode == MAX or gap < _NEGLIGIBLE:
        return larger
    return larger + np.log1p(np.exp(gap))


@inlined
def undercut(mode: int, tie: float, weight: float) -> float:
    """A path must weigh less than this to be shorter than an edge, whatever the rounding."""
    return weight - tie if mode == LOG_SUM else weight * (1 - tie)


@dataclass(frozen=True)
class Weighting:
    """Turns lengths into held weights, and held path weights into distances.

    No held weight is negative: logarithms are of the weight over the lightest edge's.
    """

    power: float
    mode: int
    log_unit: float = 0.0  # of the lightest edge's length, if the mode is LOG_SUM

    @classmethod
    def fitted(cls, alpha: float, lengths: np.ndarray) -> Weighting:
        """The weighting for edges that span the range of ``lengths``."""
        power = 1 - alpha
        if power == math.inf:
            return cls(power, MAX)
        extremes = np.log([lengths.min(), lengths.max()] if lengths.size else [1, 1])
        if np.abs(power * extremes).max() < _PLAIN_LOG_RANGE:
            return cls(power, SUM)
        return cls(power, LOG_SUM, float(extremes[int(power < 0)]))

    @property
    def zero(self) -> float:
        """The held weight of a path without edges."""
        return -math.inf if self.mode == LOG_SUM else 0.0

    @property
    def tie(self) -> float:
        return 0.0 if self.mode == MAX else _TIE * max(1.0, abs(self.power))

    def weights(self, lengths: np.ndarray) -> np.ndarray:
        if self.mode == LOG_SUM:
            return np.maximum(self.power * (np.log(lengths) - self.log_unit), 0.0)
        return lengths.copy() if self.mode == MAX else lengths**self.power

    def logs(self, held: np.ndarray) -> np.ndarray:
        """Logarithms of distances; at alpha = -inf, of rooted ones."""
        if self.mode == LOG_SUM:
            return held + self.power * self.log_unit
        with np.errstate(divide="ignore"):
            return np.log(held)

    def check_form(self, form: str) -> None:
        check_choice("form", form, FORMS)
        if self.mode == MAX and form != "root":
            raise ValueError("at alpha = -inf only rooted distances exist: pass form='root'")
        if self.power <= 0 and form == "root":
            raise ValueError("form='root' needs alpha below 1: pass form='log'")

    def beyond(self, distance: float, form: str) -> float:
        """A held weight that is clearly more than a plain or rooted distance."""
        if self.mode == MAX:
            return 2 * distance
        log = math.log(distance) * (self.power if form == "root" else 1) + 1e3 * self.tie
        if self.mode == LOG_SUM:
            return max(0.0, log - self.power * self.log_unit)
        return math.exp(max(log, -_PLAIN_LOG_RANGE)) if log < _PLAIN_LOG_RANGE else math.inf

    def distances(self, held: np.ndarray, form: str) -> np.ndarray:
        """Held path weights in one of the `FORMS`."""
        if self.mode == MAX or (self.mode == SUM and form == "plain"):
            return held
        logs = self.logs(held)
        if form == "log":
            return logs
        if form == "root":
            logs /= self.power
        forms = "form='root' or form='log'" if self.power > 1 else "form='log'"
        return exponentials(logs, f"these distances at alpha = {1 - self.power:g}: pass {forms}")


def exponentials(logs: np.ndarray, what: str) -> np.ndarray:
    """``exp(logs)``, unless that would turn a finite one into 0 or infinity."""
    if np.abs(logs[np.isfinite(logs)]).max(initial=0) > -math.log(np.finfo(float).tiny):
        raise OverflowError(f"floats cannot hold {what}")
    return np.exp(logs)
