"""The array over time, and the array in one cycle. Both follow from the map alone, so any size will do."""

from __future__ import annotations

import numpy as np
import pandas as pd

from kernelviz.charts import Network
from kernelviz.systolic import dependences, indexing, nodes
from kernelviz.systolic.spacetime import Link, Moment, SpaceTime
from kernelviz.systolic.spec import Spec
from kernelviz.timeline import Bracket, Timeline

MAX_SAMPLES, MAX_SPANS = 1 << 20, 40_000
TIMELINE_SIDE, FRAME_SIDE = 32, 16
STATES = ("idle", "preload", "compute", "padding", "store")
_KINDS = np.array(["stall", "load", "mma", "overhead", "store"])


def _corner(spacetime: SpaceTime, side: int) -> tuple[dict[str, np.ndarray], str]:
    """The coordinates of the PEs that are drawn, and a remark if they are not all."""
    most = side ** (2 // max(1, len(spacetime.space))) if side > FRAME_SIDE else side
    shown = {loop: min(spacetime.extents[loop], most) for loop in spacetime.space}
    count = nodes.volume(shown, shown)
    remark = f", first {'×'.join(map(str, shown.values()))} PEs" if count < spacetime.pes else ""
    return nodes.digits(np.arange(count), spacetime.space, shown), remark


def _pe_names(pes: dict[str, np.ndarray]) -> list[str]:
    return ["PE " + ",".join(map(str, place)) for place in zip(*pes.values(), strict=True)] or ["PE"]


def _point(spec: Spec, moment: Moment, lanes: dict[str, int]) -> dict[str, np.ndarray | int]:
    """The point in each PE's first lane, or in the lane that `lanes` names."""
    lane = {spec.vector_loop: lanes.get(spec.vector_loop, 0)} if spec.vector_loop else {}
    return {**moment.point, **lane}


def _states(spec: Spec, moment: Moment) -> np.ndarray:
    """Each PE's position in STATES."""
    useful = indexing.holds(spec.unpadded(), _point(spec, moment, {}), spec.extents)
    storing = np.False_
    for store in spec.results:
        point = _point(spec, moment, indexing.pins(store.where, spec.extents))
        storing = storing | indexing.holds(store.where, point, spec.extents)
    active = moment.active
    return np.select([active & useful & storing, active & useful, active, moment.loading], [4, 2, 3, 1], 0)


def _tile_loops(spec: Spec, spacetime: SpaceTime) -> tuple[str, ...]:
    """The loops that tell one bar from the next: the fold's, or those outside the innermost SRAM tile."""
    if spacetime.fold_loops:
        return spacetime.fold_loops
    scopes = [stage.scope for chain in spec.chains for stage in chain.stages if stage.place == "SRAM"]
    inmost = max((spec.nest.index(scope) for scope in scopes if scope), default=0)
    return tuple(loop for loop in spacetime.time_loops if spec.nest.index(loop) <= inmost)


def window(spacetime: SpaceTime) -> int:
    """How many cycles a timeline covers, at most."""
    return MAX_SAMPLES // len(_pe_names(_corner(spacetime, TIMELINE_SIDE)[0]))


def timeline(spec: Spec, spacetime: SpaceTime, start: int, stop: int) -> Timeline:
    """A lane for each PE, and a span for each stretch in which it does one thing for one tile."""
    pes, remark = _corner(spacetime, TIMELINE_SIDE)
    stop = min(stop, spacetime.cycles, start + window(spacetime))
    moment = spacetime.at(np.arange(start, stop), pes)
    loops = _tile_loops(spec, spacetime)
    tiles = moment.step // (
        nodes.volume(spacetime.time_loops, spec.extents) // nodes.volume(loops, spec.extents)
    )
    states = _states(spec, moment)
    changes = np.ones(states.shape, bool)
    changes[1:] = (states[1:] != states[:-1]) | (tiles[1:] != tiles[:-1])
    length = max(1, int(np.searchsorted(changes.sum(axis=1).cumsum(), MAX_SPANS, side="right")))
    lane, first = np.nonzero(changes[:length].T)
    last = np.append(np.where(lane[1:] == lane[:-1], first[1:], length), length)
    state, tile = states[first, lane], tiles[first, lane]
    names, stop = _pe_names(pes), start + length
    labels = {n: _spelled(nodes.digits(n, loops, spec.extents), spec) for n in np.unique(tile).tolist()}
    spans = pd.DataFrame(
        {
            "lane": np.array(names)[lane],
            "start": start + first,
            "end": start + last,
            "label": np.array(STATES)[state],
            "kind": _KINDS[state],
            "tile": [labels[n] for n in tile.tolist()],
        }
    )[state > 0].reset_index(drop=True)
    if stop - start < spacetime.cycles:
        remark += f", cycles {start:,} to {stop:,} of {spacetime.cycles:,}"
    in_sight = spacetime.folds > 1 and start == 0 and spacetime.period <= stop
    brackets = (Bracket(0, spacetime.period, f"fold: {spacetime.period:,} cycles"),) if in_sight else ()
    return Timeline(spans, lanes=tuple(names), brackets=brackets, title=f"PEs of {spec.name}{remark}")


