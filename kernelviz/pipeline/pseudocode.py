"""A schedule as one program for each role, in Python's syntax, to write a kernel from."""

from __future__ import annotations

import itertools
import keyword
import re
from collections import defaultdict
from typing import NamedTuple

from kernelviz.pipeline import retime
from kernelviz.pipeline.parts import Once
from kernelviz.pipeline.problem import Problem
from kernelviz.pipeline.result import Schedule

_HEADER = """\
# {title}II = {ii:,} cycles, {status}.
# A step marked async only issues work, and its barrier arrives when the work completes.
# A wait on an iteration outside range(trips) passes at once."""
_RESERVED = ("i", "trips", "wait", "arrive", "range", "done", "issued")


class _Wait(NamedTuple):
    event: str
    source: str
    distance: int


class _Writer:
    def __init__(self, schedule: Schedule) -> None:
        self.schedule, self.loop = schedule, schedule.loop
        self.taken = set(_RESERVED)
        self.name = {op.name: self.identifier(op.name) for op in self.loop.every_op}
        self.program = {op.name: schedule.role[op.name] or f"{op.name} engine" for op in self.loop.ops}
        self.waits = self.find_waits()
        self.signalled = {wait[:2] for waits in self.waits.values() for wait in waits}

    def identifier(self, text: str) -> str:
        """A name of its own that no user's text can turn into code."""
        name = re.sub(r"[^A-Za-z0-9]+", "_", text).strip("_") or "op"
        name = f"op_{name}" if name[0].isdigit() or keyword.iskeyword(name) else name
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def find_waits(self) -> dict[str, dict[_Wait, str]]:
        """What each op waits for that program order does not already give, and why."""
        schedule, loop = self.schedule, self.loop
        waits: dict[str, dict[_Wait, str]] = defaultdict(dict)
        for edge in loop.dependences:
            source = loop.op[edge.source]
            if self.program[edge.source] != self.program[edge.target] or loop.delay(edge) > source.busy:
                # An edge that is shorter than the work only keeps order on a unit, which queues by itself.
                event = (
                    "done"
                    if loop.delay(edge) >= source.ready or source.unit != loop.op[edge.target].unit
                    else "issued"
                )
                if event == "done" or self.program[edge.source] != self.program[edge.target]:
                    why = f"frees {edge.buffer!a}" if edge.buffer else ""
                    waits[edge.target].setdefault(_Wait(event, edge.source, edge.distance), why)
        problem, names = Problem(loop), list(loop.op)
        starts = [schedule.start[name] for name in names]
        for arc in retime.order_arcs(problem, schedule.assignment(problem), starts, schedule.ii):
            source_name, target = names[arc.source], names[arc.target]
            implied = _Wait("done", source_name, arc.distance) in waits[target]
            if self.program[source_name] != self.program[target] and not implied:
                waits[target][_Wait("issued", source_name, arc.distance)] = f"turn on {arc.cause[1]!a}"
        return waits

    def steps(self, name: str, stage: int, offset: int) -> list[str]:
        op = self.loop.op[name]
        lines = [
            f"wait({event}({self.name[source]}, {_index(stage + distance)}))" + (f"  # {why}" if why else "")
            for (event, source, distance), why in self.waits[name].items()
        ]
        is_async = op.ready > op.busy
        note = f"cycle {offset:,}, {op.unit!a}" + (", async" if is_async else "")
        lines.append(f"{self.name[name]}({_index(stage)})  # {note}")
        events = [event for event in ("issued", "done") if (event, name) in self.signalled]
        return lines + [f"arrive({event}({self.name[name]}, {_index(stage)}))" for event in events]

    def outside(self, onces: list[Once], role: str, where: str) -> list[str]:
        lines = []
        for once in onces:
            if (once.op.role or (once.ops and self.program[once.ops[0]]) or "tile") == role:
                others = ", ".join(self.name[name] for name in once.ops)
                lines.append(
                    f"    {self.name[once.op.name]}()  # once a tile"
                    + (f", {where} {others}" if others else "")
                )
        return lines

    def function(self, role: str) -> list[str]:
        start, ii = self.schedule.start, self.schedule.ii
        ops = [name for name in self.loop.order if self.program[name] == role]
        first = min((start[name] for name in ops), default=0)
        stage = {name: (start[name] - first) // ii for name in ops}
        depth = max(stage.values(), default=0)
        body = self.outside(list(self.loop.before), role, "feeds")
        if ops:
            body.append(f"    for i in range(trips{f' + {depth}' if depth else ''}):")
        ops.sort(key=lambda name: ((start[name] - first) % ii, -stage[name]))
        for lag, group in itertools.groupby(ops, stage.__getitem__):
            if depth:
                body.append(f"        if 0 <= {_index(lag)} < trips:")
            indent = " " * (12 if depth else 8)
            body += [
                indent + line for name in group for line in self.steps(name, lag, (start[name] - first) % ii)
            ]
        body += self.outside(list(self.loop.after), role, "follows")
        spec = next((spec for spec in self.loop.roles if spec.name == role), None)
        note = f"{spec.warps} warp{'s' * (spec.warps > 1)}" if spec else "holds no warp"
        note += f"; {spec.turns} such groups take tiles in turn" if spec and spec.turns > 1 else ""
        return ["", f"def {self.identifier(role)}(trips):  # {note}", *body] if body else []


def _index(lag: int) -> str:
    return "i" if lag == 0 else f"i - {lag}" if lag > 0 else f"i + {-lag}"


def pseudocode(schedule: Schedule) -> str:
    """The text of `Schedule.code`."""
    writer, loop = _Writer(schedule), schedule.loop
    lines = [
        _HEADER.format(title=f"{loop.name!r}: " if loop.name else "", ii=schedule.ii, status=schedule.status)
    ]
    for role in dict.fromkeys([*(role.name for role in loop.roles), *writer.program.values(), "tile"]):
        lines += writer.function(role)
    return "\n".join(lines) + "\n"
