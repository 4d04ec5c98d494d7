"""Tile orders and work splits: which block runs which K steps of which tile. See docs/grid.md."""

from kernelviz.grid.choices import ORDERS, POLICIES, Cutlass, Grouped, StreamK, as_order, as_split, to_data
from kernelviz.grid.plans import plan
from kernelviz.grid.result import Plan

__all__ = [
    "ORDERS",
    "POLICIES",
    "Cutlass",
    "Grouped",
    "Plan",
    "StreamK",
    "as_order",
    "as_split",
    "plan",
    "to_data",
]
