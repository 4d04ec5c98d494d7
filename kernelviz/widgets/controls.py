"""Ordinary ipywidgets for a subject's knobs, kept in step with its values."""

from __future__ import annotations

import html
import itertools
import numbers
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import ipywidgets as widgets

from kernelviz.widgets.pane import set_class
from kernelviz.widgets.scene import Knob, Values

_IN_SIGHT = 20  # About as many controls as fit beside the charts on a small laptop.
_PLAY_INTERVAL_MS = 250


def _index(options: Sequence[Any], value: Any) -> int | None:
    """Where `value` is among `options`. A saved view turns tuples into lists, so the two are alike."""
    spellings = [tuple(value), list(value)] if isinstance(value, list | tuple) else [value]
    return next((options.index(spelling) for spelling in spellings if spelling in options), None)


def _including(knob: Knob, value: Any) -> Knob:
    """The knob with `value` among its options, in its place if they are numbers."""
    options = list(knob.options)
    if knob.control == "toggle" or _index(options, value) is not None:
        return knob
    numeric = all(isinstance(option, numbers.Real) for option in [*options, value])
    place = sum(option < value for option in options) if numeric else len(options)
    labels = [*knob.labels[:place], knob.text(value), *knob.labels[place:]] if knob.labels else ()
    return replace(knob, options=[*options[:place], value, *options[place:]], labels=labels)


class _Looks:
    """The layout and styles that all controls share. Each is a widget too, which a reload has to fetch."""

    def __init__(self) -> None:
        self.layout = widgets.Layout()
        self._styles: dict[type, widgets.Style] = {}

    def make(self, kind: Any, **traits: Any) -> Any:
        if kind not in self._styles:
            self._styles[kind] = kind.style.klass()
        return kind(layout=self.layout, style=self._styles[kind], **traits)

    def close(self) -> None:
        for widget in (self.layout, *self._styles.values()):
            widget.close()


class _Control:
    """One knob's widget, in the row that holds it."""

    def __init__(self, knob: Knob, looks: _Looks, on_move: Callable[[str, Any], None]) -> None:
        self.knob = replace(knob, options=())
        self._asked: Knob | None = None
        self._play: widgets.Play | None = None
        if knob.control == "toggle":
            self.widget = looks.make(widgets.Checkbox, indent=False)
            self.widget.observe(lambda change: on_move(knob.name, change.new), "value")
        else:
            blank = [("", "")]
            is_menu = knob.control == "menu"
            self.widget = looks.make(widgets.Dropdown if is_menu else widgets.SelectionSlider, options=blank)
            self.widget.observe(lambda change: self._chosen(change.new, on_move), "index")
        self.row = self.widget.add_class("kv-control")
        if knob.control == "player":
            self._play = looks.make(widgets.Play, interval=_PLAY_INTERVAL_MS, show_repeat=False)
            self._play.observe(lambda change: setattr(self.widget, "index", change.new), "value")
            self.row = widgets.VBox([self.widget, self._play], layout=looks.layout).add_class("kv-player")

    def _chosen(self, index: int | None, on_move: Callable[[str, Any], None]) -> None:
        if index is not None and index < len(self.knob.options):
            on_move(self.knob.name, self.knob.options[index])

    def show(self, knob: Knob, value: Any) -> None:
        # A value that was added to the options stays there, so that the slider can go back to it.
        kept = knob == self._asked
        set_class(self.widget, "kv-follows", knob.follows)
        self._asked, knob = knob, _including(self.knob if kept else knob, value)
        changed, self.knob = knob != self.knob, knob
        with self.widget.hold_sync():
            # Jupyter typesets a plain description, so that an op named $x_1$ would turn into maths.
            is_tex = self.widget.description_allow_html = "$" in knob.label or "\\" in knob.label
            guarded = f'<span class="mathjax_ignore">{html.escape(knob.label)}</span>'
            self.widget.description = guarded if is_tex else knob.label
            self.widget.tooltip = knob.help or knob.label
            if knob.control == "toggle":
                self.widget.value = bool(value)
                return
            if changed:
                labels = knob.labels or [knob.text(option) for option in knob.options]
                # To ipywidgets a value of None means that nothing is chosen, so its label stands in for it.
                pairs = zip(labels, knob.options, strict=True)
                self.widget.options = [(text, text if option is None else option) for text, option in pairs]
                self.widget.disabled = len(knob.options) < 2
            self.widget.index = _index(list(knob.options), value)
        if self._play is not None:
            self._play.max = len(knob.options) - 1
            if not self._play.playing:
                self._play.value = self.widget.index

    def close(self) -> None:
        for widget in {self.row, self.widget, self._play or self.row}:
            widget.close()


class Controls:
    """The side bar's knobs. A knob keeps its widget for as long as the subject offers it."""

    def __init__(self, on_move: Callable[[str, Any], None]) -> None:
        self.box = widgets.VBox().add_class("kv-controls")
        self._on_move, self._looks = on_move, _Looks()
        self._controls: dict[str, _Control] = {}
        self._groups: dict[str, widgets.VBox] = {}
        self._folds: dict[str, widgets.Accordion] = {}
        self._showing = False

    @property
    def by_name(self) -> dict[str, widgets.ValueWidget]:
        return {name: control.widget for name, control in self._controls.items()}

    def _moved(self, name: str, value: Any) -> None:
        if not self._showing:
            self._on_move(name, value)

    def show(self, knobs: Sequence[Knob], values: Values) -> None:
        """Make the widgets agree with `knobs` and `values`, without reporting that as a move."""
        unused, self._controls = self._controls, {}
        self._showing = True
        try:
            for knob in knobs:
                reusable = knob.name in unused and unused[knob.name].knob.control == knob.control
                control = unused.pop(knob.name) if reusable else _Control(knob, self._looks, self._moved)
                self._controls[knob.name] = control
                control.show(knob, values.get(knob.name))
        finally:
            self._showing = False
        self._arrange(knobs)
        for control in unused.values():
            control.close()

    def close(self) -> None:
        """Free what is not on show, which a walk through the widgets would miss."""
        for part in (*self._groups.values(), *self._folds.values(), self._looks):
            part.close()

    def _arrange(self, knobs: Sequence[Knob]) -> None:
        rows: dict[str, list[widgets.Widget]] = {"": []}
        for knob in knobs:
            rows.setdefault(knob.group, []).append(self._controls[knob.name].row)
        totals = itertools.accumulate(len(members) + bool(group) for group, members in rows.items())
        for (group, members), total in zip(rows.items(), totals, strict=True):
            if group not in self._groups:
                self._groups[group] = widgets.VBox(layout=self._looks.layout)
            if group and group not in self._folds:
                is_open = total <= _IN_SIGHT or total == len(members) + 1
                self._folds[group] = widgets.Accordion(
                    [self._groups[group]],
                    titles=[group],
                    selected_index=0 if is_open else None,
                    layout=self._looks.layout,
                )
        for group, box in self._groups.items():
            box.children = rows.get(group, ())
        self.box.children = [self._folds[group] if group else self._groups[group] for group in rows]
