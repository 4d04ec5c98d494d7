"""Every explorer, with no browser. tests/browser/test_walk.py takes the longer walk in one."""

import re

import pytest

import kernelviz as kv
from tests.widgets import walking
from tests.widgets.catalogue import EXPLORERS
from tests.widgets.looking import text


@pytest.fixture(params=EXPLORERS)
def explorer(request):
    explorer = walking.make(request.param)
    yield explorer
    explorer.close()


def test_every_tab_draws_and_the_view_reopens_as_it_was(explorer, tmp_path):
    for name, place in walking.at_random(lambda: walking.places(explorer), seed=1, steps=3):
        walking.move(explorer, name, place)
    for tab in explorer.tabs:
        explorer.show(tab)
        assert not re.search(r"\(in .*\.py:\d+\)", text(explorer)), tab
    opened = kv.open_view(explorer.save_view(tmp_path / "view.json"))
    assert (opened.error is None) == (explorer.error is None)
    assert list(opened.charts) == list(explorer.charts)
    assert opened._screen.scene.figures == explorer._screen.scene.figures
    opened.close()
