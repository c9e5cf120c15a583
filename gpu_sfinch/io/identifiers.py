"""Tell ids and times, which would swamp the distances, from numbers that measure something."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

_FEWEST_TO_COUNT, _FEWEST_TO_DOUBT = 8, 5  # rows; fewer go up by one too easily by chance

# Names are matched in lower case, with one space between their words.
_THINGS = (
    "account|article|author|book|case|client|customer|cust|device|doc|document|employee|event|file|"
    "geo|geoname|image|img|item|listing|member|message|movie|node|obj|object|order|parent|passenger|"
    "patient|person|player|post|product|record|review|row|sample|sensor|session|station|store|"
    "student|subject|transaction|tweet|user"
)
_ID = re.compile(rf"(.* )?(id|uid|uuid|guid|pk|sku|({_THINGS})id)( \d+)?|id .*|unnamed \d+.*")
_ROW_NUMBER = re.compile(
    r"index|idx|level \d|key|no|nr|num|number|s no|sno|sl no|sr no|seq|serial( no| number)?|"
    r"(row|line|record)( ?(no|nr|num|number|index|idx|name|names))?"
)
_MAYBE_ID = re.compile(r".* (index|idx|key|no|nr|num|number|code)|code|zip|zipcode|postcode|phone")
_UNIT = r"( (s|sec|secs|seconds|ms|us|ns|millis|utc|unix|epoch|h|min))*"
_MOMENT = re.compile(rf"(.* )?(ts|timestamp|time stamp|date|datetime|epoch|unixtime){_UNIT}")
_CLOCK = re.compile(rf"(t|time|elapsed|elapsed time){_UNIT}")
_MAYBE_TIME = re.compile(
    rf"(.* )?(time|at|created|updated|modified|unix|dt|datum|zeit|fecha){_UNIT}|(date|time) .*"
)
_DATE_DIGITS = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\d\d){0,3}")
_WORD = re.compile(r"[A-Z]+s?(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")


class Verdict(NamedTuple):
    """Why a column is not taken for a feature."""

    reason: str
    is_sure: bool = True  # if not, the user is asked


ROW_COUNT = Verdict("a row count")


def words(name: str) -> str:
    """``CustomerID`` and ``customer_id`` are both ``customer id``."""
    return " ".join(_WORD.findall(name)).lower()


def judge(name: str, values: Sequence[float], are_integers: bool) -> Verdict | None:
    """What a column is, by its name and its first values. None for a feature.

    ``are_integers`` says that the file writes them as 1 and 2, not as 1.0 and 2.0.
    """
    if not values:
        return None
    name, is_whole = "no" if name == "#" else words(name), all(map(float.is_integer, values))
    if is_whole and _ID.fullmatch(name):
        return Verdict("an id")
    if verdict := _judge_time(name, values):
        return verdict
    if not is_whole:
        return None
    if _ROW_NUMBER.fullmatch(name) and _are_distinct(values):
        return Verdict("an id")
    pairs = itertools.pairwise(values)
    if len(values) >= _FEWEST_TO_DOUBT and all(after == before + 1 for before, after in pairs):
        signs = (values[0] in (0, 1)) + (len(values) >= _FEWEST_TO_COUNT)
        if signs == 2 or (signs and are_integers):
            return ROW_COUNT if signs == 2 else ROW_COUNT._replace(is_sure=False)
    is_named = _MAYBE_ID.fullmatch(name) or _ROW_NUMBER.fullmatch(name)
    if is_named and (min(values) >= 1000 or (len(values) > 1 and _are_distinct(values))):
        return Verdict("an id", is_sure=False)
    return None


def _judge_time(name: str, values: Sequence[float]) -> Verdict | None:
    is_moment, is_clock = _MOMENT.fullmatch(name), _CLOCK.fullmatch(name)
    is_named = is_moment or is_clock or _MAYBE_TIME.fullmatch(name)
    if values[0] > 1e7 and (
        _count_from_1970(values) or all(_DATE_DIGITS.fullmatch(f"{v:.15g}") for v in values)
    ):
        return Verdict("a time", is_sure=bool(is_named))
    if not is_named:
        return None
    pairs = itertools.pairwise(values)
    is_running = values[0] < values[-1] and all(before <= after for before, after in pairs)
    if is_moment:
        are_days = min(values) > 20_000 and max(values) < 80_000  # since 1900, in a spreadsheet
        return Verdict("a time", is_sure=is_running or are_days or max(values) > 1e8)
    if is_running or (is_clock and len(values) == 1):
        return Verdict("a time", is_sure=bool(is_clock) and is_running and len(values) > 3)
    return None


def _count_from_1970(values: Sequence[float]) -> bool:
    """Whether all are seconds, or thousandths and so on of them, from 2001 to 2039."""
    return any(all(1e9 <= v / unit <= 2.2e9 for v in values) for unit in (1, 1e3, 1e6, 1e9))


def _are_distinct(values: Sequence[float]) -> bool:
    return len(set(values)) >= 0.9 * len(values)
