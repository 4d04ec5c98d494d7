"""PAVER's two tools on the locality graph: the spanning-tree order, and parts with a small edge cut."""

from __future__ import annotations

import heapq
import importlib
import importlib.util

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph

from kernelviz.grid.orders import inverse, stable_order
from kernelviz.locality.footprints import Ints, offsets
from kernelviz.locality.halving import halve
from kernelviz.locality.sharing import Nets, membership, pin_matrix
from kernelviz.locality.simulation import Progress, quiet

# METIS's k-way method leaves parts smaller than this uneven or empty, so it halves recursively there.
_SMALLEST_KWAY_PART = 32


def has_metis() -> bool:
    return importlib.util.find_spec("pymetis") is not None


def tree_order(matrix: sp.csr_array, part: Ints | None = None) -> Ints:
    """Blocks in the order that Prim's algorithm adds them to a maximum spanning tree, part by part."""
    count = matrix.shape[0]
    rows = np.arange(count, dtype=np.int32).repeat(np.diff(matrix.indptr))
    kept = rows < matrix.indices
    if part is not None:
        kept &= part[rows] == part[matrix.indices]
    edges = np.flatnonzero(kept)
    heaviest = int(matrix.data.max(initial=0))
    lengths = (
        heaviest + 1.0 - matrix.data[edges],
        matrix.indices[edges],
        edges.searchsorted(matrix.indptr).astype(np.int32),
    )
    tree = csgraph.minimum_spanning_tree(sp.csr_array(lengths, matrix.shape), overwrite=True)
    tree = (tree + tree.T).tocsr()
    bounds, ends, length = tree.indptr.tolist(), tree.indices.tolist(), tree.data.tolist()
    order: list[int] = []
    reached = [False] * count
    for root in range(count) if part is None else part.argsort(kind="stable").tolist():
        if reached[root]:
            continue
        reached[root] = True
        frontier = [(0.0, 0, root)]
        while frontier:
            block = heapq.heappop(frontier)[2]
            order.append(block)
            for edge in range(bounds[block], bounds[block + 1]):
                if not reached[ends[edge]]:
                    reached[ends[edge]] = True
                    # Of equal edges the newest comes first, since its lines are the likeliest to be cached.
                    heapq.heappush(frontier, (length[edge], -len(order), ends[edge]))
    return np.array(order, np.int64)


def partition(matrix: sp.csr_array, sizes: Ints, recursive: bool, progress: Progress = quiet) -> Ints:
    """The part of each block, for parts of exactly these sizes. If `recursive`, siblings are numbered in turn."""
    count = matrix.shape[0]
    wanted = np.flatnonzero(sizes)
    sizes = sizes[wanted]
    in_turn = np.arange(len(sizes)).repeat(sizes)
    if len(sizes) == 1 or not matrix.nnz:
        return wanted[in_turn]
    if sizes.max() == 1:
        return wanted[inverse(tree_order(matrix))]
    if has_metis():
        progress(0.0, "Partitioning with METIS")
        part = _evened(matrix, _metis(matrix, sizes, recursive or sizes.min() < _SMALLEST_KWAY_PART), sizes)
    else:
        edges = sp.triu(matrix, format="coo")
        ends = np.stack([edges.row, edges.col], axis=1).ravel()
        pins = pin_matrix(2 * np.arange(edges.nnz + 1), ends, count).T.tocsr()
        # With a net for each edge, the distinct nets of the parts count the edge cut.
        order = halve(
            Nets(pins, edges.data.astype(np.float32)), np.arange(count), [offsets(sizes)], progress=progress
        )
        part = in_turn[inverse(order)]
    return wanted[part]


def _metis(matrix: sp.csr_array, sizes: Ints, recursive: bool) -> Ints:
    pymetis = importlib.import_module("pymetis")
    index = pymetis.zero_copy_dtype()
    # Where METIS counts in 32 bits, the weights' sum must fit.
    divisor = 1 + int(matrix.data.sum(dtype=np.int64)) // (1 << 30)
    shares = (sizes / sizes.sum()).tolist()
    result = pymetis.part_graph(
        len(sizes),
        pymetis.CSRAdjacency(matrix.indptr.astype(index), matrix.indices.astype(index)),
        eweights=(-(-matrix.data // divisor)).astype(index),
        tpwgts=shares,
        recursive=bool(recursive),
        options=pymetis.Options(seed=0, ufactor=1 if recursive else 10),
    )
    return np.asarray(result.vertex_part, np.int64)


def _evened(matrix: sp.csr_array, part: Ints, sizes: Ints) -> Ints:
    """Move the loosest blocks of parts that are too large to those too small, to a neighbour if there is one."""
    members = membership(part, len(sizes))
    counts = np.bincount(part, minlength=len(sizes))
    excess = (counts - sizes).tolist()
    crowded = np.flatnonzero((counts > sizes)[part])
    ties = (matrix[crowded].astype(np.float32) @ members).tocoo()
    block = crowded[ties.row]
    hold = np.zeros(len(part))
    at_home = ties.col == part[block]
    hold[block[at_home]] = ties.data[at_home]
    offers = np.flatnonzero((counts < sizes)[ties.col])
    offers = offers[np.argsort(hold[block[offers]] - ties.data[offers], kind="stable")]
    for mover, target in zip(block[offers].tolist(), ties.col[offers].tolist(), strict=True):
        if excess[target] < 0 < excess[part[mover]]:
            excess[part[mover]] -= 1
            excess[target] += 1
            part[mover] = target
    order = np.argsort(-hold, kind="stable")
    order = order[stable_order(part[order], len(sizes))]
    counts = sizes + excess
    spare = np.arange(len(part)) - offsets(counts)[part[order]] >= sizes[part[order]]
    part[order[spare]] = np.arange(len(sizes)).repeat(np.maximum(0, sizes - counts))
    return part
