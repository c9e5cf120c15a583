"""Decide which of a file's columns are the features."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gpu_sfinch.io.table import Options, listed, shown


@dataclass(frozen=True)
class Choice:
    """Columns, by position from 0."""

    features: list[int]
    label: int | None
    unasked: list[int]  # left out for not being numeric, without the user's saying so
    copied: list[tuple[int, str]]  # to go into the output, under these names
    names: list[str] | None  # of the features
    notes: list[str]

    @property
    def numbers(self) -> list[int]:
        return [at + 1 for at in self.features]


def choose(names: Sequence[str], numeric: Sequence[bool], options: Options) -> Choice:
    """Apply the user's selection. A column with no name has an empty one."""
    titles = [name or f"column {at + 1}" for at, name in enumerate(names)]
    labels = _find([options.labels], names) if options.labels else []
    if len(labels) > 1:
        raise ValueError(f"--labels needs one column, but {options.labels} matches {len(labels)}")
    unwanted = {*labels, *_find(options.exclude, names)}
    text = [at for at in range(len(names)) if not numeric[at] and at not in unwanted]
    wanted = _find(options.columns, names) or [at for at in range(len(names)) if numeric[at]]
    features = [at for at in wanted if at not in unwanted]
    if not features:
        raise ValueError(f"no column of numbers is left to cluster, of: {listed(titles)}")
    unasked = [] if options.columns else text
    copied = sorted({*text, *unwanted} - {*features}) if options.keep_text else []
    return Choice(
        features,
        labels[0] if labels else None,
        unasked,
        [(at, titles[at]) for at in copied],
        [names[at] for at in features] if any(names) else None,
        [f"left out of the features: {listed([titles[at] for at in unasked], 30)}"] * bool(unasked),
    )


def element_names(name: str, length: int) -> list[str]:
    """The columns that a list of numbers, such as an embedding, is spread over."""
    return [f"{name}[{at}]" for at in range(length)]


def _find(wanted: Iterable[str], names: Sequence[str]) -> list[int]:
    found: list[int] = []
    for text in wanted:
        for name in [text] if text in names else text.split(","):
            found += _matches(name.strip(), names)
    return list(dict.fromkeys(found))


def _matches(wanted: str, names: Sequence[str]) -> Sequence[int]:
    if not wanted:
        raise ValueError("a column's name cannot be empty")
    for is_meant in (
        lambda name: name == wanted,
        lambda name: name.casefold() == wanted.casefold(),
        lambda name: name.rpartition("[")[0] == wanted,  # a list stands for its elements
    ):
        if found := [at for at, name in enumerate(names) if is_meant(name)]:
            return found
    if span := re.fullmatch(r"([0-9]+)(?:-([0-9]+))?", wanted):
        first, last = int(span[1]), int(span[2] or span[1])
        if 1 <= first <= last <= len(names):
            return range(first - 1, last)
    known = f": {listed(list(names))}" if any(names) else ", with no names"
    raise ValueError(f"no column is called {shown(wanted)}; there are 1 to {len(names)}{known}")
