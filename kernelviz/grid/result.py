"""The plan of a launch, and how pieces of work on clusters become one."""

from __future__ import annotations

import heapq
import itertools
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelviz.errors import KernelvizError, whole_number
from kernelviz.grid.choices import MAX_ITEMS
from kernelviz.grid.orders import Ints, Walk, inverse, stable_order
from kernelviz.grid.splits import Pieces

MAX_K_STEPS = 1 << 31
MAX_BLOCKS = MAX_ITEMS
MAX_SMS = 1 << 16


@dataclass(frozen=True, eq=False)
class Plan:
    """What every block of a launch does. `plan` and `cutlass_sm90` make one.

    The read-only arrays have one entry a work item, sorted by block and then in execution order: `block`, the
    tile's `m` and `n` (batches are stacked along m), `k_start`, `k_count`, and `owner`, the index of the item
    that finishes the tile. `tiles` counts one batch. `blocks` is the grid size, and `width` is the `blocks`
    argument that gives this plan again. `stream_k_tiles` were handed to Stream-K, which need not cut them all.
    """

    tiles: tuple[int, int]
    k_steps: int
    batch: int
    sms: int
    cluster: tuple[int, int]
    chiplets: int
    fixup: str
    persistent: bool
    blocks: int
    width: int
    stream_k_tiles: int
    block: Ints = field(repr=False)
    m: Ints = field(repr=False)
    n: Ints = field(repr=False)
    k_start: Ints = field(repr=False)
    k_count: Ints = field(repr=False)
    owner: Ints = field(repr=False)

    @cached_property
    def padding(self) -> NDArray[np.bool_]:
        """Which items lie outside the matrix. They fill out a cluster or a swizzle, and run like any other."""
        return (self.m >= self.batch * self.tiles[0]) | (self.n >= self.tiles[1])

    @cached_property
    def work(self) -> list[list[tuple[int, int, int, int]]]:
        """For each block, its (m_tile, n_tile, k_start, k_count) in execution order."""
        columns = self.m.tolist(), self.n.tolist(), self.k_start.tolist(), self.k_count.tolist()
        items = list(zip(*columns, strict=True))
        bounds = self.block.searchsorted(np.arange(self.blocks + 1)).tolist()
        return [items[start:end] for start, end in itertools.pairwise(bounds)]

    @cached_property
    def steps(self) -> Ints:
        """The K steps that each block runs, padding included."""
        return np.bincount(self.block, self.k_count, self.blocks).astype(np.int64)

    @property
    def busiest(self) -> int:
        """The first of the blocks that run the most K steps."""
        return int(self.steps.argmax())

    @cached_property
    def split_tiles(self) -> int:
        """How many of the matrix's tiles are run in more than one piece."""
        return int(np.count_nonzero((self.k_start == 0) & (self.k_count < self.k_steps) & ~self.padding))

    @cached_property
    def data_parallel_tiles(self) -> int:
        """How many of the matrix's tiles are run whole. With `split_tiles`, that is all of them."""
        return self.batch * self.tiles[0] * self.tiles[1] - self.split_tiles

    @cached_property
    def utilisation(self) -> float:
        """The share of the SMs' time spent on the matrix, if all K steps cost the same and fix-up is free."""
        size = self.cluster[0] * self.cluster[1]
        loads, slots = self.steps[::size], self.sms // size
        if len(loads) <= slots or loads.min() == loads.max():
            duration = int(loads.max()) * -(-len(loads) // slots)
        else:
            free_at = [0] * slots
            for load in loads.tolist():
                heapq.heapreplace(free_at, free_at[0] + load)
            duration = max(free_at)
        return self.batch * self.tiles[0] * self.tiles[1] * self.k_steps / (self.sms * duration)


def sizes(what: str, value: Any, names: str, most: int | None = None) -> tuple[int, ...]:
    """`value` as one positive int for each letter of `names`."""
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1
    if not is_sequence or len(value) != len(names):
        raise KernelvizError(f"{what} must be ({', '.join(names)}), not {value!r:.100}.")
    return tuple(
        whole_number(f"{what} {name}", size, most=most) for name, size in zip(names, value, strict=True)
    )


def check_items(count: int) -> None:
    """Refuse a plan that would have more than MAX_ITEMS work items."""
    if count > MAX_ITEMS:
        raise KernelvizError(
            f"This launch has up to {count:,} work items, past the limit of {MAX_ITEMS:,}. "
            "Use larger tiles, fewer splits or a smaller problem."
        )


def lay_out(
    pieces: Pieces, walk: Walk, tiles: tuple[int, int], batch: int, cluster: tuple[int, int]
) -> dict[str, Any]:
    """The arrays of a Plan, from the pieces that clusters run and one batch's order of clusters."""
    size = cluster[0] * cluster[1]
    m, n = walk
    if size > 1:
        # Within a cluster m runs fastest, as blockIdx.x does.
        lane = np.arange(size)
        m = (m[:, None] * cluster[0] + lane % cluster[0]).ravel()
        n = (n[:, None] * cluster[1] + lane // cluster[0]).ravel()
        pieces = _widened(pieces, size)
    if batch > 1:
        m, n = _stacked(m, tiles[0], batch), np.tile(n, batch)
    block, place, k_start, k_count, owner = pieces
    if (block[1:] < block[:-1]).any():
        order = stable_order(block, int(block.max()))
        block, place, k_start, k_count = block[order], place[order], k_start[order], k_count[order]
        owner = inverse(order)[owner[order]]
    arrays = {"block": block, "m": m[place], "n": n[place], "k_start": k_start, "k_count": k_count}
    arrays["owner"] = owner
    for array in arrays.values():
        array.flags.writeable = False
    return arrays


def _widened(pieces: Pieces, size: int) -> Pieces:
    """Each piece once for every block of its cluster."""
    lane = np.tile(np.arange(size), len(pieces.block))
    block, place, owner = ((c * size).repeat(size) + lane for c in (pieces.block, pieces.place, pieces.owner))
    return Pieces(block, place, pieces.k_start.repeat(size), pieces.k_count.repeat(size), owner)


def _stacked(m: Ints, tiles_m: int, batch: int) -> Ints:
    """The rows of every batch. Rows of padding go after the last batch, so that none names a real tile."""
    padding_rows = int(m.max()) + 1 - tiles_m
    outside = m >= tiles_m
    first = np.where(outside, m + (batch - 1) * tiles_m, m)
    return (first + np.arange(batch)[:, None] * np.where(outside, padding_rows, tiles_m)).ravel()
