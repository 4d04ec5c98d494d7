"""The widget that paints a chart.

The whole drawing is one synced string, so a browser that reloads gets just what was last shown. Plotly's
FigureWidget sends differences instead, and validates every array on the way.
"""

from __future__ import annotations

import importlib.resources
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import anywidget
import traitlets

_HERE = Path(__file__).parent


class _PlotlyLibrary(anywidget.AnyWidget):
    """plotly.js from the installed plotly. It is 5 MB, so all canvases of a Python process share one."""

    _esm = "export default {}"
    source = traitlets.Bytes().tag(sync=True)
    _shared: _PlotlyLibrary | None = None

    @classmethod
    def shared(cls) -> _PlotlyLibrary:
        if cls._shared is None or cls._shared.comm is None:
            script = importlib.resources.files("plotly") / "package_data" / "plotly.min.js"
            cls._shared = cls(source=script.read_bytes())
        return cls._shared


class Canvas(anywidget.AnyWidget):
    """Shows `drawing`, which is Plotly's JSON, or else `markup`. Events are described in canvas.js."""

    _esm = (_HERE / "canvas.js").read_text(encoding="utf-8")
    library = anywidget.WidgetTrait().tag(sync=True)
    drawing = traitlets.Unicode().tag(sync=True)
    markup = traitlets.Unicode().tag(sync=True)
    measuring = traitlets.Bool().tag(sync=True)

    def __init__(self, on_event: Callable[[Mapping[str, Any]], None]) -> None:
        super().__init__(library=_PlotlyLibrary.shared())
        self.add_class("kv-canvas")
        self.on_msg(lambda _widget, event, _buffers: on_event(event))

    def paint(self, drawing: str = "", markup: str = "") -> None:
        with self.hold_sync():
            self.drawing, self.markup = drawing, markup


class Clipboard(anywidget.AnyWidget):
    """Copies text in the browser, where the browser allows it."""

    _esm = """export default { render({ model }) {
        model.on("msg:custom", (text) => navigator.clipboard?.writeText(text.text).catch(() => {}));
    } }"""

    def copy(self, text: str) -> None:
        self.send({"text": text})
