"""Modulo schedules and warp roles, after Twill. See docs/scheduling.md."""

from kernelviz.pipeline.loop import Loop
from kernelviz.pipeline.parts import Buffer, Edge, Limits, Once, Op, Role
from kernelviz.pipeline.result import Schedule
from kernelviz.pipeline.solve import schedule, write_lp

__all__ = ["Buffer", "Edge", "Limits", "Loop", "Once", "Op", "Role", "Schedule", "schedule", "write_lp"]
