"""Words for what limits a run, and for the knob that moves it."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from kernelviz.kernels.costs import LINK, SHARED, SPECIAL, TENSOR, VECTOR
from kernelviz.model.execution import Execution

if TYPE_CHECKING:
    from kernelviz.model.simulation import Run

_WORTH_SAYING = 0.1
_KNOB_OF_RESOURCE = {
    TENSOR: "Only a narrower dtype would be much faster.",
    SPECIAL: "No tile changes that: the exponentials cost more than the MMAs at this head_dim.",
    VECTOR: "A longer tile along the keys rescales less often.",
    SHARED: "A larger tile, or fewer warps, reads less of it for each FLOP.",
    LINK: "A larger, squarer tile loads less for each FLOP.",
}


def memory_level(ran: Execution, run: Run, stretches: slice | np.ndarray = slice(None)) -> tuple[str, float]:
    """The memory level that is busier in some stretches of the run, and the share of their time that it is busy."""
    lengths, elapsed = np.diff(ran.cycles)[1:][stretches], np.diff(ran.us)[1:][stretches].sum()
    l2, dram = (us[stretches] @ lengths for us in (ran.demand.l2_us(run.gpu), ran.demand.dram_us(run.gpu)))
    return "DRAM" if dram >= l2 else "L2", float(max(l2, dram) / max(elapsed, 1e-12))


def limit(run: Run) -> str:
    """The main limit, and the largest loss beside it."""
    ran = run._execution
    lengths = np.diff(ran.cycles)[1:]
    core_us = float(ran.demand.sharing @ lengths) / ran.clock_ghz / 1e3
    level, busy = memory_level(ran, run)
    memory_bound = busy * (ran.us[-1] - ran.us[1]) > core_us
    main = _memory(run, level, busy) if memory_bound else _loop(run)
    share, loss = max(_losses(run, memory_bound))
    if share < _WORTH_SAYING:
        return main
    return f"{loss} {main}" if share > 0.5 else f"{main} {loss}"


def _memory(run: Run, level: str, busy: float) -> str:
    work, opening = run._execution.work, f"{level} bandwidth binds, busy for {busy:.0%} of the time"
    if level == "L2":
        cluster = ", or a cluster with multicast," if run.gpu.max_cluster > 1 else ""
        return f"{opening}. A larger tile{cluster} reads less from it."
    needed = sum(work.distinct_bytes(stream) * (1 + stream.written) for stream in work.streams)
    needed += (work.tile_reads + work.tile_writes) * work.count + sum(p.bytes for p in work.passes)
    if run.dram_bytes > 1.3 * needed:
        excess = run.dram_bytes / needed
        return f"{opening}: it moves {excess:.1f} times the data. Change order or group, to reuse more in L2."
    return f"{opening}, and the data is moved only about once. Only a narrower dtype would be much faster."


def _capital(name: str) -> str:
    return name[:1].upper() + name[1:]


def _loop(run: Run) -> str:
    schedule, pace = run.schedule, run._pace
    kind, name, ops = schedule.bottleneck
    if run.fit.spills:
        return f"Spills slow the loop. {run.fit.advice}"
    resident = -(-int(run._execution.running.max()) // run._execution.sms)
    if resident > 1 and resident * pace.demand >= pace.ii:
        knob = _KNOB_OF_RESOURCE.get(run._busiest, "Give it less work.")
        return f"{_capital(run._busiest)}: kept busy by the {resident} blocks that share each SM. {knob}"
    if kind in ("unit", "pool") and name in _KNOB_OF_RESOURCE:
        return f"{_capital(name)}: busy for all {schedule.ii:,} cycles of an iteration. {_KNOB_OF_RESOURCE[name]}"
    if "stages" not in run.kernel.KNOBS:
        return schedule.limit
    if kind == "buffer" and any(schedule.loop.op[op].variable for op in ops):
        return f"Loads arrive too late. {schedule.cause}. Raise stages."
    if len({role for role in schedule.role.values() if role}) == 1:
        return f"{schedule.cause}. Other roles, or more warps, would overlap more."
    return f"{schedule.cause}. Change roles, or try a tile with more work for each MMA."


def _losses(run: Run, memory_bound: bool) -> list[tuple[float, str]]:
    """Each other loss: its share of the time, and a sentence."""
    ran, kernel = run._execution, run.kernel
    spent, kernel_us = ran.dispatch, ran.us[-1] - ran.us[0]
    in_kernel = kernel_us / run.time_us
    total = max(1, int((spent.end - spent.start).sum()))
    idle = 1 - np.minimum(ran.running, ran.sms) @ np.diff(ran.us)[1:] / (
        run.gpu.sms * (ran.us[-1] - ran.us[1])
    )
    fixup, ends = (spent.wait + spent.fixup).sum() / total, (spent.lead + spent.epilogue).sum() / total
    splittable = ran.work.partial_bytes and kernel.split == "data_parallel"
    balance = (
        'split="stream_k" or a smaller tile' if splittable else "another tile, order or number of blocks"
    )
    room = ran.sms * run.fit.blocks_per_sm
    if kernel.persistent and ran.plan.blocks > room:
        balance = f"blocks={room}, as many as can run at once,"
    if not kernel.persistent and ran.work.count > ran.sms:
        hide = "persistent=True with a producer role hides the prologue"
    elif ran.work.count > ran.sms and not run._pace.overlaps and kernel.FAMILY == "gemm":
        hide = 'roles="pingpong" hides the epilogue'
    else:
        hide = "a smaller tile shortens them"
    launch = "Launching and the kernels beside this one take" if ran.work.passes else "The launch takes"
    losses = [(1 - in_kernel, f"{launch} {1 - in_kernel:.0%} of the time, which no knob moves.")]
    if not memory_bound:
        losses += [
            (idle * in_kernel, f"SMs stand idle for {idle:.0%} of the time; {balance} would fill them."),
            (
                fixup * in_kernel,
                f"Fix-up takes {fixup:.0%} of the blocks' time; a split with fewer pieces takes less.",
            ),
            (ends * in_kernel, f"Prologues and epilogues take {ends:.0%} of the blocks' time; {hide}."),
        ]
    return losses
