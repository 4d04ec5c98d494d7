"""Tile orders and work splits: which block runs which K steps of which tile. See docs/grid.md."""

from kernelviz.grid.choices import ORDERS, POLICIES, Cutlass, Grouped, StreamK, as_order, as_split, to_data
from kernelviz.grid.cutlass import CutlassPlan, cutlass_sm90
from kernelviz.grid.plans import plan
from kernelviz.grid.result import Plan
from kernelviz.grid.sieve import Sieve

__all__ = [
    "ORDERS",
    "POLICIES",
    "Cutlass",
    "CutlassPlan",
    "Grouped",
    "Plan",
    "Sieve",
    "StreamK",
    "as_order",
    "as_split",
    "cutlass_sm90",
    "plan",
    "to_data",
]
