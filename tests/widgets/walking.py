"""A walk through an explorer's controls, for a test with a browser or without one."""

import importlib
import json
import random

import ipywidgets as widgets
import pytest

from tests.widgets import catalogue
from tests.widgets.catalogue import EXPLORERS


def require(name):
    """Skip a test of an explorer whose extra is not installed."""
    if name.startswith("cuda") and not importlib.import_module("kernelviz.simt").has_compiler():
        pytest.skip("needs the cuda extra, with NVRTC")


def make(name):
    require(name)
    return eval(EXPLORERS[name], vars(catalogue))


def places(explorer):
    """For each control, how many places it has and which one it is at."""
    return {
        name: (2, int(control.value))
        if isinstance(control, widgets.Checkbox)
        else (len(control.options), control.index)
        for name, control in explorer.controls.items()
    }


def to_both_ends(look):
    """Moves, as (name, place), of each control to both ends and back. `look()` gives the latest `places`."""
    visited = set()

    def visit(name):
        visited.add(name)
        before = look()
        count, home = before[name]
        ends = [end for end in dict.fromkeys([0, count - 1]) if end != home]
        for place in [*ends, *[home] * bool(ends)]:
            if place < look().get(name, [0])[0]:
                yield name, place
            # A move can bring in other controls, as picking CUTLASS's scheduler does.
            for other in [other for other in look() if other not in before and not other.startswith("pin:")]:
                if other not in visited and other in look():
                    yield from visit(other)

    for name in list(look()):
        if name not in visited and name in look():
            yield from visit(name)


def at_random(look, seed, steps):
    """Moves of a random control: by one place, or to any place of a short menu."""
    chance = random.Random(seed)
    for _ in range(steps):
        name, (count, place) = chance.choice([item for item in look().items() if item[1][0] > 1])
        near = range(count) if count <= 8 else [place - 1, place + 1]
        yield name, chance.choice([other for other in near if other != place and 0 <= other < count])


def move(explorer, name, place):
    control = explorer.controls[name]
    if isinstance(control, widgets.Checkbox):
        control.value = bool(place)
    else:
        control.index = place


def _fingerprint(drawing):
    """The axes' ranges and the end of the first trace's data."""
    trace = drawing["data"][0]
    arrays = [trace[key]["bdata"] for key in "xz" if isinstance(trace.get(key), dict)]
    ranges = [drawing["layout"][axis]["range"] for axis in ("xaxis", "yaxis")]
    return [*ranges, [*arrays, trace.get("source", "")][0][-200:]]


def expected_in_browser(explorer):
    """What page.js's `look` should find, going by the scene that was solved for the controls' setting."""
    screen = explorer._screen
    assert screen._current.values is explorer._view.values
    for control in explorer.controls.values():
        control.add_class(f"knob-{control.model_id}")
    drawings = [
        json.loads(pane.sheet.drawing or "null")
        for pane in screen.panes
        if "kv-hidden" not in pane.box._dom_classes
    ]
    return {
        "figures": [f"{name}: {text}" for name, text in screen.scene.figures.items()],
        "refused": screen.scene.refused,
        "charts": [drawing and _fingerprint(drawing) for drawing in drawings],
        "places": places(explorer),
        "ids": {name: control.model_id for name, control in explorer.controls.items()},
    }
