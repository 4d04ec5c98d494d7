"""Drawing, saving and comparing charts. See docs/figures.md."""

from __future__ import annotations

from typing import Any

from kernelviz.charts import Chart
from kernelviz.views.compare import Measurement, changes, measure, overlay
from kernelviz.views.formats import export, paper_figure, save

# These serve the explorer, and are not promised to others.
from kernelviz.views.markup import THEME_CSS as THEME_CSS
from kernelviz.views.markup import html as html
from kernelviz.views.options import WIDTHS as WIDTHS
from kernelviz.views.screen import draw as draw
from kernelviz.views.sketch import Range

__all__ = ["Measurement", "changes", "export", "figure", "measure", "overlay", "paper_figure", "save"]


def figure(
    chart: Chart,
    x_range: Range | None = None,
    y_range: Range | None = None,
    theme: str = "auto",
    height: float | None = None,
) -> Any:
    """A Plotly figure of any chart, opening on the given ranges. `height` is in pixels.

    `theme` is "light", "dark", or "auto", which has no background and is readable on both. Raises
    `KernelvizError` for a chart whose data cannot be drawn.

    >>> from kernelviz.charts import Bars
    >>> figure(Bars(["row", "grouped"], {"hits": [0.4, 0.9]}), theme="dark").data[0].x.tolist()
    [0.4, 0.9]
    """
    from kernelviz.views import notebook  # Explorers never need Plotly's Python objects.

    return notebook.make_figure(chart, x_range, y_range, theme, height)
