"""The one type for everything that has a time axis."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import pandas as pd

from kernelviz.charts import Chart
from kernelviz.errors import KernelvizError

COLUMNS = ("lane", "start", "end", "label", "kind")
# Each of these keeps one colour in every chart. Other kinds are allowed, and take the remaining colours.
KINDS = ("load", "mma", "math", "exp", "store", "epilogue", "fixup", "steal", "overhead", "stall")


@dataclass(frozen=True)
class Bracket:
    """A named stretch of time, drawn above the lanes: the II, the prologue."""

    start: float
    end: float
    label: str


@dataclass(frozen=True)
class Arrow:
    """A dependence, from one lane and time to another."""

    from_lane: str
    from_time: float
    to_lane: str
    to_time: float
    label: str = ""


@dataclass(frozen=True, eq=False)
class Timeline(Chart):
    """Spans of time on lanes.

    `spans` has the columns lane, start, end, label and kind. Any others show on hover, but for two: `slot`
    (0, 1, ...) stacks spans that overlap within a lane, and `highlight` outlines a span. `lanes` gives the
    order from the top, and may name idle lanes. `view` is the stretch that a chart opens on.
    `sections` names runs of neighbouring lanes, which are ruled off from each other.
    """

    spans: pd.DataFrame
    unit: str = "cycles"
    lanes: tuple[str, ...] = ()
    basis: Literal["simulated", "measured"] = "simulated"
    colour_by: str = "kind"
    brackets: tuple[Bracket, ...] = ()
    arrows: tuple[Arrow, ...] = ()
    view: tuple[float, float] | None = None
    sections: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        missing = [name for name in (*COLUMNS, self.colour_by) if name not in self.spans.columns]
        if missing:
            raise KernelvizError(f"A timeline's spans lack the columns {', '.join(missing)}. Add them.")
        object.__setattr__(self, "lanes", tuple(dict.fromkeys([*self.lanes, *self.spans["lane"].unique()])))

    @property
    def end(self) -> float:
        """When the last span ends."""
        return float(self.spans["end"].max()) if len(self.spans) else 0.0

    def with_bracket(self, start: float, end: float, label: str) -> Self:
        """A copy with a named stretch of time marked above the lanes."""
        return replace(self, brackets=(*self.brackets, Bracket(start, end, label)))

    def with_arrow(self, source: tuple[str, float], target: tuple[str, float], label: str = "") -> Self:
        """A copy with an arrow from one (lane, time) to another."""
        return replace(self, arrows=(*self.arrows, Arrow(*source, *target, label)))
