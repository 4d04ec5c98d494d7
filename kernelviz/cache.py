"""The caches of a GPU, as both the GEMM panel model and the line-by-line simulator see them."""

from __future__ import annotations

from dataclasses import dataclass

from kernelviz.errors import whole_number
from kernelviz.hardware import GPU


@dataclass(frozen=True)
class Cache:
    """`copies` separate caches of `capacity_bytes` each: fully associative, least recently used out first.

    SM `s` reads through copy `s % copies`, which is how hardware deals blocks to chiplets.

    >>> Cache(capacity_bytes=32768, line_bytes=128, copies=4).lines
    256
    """

    capacity_bytes: int
    line_bytes: int
    copies: int = 1

    def __post_init__(self) -> None:
        for name, least in (("capacity_bytes", 0), ("line_bytes", 1), ("copies", 1)):
            object.__setattr__(self, name, whole_number(f"A cache's {name}", getattr(self, name), least))

    @property
    def lines(self) -> int:
        """How many lines one copy holds."""
        return self.capacity_bytes // self.line_bytes


def l1_cache(gpu: GPU) -> Cache:
    """The L1, one copy an SM, with no shared memory carved out of it."""
    return Cache(gpu.l1_bytes, gpu.line_bytes, gpu.sms)


def l2_cache(gpu: GPU) -> Cache:
    """The L2, one copy a chiplet.

    A real L2 keeps less than an ideal one of its size would, so the capacity is scaled by `l2_retention`.
    """
    return Cache(int(gpu.l2_bytes * gpu.l2_retention) // gpu.chiplets, gpu.line_bytes, gpu.chiplets)