def _spelled(point: dict[str, int], spec: Spec) -> str:
    return " ".join(f"{loop}={point[loop]}" for loop in spec.nest if loop in point and spec.extents[loop] > 1)


class _Frame:
    """PEs on a grid, a wire for each link between them, and a token on each wire that carries a value."""

    def __init__(self, spec: Spec, spacetime: SpaceTime, cycle: int) -> None:
        self.spec, self.spacetime, self.cycle = spec, spacetime, cycle
        self.pes, self.remark = _corner(spacetime, FRAME_SIDE)
        self.places = list(zip(*(values.tolist() for values in self.pes.values()), strict=True)) or [()]
        self.rows = {place: row for row, place in enumerate(self.places)}
        self.nodes: list[dict[str, object]] = []
        self.edges: list[dict[str, object]] = []

    def points(self, cycle: int) -> list[dict[str, int] | None]:
        """Each PE's point in a cycle, if it has one."""
        moment = self.spacetime.at(np.array([max(cycle, 0)]), self.pes)
        point = {loop: np.broadcast_to(values, moment.step.shape) for loop, values in moment.point.items()}
        lane = dict.fromkeys(filter(None, [self.spec.vector_loop]), 0)
        return [
            {loop: int(values[0, row]) for loop, values in point.items()} | lane
            if cycle >= 0 and moment.active[0, row]
            else None
            for row in range(len(self.places))
        ]

    def add(self, place: tuple[float, ...], label: str, group: str, holds: str) -> None:
        row, column = (0, 0, *place)[-2:]
        self.nodes.append({"x": column, "y": -row, "label": label, "group": group, "holds": holds})

    def carried(self, variable: str, point: dict[str, int]) -> str:
        element = dependences.element_carried(self.spec, variable)
        if element is None:
            return f"{variable} at {_spelled(point, self.spec)}"
        indices = (indexing.evaluate(index, point, self.spec.extents) for index in element.indices)
        return f"{element.tensor.name}[{','.join(map(str, indices))}]"

    def add_pes(self) -> None:
        states = _states(self.spec, self.spacetime.at(np.array([self.cycle]), self.pes))[0]
        for name, place, state, point in zip(
            _pe_names(self.pes), self.places, states, self.points(self.cycle), strict=True
        ):
            self.add(place, "", STATES[state], f"{name}: {_spelled(point, self.spec)}" if point else name)

    def add_wires(self, move: tuple[int, ...], links: list[Link]) -> None:
        """A value is on its way from the cycle that computes it until the cycle before it is used."""
        link = min(links, key=lambda link: link.delay)
        variables = list(dict.fromkeys(link.variable for link in links))
        element = dependences.element_carried(self.spec, variables[0])
        group = element.tensor.name if element else variables[0]
        group += f" and {len(variables) - 1} more" if len(variables) > 1 else ""
        ages = range(max(1, link.delay)) if link.delay <= 3 else [0]
        sent = [self.points(self.cycle - age) for age in ages]
        for row, place in enumerate(self.places):
            target = self.rows.get(tuple(at + by for at, by in zip(place, move, strict=True)))
            if target is None:
                continue
            for age, points in enumerate(sent):
                if point := points[row]:
                    share = (age + 1) / (len(sent) + 1)
                    spot = tuple(at + by * share for at, by in zip(place, move, strict=True))
                    self.add(spot, "", group, self.carried(link.variable, point))
            label = f"{', '.join(variables)}: delay {link.delay}"
            self.edges.append(
                {"source": row, "target": target, "highlight": bool(sent[0][row]), "wire": label}
            )


def frame(spec: Spec, spacetime: SpaceTime, cycle: int) -> Network:
    """The array in one cycle."""
    picture = _Frame(spec, spacetime, cycle)
    picture.add_pes()
    by_move: dict[tuple[int, ...], list[Link]] = {}
    for link in spacetime.links:
        # Links that wrap round to the next tile would cross the whole picture.
        within_tile = all(
            loop not in spacetime.time_loops or by > 0 for loop, by in link.dependence.distance[:1]
        )
        if any(move := spacetime.pe_move(link)) and min(move) >= -1 and within_tile:
            by_move.setdefault(move, []).append(link)
    for move, links in by_move.items():
        picture.add_wires(move, links)
    edges = pd.DataFrame(picture.edges, columns=["source", "target", "highlight", "wire"])
    title = f"Cycle {cycle:,} of {spacetime.cycles:,}{picture.remark}"
    return Network(pd.DataFrame(picture.nodes), edges, directed=True, title=title)
