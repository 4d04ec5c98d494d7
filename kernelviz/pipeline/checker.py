"""Verifies a schedule against the rules as docs/formats.md words them. It uses none of the solvers' code."""

from __future__ import annotations

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

from kernelviz.pipeline.result import Schedule


def violations(schedule: Schedule) -> list[str]:
    """A sentence for each broken rule."""
    missing = [op.name for op in schedule.loop.ops if op.name not in schedule.start]
    if missing or schedule.ii < 1:
        return [f"{name} has no start." for name in missing] or ["II is below 1."]
    rules = (_edges, _overlaps, _bandwidths, _buffers, _memories, _roles, _registers)
    return [sentence for rule in rules for sentence in rule(schedule)]


def _edges(schedule: Schedule) -> Iterator[str]:
    for edge in schedule.loop.edges:
        wait = schedule.loop.op[edge.source].ready if edge.delay is None else edge.delay
        roles = schedule.role.get(edge.source), schedule.role.get(edge.target)
        if all(roles) and roles[0] != roles[1]:
            wait += edge.transfer
        early = schedule.start[edge.source] + wait - schedule.start[edge.target] - edge.distance * schedule.ii
        if early > 0:
            yield f"{edge.target} starts {early} cycles too early for {edge.source}."


def _overlaps(schedule: Schedule) -> Iterator[str]:
    """Lay two iterations' worth of each resource out flat, and look for spans that touch."""
    spans = defaultdict(list)
    for op in schedule.loop.ops:
        held = [(f"role {schedule.role.get(op.name)}", op.busy)] if op.role else []
        for unit, cycles in op.holds.items():
            instance = schedule.instance.get(op.name, {}).get(unit, 0)
            if not 0 <= instance < schedule.loop.units.get(unit, 1):
                yield f"{op.name} runs on {unit} {instance}, which does not exist."
            held.append((f"unit {unit} {instance}", cycles))
        begin = schedule.start[op.name] % schedule.ii
        for (resource, cycles), shift in itertools.product(held, (0, schedule.ii)):
            if cycles:
                spans[resource].append((begin + shift, begin + shift + cycles, op.name))
    for resource, found in spans.items():
        clashes = [(a[2], b[2]) for a, b in itertools.pairwise(sorted(found)) if a[1] > b[0]]
        yield from (f"{a} and {b} overlap on {resource}." for a, b in dict.fromkeys(clashes))


def _bandwidths(schedule: Schedule) -> Iterator[str]:
    drawn = sum((Counter(op.draws) for op in schedule.loop.ops), Counter())
    yield from (f"{pool} needs {cycles} cycles." for pool, cycles in drawn.items() if cycles > schedule.ii)


def _buffers(schedule: Schedule) -> Iterator[str]:
    loop, start = schedule.loop, schedule.start
    for buffer in loop.buffers:
        writer = buffer.writer
        if writer is None:
            continue
        for reader in (reader for reader in buffer.readers if reader != writer):
            lags = [e.distance for e in loop.edges if (e.source, e.target, e.buffer) == (writer, reader, "")]
            read = start[reader] + max(lags, default=0) * schedule.ii
            if not lags and read < start[writer] + loop.op[writer].ready:
                yield f"{reader} reads {buffer.name} before it is written."
            if read + loop.op[reader].ready > start[writer] + buffer.copies * schedule.ii:
                yield f"{buffer.name} is overwritten while {reader} reads it."
        for host in loop.buffers:
            if host.name == buffer.shares and host.writer:
                done_at = {user: start[user] + loop.op[user].ready for user in (*host.users, *buffer.users)}
                before = [done_at[user] for user in host.readers or host.users if user != writer]
                after = [done_at[user] for user in buffer.readers or buffer.users]
                reused = start[host.writer] + host.copies * schedule.ii
                if any(done > start[writer] for done in before) or max(after) > reused:
                    yield f"{buffer.name} and {host.name} are live at once in the same storage."


def _sizes(schedule: Schedule, memory: str) -> dict[str, int]:
    sizes: dict[str, int] = defaultdict(int)
    for buffer in schedule.loop.buffers:
        if buffer.memory == memory:
            home = buffer.shares or buffer.name
            sizes[home] = max(sizes[home], buffer.bytes * buffer.copies)
    return sizes


def _memories(schedule: Schedule) -> Iterator[str]:
    for memory in ("shared", "tensor"):
        limit, used = getattr(schedule.loop.limits, memory), sum(_sizes(schedule, memory).values())
        if limit is not None and used > limit:
            yield f"The buffers take {used} bytes of {memory} memory, past {limit}."


def _roles(schedule: Schedule) -> Iterator[str]:
    for op in schedule.loop.ops:
        role = schedule.role.get(op.name)
        if role not in (op.choices or (None,)):
            yield f"{op.name} may not run in role {role}."
        peers = [other for other in schedule.loop.ops if schedule.role.get(other.name) == role]
        if len(op.choices) > 1 and any(other.variable != op.variable for other in peers):
            yield f"{op.name} was put in a role that mixes loads of variable latency with other work."


def _registers(schedule: Schedule) -> Iterator[str]:
    """The solver's choices may not take a role, or all of them, past the limit or further past it."""
    loop, sizes = schedule.loop, _sizes(schedule, "registers")
    outside = {once.op.role for once in (*loop.before, *loop.after)}
    totals = [0, 0]
    for role in loop.roles:
        threads = role.warps * loop.limits.warp_size
        chosen = {op.name for op in loop.ops if schedule.role.get(op.name) == role.name}
        needs = []
        for ops in (chosen, {name for name in chosen if loop.op[name].role == role.name}):
            held = {
                b.shares or b.name for b in loop.buffers if b.memory == "registers" and ops & set(b.users)
            }
            values = sum(math.ceil(sizes[home] / 4 / threads) for home in held)
            needs.append(role.overhead + values if ops or role.name in outside else 0)
        if needs[0] > max(needs[1], min(role.registers or math.inf, loop.limits.registers_per_thread)):
            yield f"Role {role.name} needs {needs[0]} registers a thread."
        totals = [
            t + math.ceil(need / 8) * 8 * threads * role.turns for t, need in zip(totals, needs, strict=True)
        ]
    if totals[0] > max(totals[1], loop.limits.registers):
        yield f"The roles need {totals[0]} registers together."
