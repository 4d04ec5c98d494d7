"""Work splits: which block runs which K steps of the tile at each place in the order.

A cluster counts here as one block on one tile; `result` widens the result. No wait can deadlock, because an
owner waits only for blocks that were launched before its own, or for earlier rounds of a resident grid.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernelviz.grid.choices import StreamK
from kernelviz.grid.orders import Ints, chiplet_remap, inverse


class Pieces(NamedTuple):
    """One entry a piece of a tile. The pieces of any one block stand in the order in which it runs them."""

    block: Ints
    place: Ints
    k_start: Ints
    k_count: Ints
    owner: Ints


def whole_tiles(tiles: int, k_steps: int, blocks: int, chiplets: int) -> Pieces:
    """Data-parallel: the tiles are dealt to the blocks in turn."""
    job = np.arange(tiles)
    block = _in_turn(job, blocks)
    place = chiplet_remap(block, chiplets) if chiplets > 1 else job
    return Pieces(block, place, np.zeros(tiles, np.int64), np.full(tiles, k_steps), job)


def split_k(tiles: int, k_steps: int, splits: int, blocks: int, chiplets: int, slots: int) -> Pieces:
    """Every tile's first part is dealt out, then every tile's second, as with the part in blockIdx.z.

    The part dealt last owns the tile. In a persistent grid of more than `slots` blocks, that part could
    wait for a block that cannot start, so the highest block owns instead.
    """
    if splits == 1:
        return whole_tiles(tiles, k_steps, blocks, chiplets)
    job = np.arange(tiles * splits)
    block = _in_turn(job, blocks)
    starts, counts = even_ranges(k_steps, splits, np.arange(splits))
    if chiplets > 1:
        unit = chiplet_remap(block, chiplets)
        part = unit // tiles
        place = unit - part * tiles
        pieces = Pieces(block, place, starts[part], counts[part], owners(place, job))
    else:
        place = np.tile(job[:tiles], splits)
        pieces = Pieces(block, place, starts.repeat(tiles), counts.repeat(tiles), place + len(job) - tiles)
    if blocks <= slots or blocks >= len(job):
        return pieces
    return _partial_sums_first(block, place, pieces.k_start, pieces.k_count, k_steps)


def stream_k(tiles: int, k_steps: int, shared: int, blocks: int, chiplets: int, persistent: bool) -> Pieces:
    """Whole tiles first, then one near-equal range of the last `shared` tiles' steps for each block."""
    whole = tiles - shared
    head = whole_tiles(whole, k_steps, blocks if persistent else whole, chiplets)
    if not shared:
        return head
    sharers = np.arange(min(blocks, shared * k_steps)) + (0 if persistent else whole)
    turn = chiplet_remap(sharers, chiplets) if chiplets > 1 else sharers - sharers[0]
    starts, counts = even_ranges(shared * k_steps, len(sharers), turn)
    sharer, place, k_start, k_count = cut_at_tiles(starts, starts + counts, k_steps)
    tail = _partial_sums_first(sharers[sharer], place, k_start, k_count, k_steps)
    return followed_by(head, tail, whole) if whole else tail


def followed_by(head: Pieces, tail: Pieces, places: int) -> Pieces:
    """Each block's pieces in `head`, which covers the first `places` of the order, and then those in `tail`."""
    tail = tail._replace(place=tail.place + places, owner=tail.owner + len(head.owner))
    return Pieces(*map(np.concatenate, zip(head, tail, strict=True)))


def shared_tiles(tiles: int, k_steps: int, blocks: Ints | int, waves: int | None) -> Ints | int:
    """How many tiles a policy hands to Stream-K.

    As in ck_tile, a hybrid shares none if the tiles fill whole waves or some block would get no step.
    """
    if waves is None:
        return tiles
    leftover = tiles % blocks
    shared = np.minimum(tiles, leftover + (waves - 1) * blocks)
    return shared * ((leftover > 0) & (shared * k_steps >= blocks))


def best_grid(tiles: int, k_steps: int, slots: int, policy: StreamK) -> int:
    """The grid size of least cost, `a + b*[peers > 1] + c*steps + d*(peers - 1)`, in units of c."""
    blocks = np.arange(min(slots, tiles * k_steps), 0, -1)
    shared = shared_tiles(tiles, k_steps, blocks, policy.waves)
    steps = -(-shared * k_steps // blocks)
    other_peers = (k_steps - 1) // np.where(steps, steps, k_steps)
    whole_waves = -((shared - tiles) // blocks)
    cost = (
        whole_waves * k_steps + steps + policy.store_cost * (other_peers > 0) + policy.peer_cost * other_peers
    )
    cheapest = blocks[cost == cost.min()].tolist()
    # The formula misses the extra peer of a range that straddles two tiles, so that breaks a tie.
    return next((size for size in cheapest if tiles % size == 0 or size % tiles == 0), cheapest[0])


def even_ranges(total: Ints | int, parts: int, index: Ints) -> tuple[Ints, Ints]:
    """The start and length of part `index` when `total` is cut into near-equal parts, the longer first."""
    length, longer = total // parts, total % parts
    return index * length + np.minimum(index, longer), length + (index < longer)


def cut_at_tiles(starts: Ints, ends: Ints, k_steps: int) -> tuple[Ints, Ints, Ints, Ints]:
    """Ranges of steps cut where tiles end: the range, tile, first step and step count of each piece."""
    first = starts // k_steps
    counts = (ends - 1) // k_steps - first + 1
    stops = counts.cumsum()
    heads = stops - counts
    which = np.arange(len(starts)).repeat(counts)
    tile = np.arange(len(which)) + (first - heads).repeat(counts)
    k_start = np.zeros(len(which), np.int64)
    k_start[heads] = starts - first * k_steps
    k_end = np.full(len(which), k_steps)
    k_end[stops - 1] = (ends - 1) % k_steps + 1
    return which, tile, k_start, k_end - k_start


def owners(place: Ints, rank: Ints) -> Ints:
    """For each piece, the index of its tile's piece of highest `rank`; of equals, the later one."""
    index_bits = len(place).bit_length()
    best = np.zeros(place.max() + 1, np.int64)
    np.maximum.at(best, place, rank << index_bits | np.arange(len(place)))
    return (best & (1 << index_bits) - 1)[place]


def _partial_sums_first(block: Ints, place: Ints, k_start: Ints, k_count: Ints, k_steps: int) -> Pieces:
    """Let each tile's highest block own it, and have every block run what others wait for before it waits."""
    owner = owners(place, block)
    is_owner = owner == np.arange(len(owner))
    stage = is_owner.astype(np.int8) + (is_owner & (k_count < k_steps))
    return reordered(Pieces(block, place, k_start, k_count, owner), stage.argsort(kind="stable"))


def reordered(pieces: Pieces, order: Ints) -> Pieces:
    """The same pieces listed in `order`."""
    block, place, k_start, k_count, owner = (column[order] for column in pieces)
    return Pieces(block, place, k_start, k_count, inverse(order)[owner])


def _in_turn(job: Ints, blocks: int) -> Ints:
    # numpy divides by a constant several times faster than it takes a remainder.
    return job if blocks >= len(job) else job - job // blocks * blocks
