import json
import re
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

import gpu_sfinch as gs

X = load_digits().data
GROUPS = gs.groups(X)
HOSTILE = '</script><img src=x onerror="document.title=1"><!-- /* SLOT */ & "quotes"'


def data_of(report):
    return json.loads(re.search(r'"application/json">(.*?)</script>', report.html, re.DOTALL)[1])


@pytest.fixture(scope="module")
def browser():
    if not (path := shutil.which("chromium")):
        pytest.skip("chromium is not on the PATH")
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=quiet)


def opened(browser, html):
    page, troubles = browser.new_context(offline=True).new_page(), []
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("request", lambda request: troubles.append(request.url))
    page.set_content(html)
    return page, troubles


def test_groups_lie_apart_on_the_map():
    groups = data_of(gs.report(GROUPS, X))["groups"]
    discs = np.array([group["disc"] for group in groups])
    assert np.all(pdist(discs[:, :2]) > pdist(discs[:, 2:], lambda a, b: a[0] + b[0]))
    for group, (x, y, radius) in zip(groups, discs, strict=True):
        assert len(group["x"]) == group["size"] == GROUPS.sizes[group["id"]]
        assert np.hypot(group["x"] - x, group["y"] - y).max() <= radius + 1e-3


def test_a_click_shows_a_groups_thumbnails(browser):
    page, troubles = opened(browser, gs.report(GROUPS, X).html)
    group = data_of(gs.report(GROUPS, X))["groups"][3]
    page.wait_for_selector("h2")
    label = page.locator(".annotation-text", has_text=re.compile(f"^{group['id']}$")).bounding_box()
    page.mouse.click(label["x"] + 3, label["y"] + 3)
    assert page.inner_text("h2").startswith(f"Group {group['id']}: {group['size']} rows")
    reds = page.evaluate(
        "[...document.querySelector('li canvas').getContext('2d').getImageData(0, 0, 8, 8).data]"
    )[::4]
    assert reds == (X[GROUPS.exemplars(1)[group["id"], 0]] / 16 * 255).astype(int).tolist()
    assert not troubles


def test_text_stays_text_in_a_notebook_too(browser):
    page, troubles = opened(browser, gs.report(GROUPS, X, [HOSTILE] * len(X))._repr_html_())
    frame = page.frame_locator("iframe")
    assert frame.locator("li span").first.inner_text() == HOSTILE
    assert frame.locator("aside img").count() == 0 and not troubles


def test_the_page_stays_small_with_many_groups_and_long_texts():
    rows = np.random.default_rng(0).normal(np.arange(2500).repeat(30)[:, None] * [50, 0, 0, 0])
    report = gs.report(gs.groups(rows), rows, ["<語" * 500] * len(rows))
    assert len(report.html.encode()) < 10e6 and data_of(report)["nGroups"] == 2500


def test_one_row_and_a_mismatch():
    assert data_of(gs.report(gs.groups([[1]]), [[1]]))["groups"][0]["typical"] == [[0, "1", 1]]
    with pytest.raises(ValueError, match="texts has 2 rows"):
        gs.report(GROUPS, X, ["a", "b"])
