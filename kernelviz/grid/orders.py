"""Tile orders. Each function gives the row and the column of every tile, in the order of its visit."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Ints = NDArray[np.int64]
Walk = tuple[Ints, Ints]
_Path = NDArray[np.int32]


def row(tiles_m: int, tiles_n: int) -> Walk:
    """Row by row."""
    return np.arange(tiles_m).repeat(tiles_n), np.tile(np.arange(tiles_n), tiles_m)


def column(tiles_m: int, tiles_n: int) -> Walk:
    """Column by column."""
    n, m = row(tiles_n, tiles_m)
    return m, n


def grouped(tiles_m: int, tiles_n: int, group: int = 8, formula: str = "offset") -> Walk:
    """Triton's order: bands of `group` rows, column by column within a band.

    The "offset" formula finds the row from a tile's place in its band, and "raw" from its place in the whole
    order. They differ only in a short last band, where "raw" may start each column part of the way down.

    >>> grouped(3, 2, group=2)
    (array([0, 1, 0, 1, 2, 2]), array([0, 0, 1, 1, 0, 1]))
    """
    group = min(group, tiles_m)
    bands, short = divmod(tiles_m, group)
    banded_rows = bands * group
    m = np.empty(tiles_m * tiles_n, np.int64)
    n = np.empty_like(m)
    columns = np.arange(tiles_n)[:, None]
    in_bands = banded_rows * tiles_n
    m[:in_bands].reshape(bands, tiles_n, group)[:] = np.arange(banded_rows).reshape(bands, 1, group)
    n[:in_bands].reshape(bands, tiles_n, group)[:] = columns
    if short:
        first = in_bands if formula == "raw" else 0
        m[in_bands:].reshape(tiles_n, short)[:] = banded_rows + np.arange(first, first + short) % short
        n[in_bands:].reshape(tiles_n, short)[:] = columns
    return m, n


def morton(tiles_m: int, tiles_n: int) -> Walk:
    """The Z curve of the enclosing square, without the places that lie outside the grid.

    >>> morton(2, 3)
    (array([0, 0, 1, 1, 0, 1]), array([0, 1, 0, 1, 2, 2]))
    """
    shared_bits = (min(tiles_m, tiles_n) - 1).bit_length()
    codes = _spread(tiles_m, shared_bits, 1)[:, None] | _spread(tiles_n, shared_bits, 0)
    # Sorting values is several times faster than an argsort, so each code carries its tile's number.
    numbers = np.sort(codes.ravel() << 32 | np.arange(codes.size)) & 0xFFFFFFFF
    m = numbers // tiles_n
    return m, numbers - m * tiles_n


def _spread(count: int, bits: int, shift: int) -> Ints:
    """The numbers below `count` with their low `bits` bits moved to every second place, from `shift`."""
    low = np.zeros(1 << bits, np.int64)
    for bit in range(bits):
        low[1 << bit : 2 << bit] = low[: 1 << bit] | 1 << (2 * bit + shift)
    high = np.arange(((count - 1) >> bits) + 1) << 2 * bits
    return (high[:, None] | low).ravel()[:count]


def hilbert(tiles_m: int, tiles_n: int) -> Walk:
    """A Hilbert curve stretched over any rectangle: each tile touches the one before it.

    >>> hilbert(2, 2)
    (array([0, 1, 1, 0]), array([0, 0, 1, 1]))
    """
    along, across = _hilbert_path(max(tiles_m, tiles_n), min(tiles_m, tiles_n), {}).astype(np.int64)
    return (across, along) if tiles_n >= tiles_m else (along, across)


def _hilbert_path(length: int, depth: int, known: dict[tuple[int, int], _Path]) -> _Path:
    """(along, across) of a path through a rectangle, from (0, 0) towards (length - 1, 0).

    A long rectangle is halved. Any other is crossed out, over and back. Each shape is built once.
    """
    if (length, depth) in known:
        return known[length, depth]
    if min(length, depth) == 1:
        path = np.zeros((2, length * depth), np.int32)
        path[int(depth > 1)] = np.arange(length * depth)
    elif 2 * length > 3 * depth:
        first = _even_half(length)
        halves = _hilbert_path(first, depth, known), _hilbert_path(length - first, depth, known)
        path = np.concatenate(halves, axis=1)
        path[0, first * depth :] += first
    else:
        near, left = _even_half(depth), length // 2
        out = _hilbert_path(near, left, known)[::-1]
        over = _hilbert_path(length, depth - near, known)
        back = _hilbert_path(near, length - left, known)[::-1]
        far_corner = np.array([[length - 1], [near - 1]], np.int32)
        path = np.concatenate([out, over, far_corner - back], axis=1)
        path[1, near * left : near * left + over.shape[1]] += near
    known[length, depth] = path
    return path


def _even_half(side: int) -> int:
    """About half of `side`. A path can cross an even part and come back with no diagonal step."""
    half = side // 2
    return half + half % 2 if side > 2 else half


def chiplet_remap(block: Ints, chiplets: int) -> Ints:
    """The place in the order that each job takes, so that each chiplet gets one run of consecutive places.

    `block` is the block that runs each job, with the jobs in launch order.

    >>> chiplet_remap(np.arange(7), chiplets=3)
    array([0, 3, 5, 1, 4, 6, 2])
    """
    chiplet = block - block // chiplets * chiplets
    return inverse(stable_order(chiplet, chiplets))


def stable_order(keys: Ints, bound: int) -> Ints:
    """The stable argsort of keys below `bound`. numpy sorts narrow integers in linear time."""
    return keys.astype(np.min_scalar_type(bound)).argsort(kind="stable")


def inverse(permutation: Ints) -> Ints:
    """Where each number stands in `permutation`."""
    places = np.empty_like(permutation)
    places[permutation] = np.arange(len(permutation))
    return places
