import gzip
import json
import pickle
import pickletools
from pathlib import Path

import numpy as np
import pytest

import gpu_sfinch as gs
from tests.fixtures.pickled_objects import OBJECTS, X, contents

RELEASED = Path(__file__).with_name("fixtures") / "pickles-0.1.0"
EXPECTED = json.loads(gzip.decompress((RELEASED / "contents.json.gz").read_bytes()))
HIERARCHIES = {
    **{
        name: OBJECTS[name]
        for name in ("hierarchy", "pruned", "snapshot", "conductance", "frechet")
    },
    "timed": lambda: gs.cluster(X, times=np.arange(len(X))),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_a_released_pickle_opens_whole_and_can_be_pickled_again(name):
    opened = pickle.loads((RELEASED / f"{name}.pickle").read_bytes())
    again = pickle.loads(pickle.dumps(opened))
    assert contents(opened) == EXPECTED[name] == contents(again)


@pytest.mark.parametrize("name", HIERARCHIES)
def test_a_hierarchy_pickles_as_arrays(name):
    hierarchy = HIERARCHIES[name]()
    saved = pickle.dumps(hierarchy)
    texts = {text for _, text, _ in pickletools.genops(saved) if isinstance(text, str)}
    assert {text for text in texts if "gpu_sfinch" in text or text.istitle()} - {"C"} == {
        "gpu_sfinch.hierarchy",
        "Hierarchy",
    }
    assert contents(opened := pickle.loads(saved)) == contents(hierarchy)
    assert opened.metric == hierarchy.metric


def test_groups_that_were_pickled_before_they_had_news():
    opened = pickle.loads(RELEASED.with_name("groups-without-news.pickle").read_bytes())
    assert opened.labels.tolist() == [0, 1] * 20 and opened.group_ids.tolist() == [0, 1]
    assert opened.news == [] and opened.row_ids is None
    assert (opened.exemplars(3) % 2).tolist() == [[0] * 3, [1] * 3]


def test_a_newer_pickle_says_to_upgrade():
    state = gs.cluster(X).__getstate__() | {"version": 99}
    with pytest.raises(ValueError, match="upgrade"):
        gs.Hierarchy.__new__(gs.Hierarchy).__setstate__(state)
