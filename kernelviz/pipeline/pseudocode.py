"""A schedule as one program for each role, in Python's syntax, to write a kernel from."""

from __future__ import annotations

import itertools
import keyword
import re
from collections import defaultdict
from typing import NamedTuple

from kernelviz.pipeline import retime
from kernelviz.pipeline.parts import Once, Op
from kernelviz.pipeline.problem import Problem
from kernelviz.pipeline.result import Schedule

_HEADER = """\
# {title}II = {ii:,} cycles, {status}.
# A step marked async only issues work, and its barrier arrives when the work completes.
# A wait on an iteration outside range(trips) passes at once."""
_ONE_TILE = "# This is one tile. The barriers that free a tile's storage for the next are left out."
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
        self.signalled |= {("done", name) for once in self.loop.after for name in self.awaited_by(once)}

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

    def steps(self, name: str, stage: int, offset: int, waited: set[tuple[int, _Wait]]) -> list[str]:
        """An op with its barriers. `waited` has those that the role has already passed in this trip."""
        op = self.loop.op[name]
        waits = {wait: why for wait, why in self.waits[name].items() if (stage, wait) not in waited}
        waited.update((stage, wait) for wait in waits)
        lines = [
            f"wait({event}({self.name[source]}, {_index(stage + distance)}))" + (f"  # {why}" if why else "")
            for (event, source, distance), why in waits.items()
        ]
        is_async = op.ready > op.busy
        note = f"cycle {offset:,}, {op.unit!a}" + (", async" if is_async else "")
        lines.append(f"{self.name[name]}({_index(stage)})  # {note}")
        events = [event for event in ("issued", "done") if (event, name) in self.signalled]
        return lines + [f"arrive({event}({self.name[name]}, {_index(stage)}))" for event in events]

    def program_of(self, once: Once) -> str:
        return once.op.choices[0] if once.op.role else self.program[once.ops[0]] if once.ops else "tile"

    def needs_barrier(self, source: Op, source_program: str, program: str) -> bool:
        """Whether program order alone does not make `source` complete."""
        return source_program != program or source.ready > source.busy

    def awaited_by(self, once: Once) -> list[str]:
        """The ops whose last iteration must be waited for before an op that follows the loop."""
        program = self.program_of(once)
        return [op for op in once.ops if self.needs_barrier(self.loop.op[op], self.program[op], program)]

    def call(self, once: Once, relation: str) -> str:
        others = ", ".join(self.name[name] for name in once.ops)
        return f"{self.name[once.op.name]}()  # once a tile" + (f", {relation} {others}" if others else "")

    def opening(self, role: str) -> list[str]:
        """What a role runs, and then waits for, before its loop."""
        lines, waits = [], []
        for once in self.loop.before:
            program, event = self.program_of(once), f"done({self.name[once.op.name]})"
            fed = {self.program[name] for name in once.ops}
            waiters = [other for other in fed if self.needs_barrier(once.op, program, other)]
            if program == role:
                lines += [self.call(once, "feeds"), *[f"arrive({event})"] * bool(waiters)]
            waits += [f"wait({event})"] * (role in waiters)
        return [f"    {line}" for line in (*lines, *waits)]

    def closing(self, role: str) -> list[str]:
        """What a role runs after its loop."""
        lines = []
        for once in self.loop.after:
            if self.program_of(once) == role:
                lines += [f"wait(done({self.name[name]}, trips - 1))" for name in self.awaited_by(once)]
                lines.append(self.call(once, "follows"))
        return [f"    {line}" for line in lines]

    def function(self, role: str) -> list[str]:
        start, ii = self.schedule.start, self.schedule.ii
        ops = [name for name in self.loop.order if self.program[name] == role]
        first = min((start[name] for name in ops), default=0)
        stage = {name: (start[name] - first) // ii for name in ops}
        depth = max(stage.values(), default=0)
        body = self.opening(role)
        waited: set[tuple[int, _Wait]] = set()
        if ops:
            body.append(f"    for i in range(trips{f' + {depth}' if depth else ''}):")
        ops.sort(key=lambda name: ((start[name] - first) % ii, -stage[name]))
        for lag, group in itertools.groupby(ops, stage.__getitem__):
            if depth:
                body.append(f"        if 0 <= {_index(lag)} < trips:")
            indent = " " * (12 if depth else 8)
            for name in group:
                body += [indent + line for line in self.steps(name, lag, (start[name] - first) % ii, waited)]
        body += self.closing(role)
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
    lines += [_ONE_TILE] * bool(loop.before or loop.after)
    for role in dict.fromkeys([*(role.name for role in loop.roles), *writer.program.values(), "tile"]):
        lines += writer.function(role)
    return "\n".join(lines) + "\n"
