"""Put a report's data, the plotting library and the page's own script in one file."""

import html
import json
import os
from dataclasses import dataclass, field, replace
from importlib.resources import files
from typing import Any

import numpy as np

from gpu_sfinch.core.containers import as_array
from gpu_sfinch.core.validation import as_points
from gpu_sfinch.grouping.result import Groups, ranks_within, top_rows
from gpu_sfinch.reporting import layout
from gpu_sfinch.reporting.examples import Examples
from gpu_sfinch.runtime.threads import single_threaded_blas
from gpu_sfinch.store.atomic import replacing

# With plotly's 5 MB, these keep any page under 10 MB.
_MOST_POINTS, _MOST_GROUPS, _EXAMPLE_BYTES = 30_000, 2000, 3_000_000
_MOST_EXAMPLES = 12  # of each kind, for one group


@dataclass(frozen=True)
class Report:
    """A page of HTML. A notebook shows it, and `save` writes it. `report` makes one."""

    html: str = field(repr=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        with replacing(path) as draft:
            draft.write_text(self.html, encoding="utf-8")

    def _repr_html_(self) -> str:
        settings = 'sandbox="allow-scripts" style="width: 100%; height: 720px; border: 0"'
        return f'<iframe {settings} srcdoc="{html.escape(self.html)}"></iframe>'


def report(groups: Groups, X: Any, texts: Any = None, *, row_ids: Any = None) -> Report:
    """A map of the groups. A click on one shows its subgroups, and its typical and strange rows.

    Parameters
    ----------
    groups : Groups
    X : array-like
        The rows, or any embedding of them. Images are shown as thumbnails.
    texts : sequence, optional
        What to show for each row. The page contains those of the rows that it shows.
    row_ids : sequence of int, optional
        The numbers to show for the rows, in place of 0, 1, ...
    """
    try:
        from plotly.offline import get_plotlyjs
    except ImportError:
        raise ImportError(
            "a report needs plotly: install gpu-sfinch with its report extra"
        ) from None
    X, n_rows = as_array(X), len(groups.labels)
    if texts is not None and not isinstance(texts, list | np.ndarray):
        texts = texts.to_pylist() if hasattr(texts, "to_pylist") else list(texts)
    for name, given in [("X", X), ("texts", texts), ("row_ids", row_ids)]:
        if given is not None and len(given) != n_rows:
            raise ValueError(f"{name} has {len(given):,} rows, but the groups have {n_rows:,}")
    names, row_ids = groups.group_ids, groups.row_ids if row_ids is None else row_ids
    groups = replace(groups, labels=groups.places, row_ids=None)
    shown = np.argsort(-groups.sizes, kind="stable")[:_MOST_GROUPS]
    examples, ids = (
        Examples(X, texts),
        np.arange(n_rows) if row_ids is None else np.asarray(row_ids),
    )
    with single_threaded_blas():
        maps = _maps(groups, X, shown)
    details = _details(groups, shown, names, examples, ids)
    data = {
        "rows": n_rows,
        "nGroups": len(groups.sizes),
        "thumbnail": examples.thumbnail,
        "hasTexts": texts is not None,
        "groups": [one | other for one, other in zip(maps, details, strict=True)],
    }
    # With no "<" in the data, no text can end its script element.
    payload = json.dumps(data, separators=(",", ":"), ensure_ascii=False).replace("<", "\\u003c")
    before, between, after = (
        files(__package__).joinpath("page.html").read_text("utf-8").split("/* SLOT */")
    )
    return Report(
        before + get_plotlyjs() + between + payload.encode(errors="replace").decode() + after
    )


def _maps(groups: Groups, X: np.ndarray, shown: np.ndarray) -> list[dict[str, Any]]:
    """Each group's disc, and the places of a sample of its rows."""
    quotas = np.zeros(len(groups.sizes))
    quotas[shown] = np.maximum(groups.sizes[shown] * _MOST_POINTS / groups.sizes[shown].sum(), 5)
    draws = np.random.default_rng(0).random(len(groups.labels))
    rows = np.flatnonzero(ranks_within(groups.labels, draws) < quotas[groups.labels])
    points = as_points(X[rows].reshape(len(rows), -1), cosine=False)
    table, labels = points.coordinates(np.arange(len(rows))), groups.labels[rows]
    if groups.metric == "cosine":
        table /= np.linalg.norm(table, axis=1, keepdims=True) + 1e-300
    members = [table[labels == group] for group in shown]
    discs = layout.discs(np.array([one.mean(axis=0) for one in members]), groups.sizes[shown])
    maps = []
    for own, disc in zip(members, discs, strict=True):
        x, y = (disc[:2] + disc[2] * layout.within_disc(own)).round(4).T.tolist()
        maps.append({"disc": disc.round(4).tolist(), "x": x, "y": y})
    return maps


def _details(
    groups: Groups, shown: np.ndarray, names: np.ndarray, examples: Examples, ids: np.ndarray
) -> list[dict[str, Any]]:
    """Each group's size, subgroups and examples. The more groups, the fewer examples each."""
    count = min(
        _MOST_EXAMPLES, max(1, _EXAMPLE_BYTES // (3 * len(shown) * (examples.bytes_each + 30)))
    )
    typical, strange = (
        groups.exemplars(count),
        top_rows(groups.labels, groups.outlier_scores, count),
    )
    leaders, sizes = (
        top_rows(groups.subgroups, groups.typicality, 1)[:, 0],
        np.bincount(groups.subgroups),
    )
    parents = groups.labels[leaders]
    largest, n_subgroups = top_rows(parents, sizes, count), np.bincount(parents)
    left = _EXAMPLE_BYTES

    def shown_rows(rows: np.ndarray, values: np.ndarray) -> list[tuple[int, str, float]]:
        nonlocal left
        listed = [
            (int(ids[row]), examples.of(row) if left > 0 else "", round(float(value), 2))
            for row, value in zip(rows, values, strict=True)
            if row >= 0
        ]
        left -= sum(len(json.dumps(one).replace("<", "......")) for one in listed)
        return listed

    return [
        {
            "id": int(names[group]),
            "size": int(groups.sizes[group]),
            "nSubgroups": int(n_subgroups[group]),
            "typical": shown_rows(typical[group], groups.confidence[typical[group]]),
            "strange": shown_rows(strange[group], groups.outlier_scores[strange[group]]),
            "subgroups": shown_rows(
                leaders[own := largest[group][largest[group] >= 0]], sizes[own]
            ),
        }
        for group in shown.tolist()
    ]
