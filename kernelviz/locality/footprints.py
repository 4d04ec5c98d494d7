"""Footprints: the cache lines that each block of a launch reads, in the order that it first reads them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sp
from numpy.typing import ArrayLike, NDArray

from kernelviz.errors import KernelvizError, whole_number

Ints = NDArray[np.int64]
Ranges = Iterable[range | Sequence[int]] | Mapping[Any, Iterable[range | Sequence[int]]]

MAX_BLOCKS = 1_000_000
MAX_READS = 30_000_000
LINE_BYTES = 128


@dataclass(frozen=True, eq=False, kw_only=True)
class Footprints:
    """What every block reads. The workloads, `from_matrix`, `from_function` and `from_cuda` make one.

    Block `b` reads `lines[starts[b]:starts[b + 1]]` in that order, each once. One such line stands for
    `line_bytes` bytes, or for one line of the GPU if that is None. `coordinates` has each block's row and
    column, where blocks form a grid. `threads` and `shared_bytes` decide how many blocks are resident, and
    `flops` is the arithmetic for each line read, on the tensor cores if `tensor_dtype` is set.
    """

    name: str
    starts: Ints = field(repr=False)
    lines: Ints = field(repr=False)
    line_bytes: int | None = None
    coordinates: Ints | None = field(default=None, repr=False)
    threads: int = 256
    shared_bytes: int = 0
    flops: float = 0.0
    tensor_dtype: str | None = None
    bypass_l1: bool = False
    # The workload function's name and arguments, with which an explorer makes it at another block size.
    recipe: tuple[str, Mapping[str, Any]] | None = field(default=None, repr=False)

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __repr__(self) -> str:
        return f"<Footprints of {self.name}: {len(self):,} blocks, {len(self.lines):,} reads>"

    @cached_property
    def sizes(self) -> Ints:
        """How many lines each block reads."""
        return np.diff(self.starts)

    @property
    def matrix(self) -> sp.csr_array:
        """Blocks by lines, with a one for each read."""
        shape = len(self), int(self.lines.max(initial=0)) + 1
        matrix = sp.csr_array((np.ones(len(self.lines), np.int32), self.lines, self.starts), shape, copy=True)
        matrix.sort_indices()
        return matrix

    @cached_property
    def _packed(self) -> NDArray[np.int32]:
        """`lines`, numbered closely enough to index an array."""
        if self.lines.max(initial=0) < 4 * len(self.lines):
            return self.lines.astype(np.int32)
        return np.unique(self.lines, return_inverse=True)[1].astype(np.int32)


Reads = Footprints | sp.sparray | sp.spmatrix | np.ndarray


def as_footprints(reads: Reads) -> Footprints:
    return reads if isinstance(reads, Footprints) else from_matrix(reads)


def from_matrix(reads: Any, *, shape: Sequence[int] | None = None, threads: int = 256) -> Footprints:
    """Footprints from a matrix of blocks by cache lines, sparse or dense, in which a nonzero is a read.

    A block reads its lines in rising order. `shape` is the (rows, columns) of a grid that the blocks fill row
    by row, which the grouped and Morton orders need. Raises `KernelvizError` for anything but a 2-D matrix.

    >>> from_matrix([[1, 1, 0], [0, 1, 1]]).lines.tolist()
    [0, 1, 1, 2]
    """
    matrix = as_sparse(reads, "The reads", "blocks by cache lines")
    check_size(matrix.shape[0], matrix.nnz)
    matrix = sp.csr_array(matrix.astype(bool))
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return Footprints(
        name="your reads",
        starts=matrix.indptr.astype(np.int64),
        lines=matrix.indices.astype(np.int64),
        coordinates=None if shape is None else grid_coordinates(shape, matrix.shape[0]),
        threads=whole_number("threads", threads, most=2048),
    )


def from_function(
    ranges: Callable[..., Ranges],
    shape: int | Sequence[int],
    *,
    threads: int = 256,
    line_bytes: int = LINE_BYTES,
) -> Footprints:
    """Footprints from a function that gives the byte ranges that one block reads.

    `shape` is a number of blocks, (rows, columns) or (planes, rows, columns), and `ranges` is called with one
    index for each. It gives (start, stop) pairs or `range`s, or a dict of those with an entry for each array.
    Raises `KernelvizError`, with the block, if it fails or gives anything else.

    >>> reads = from_function(lambda i, j: {"A": [(256 * i, 256 * i + 256)], "B": [(0, 128)]}, (2, 3))
    >>> len(reads), int(reads.sizes[0])
    (6, 3)
    """
    sides = sides_of("shape", shape, (1, 2, 3))
    line_bytes = whole_number("line_bytes", line_bytes, most=1 << 30)
    count = math.prod(sides)
    check_size(count, 0)
    arrays: dict[Any, int] = {}
    rows: list[tuple[int, int, int, int]] = []
    for block, index in enumerate(np.ndindex(*sides)):
        try:
            given = ranges(*index)
            for name, spans in (given if isinstance(given, Mapping) else {None: given}).items():
                array = arrays.setdefault(name, len(arrays))
                for span in spans:
                    rows.append((block, array, *_byte_range(span)))
                    if len(rows) > MAX_READS // 10:
                        raise KernelvizError(f"there are over {MAX_READS // 10:,} ranges, so use from_matrix")
        except Exception as error:
            raise KernelvizError(
                f"The ranges of block {index} failed: {error}. The function takes one index for each side of "
                "the shape, and gives a list of (start, stop) byte offsets, or a dict of such lists."
            ) from error
    blocks, array_of, start, stop = np.array(rows, np.int64).reshape(-1, 4).T
    first = start // line_bytes
    counts = np.where(stop > start, -(-stop // line_bytes) - first, 0)
    check_size(count, counts.sum(dtype=float))
    extent = np.zeros(len(arrays), np.int64)
    np.maximum.at(extent, array_of, first + counts)
    first += (extent.cumsum() - extent)[array_of]
    starts, lines = first_reads(blocks.repeat(counts), runs(first, counts), count)
    return Footprints(
        name=getattr(ranges, "__name__", "").strip("<>").replace("lambda", "") or "your function",
        starts=starts,
        lines=lines,
        line_bytes=line_bytes,
        coordinates=grid_coordinates(sides, count) if len(sides) > 1 else None,
        threads=whole_number("threads", threads, most=2048),
    )


def _byte_range(span: Any) -> tuple[int, int]:
    if isinstance(span, range) and span.step != 1:
        raise KernelvizError(f"{span} has a step, so give each stretch as a range of its own")
    start, stop = (span.start, span.stop) if isinstance(span, range) else span
    start = whole_number("a range's start", start, 0, 1 << 50)
    return start, whole_number("a range's stop", stop, start, 1 << 50)


def as_sparse(given: Any, what: str, meaning: str) -> Any:
    """`given` as a 2-D scipy matrix, which may share its memory."""
    try:
        matrix = given if sp.issparse(given) else np.asarray(given)
        if matrix.ndim == 2 and matrix.dtype.kind in "biufc":
            return matrix if sp.issparse(matrix) else sp.csr_array(matrix != 0)
    except ValueError:
        pass
    raise KernelvizError(
        f"{what} must be a 2-D matrix of numbers, {meaning}, and this {type(given).__name__} is not. "
        "Give a scipy sparse matrix."
    )


def check_size(blocks: int, reads: float) -> None:
    whole_number("The number of blocks", blocks, most=MAX_BLOCKS)
    if reads > MAX_READS:
        raise KernelvizError(
            f"The blocks read {reads:,.0f} lines in all, past the limit of {MAX_READS:,}. "
            "Use a smaller problem, or count in longer lines."
        )


def sides_of(what: str, given: Any, lengths: Sequence[int]) -> tuple[int, ...]:
    """`given` as a tuple of positive whole numbers, of one of these lengths."""
    sides = tuple(given) if isinstance(given, list | tuple) or np.ndim(given) else (given,)
    if len(sides) not in lengths:
        raise KernelvizError(f"{what} must have {' or '.join(map(str, lengths))} sides, not {given!r:.100}.")
    return tuple(whole_number(f"Each side of {what}", side, most=1 << 40) for side in sides)


def grid_coordinates(shape: Sequence[int], blocks: int) -> Ints:
    """The row and column of each block of a grid. Planes are stacked along the rows."""
    sides = sides_of("shape", shape, (2, 3))
    if math.prod(sides) != blocks:
        raise KernelvizError(
            f"The shape {sides} holds {math.prod(sides):,} blocks, but there are {blocks:,}."
        )
    return np.stack(np.divmod(np.arange(blocks), sides[-1]), axis=1)


def offsets(counts: ArrayLike) -> Ints:
    """Where each of these stretches starts when they are laid end to end, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def runs(first: Ints, counts: Ints) -> Ints:
    """For each entry, `counts` consecutive numbers from `first`, all end to end."""
    numbers = (first - counts.cumsum() + counts).repeat(counts)
    numbers += np.arange(len(numbers))
    return numbers


def first_reads(blocks: Ints, lines: Ints, count: int) -> tuple[Ints, Ints]:
    """The `starts` and `lines` of reads that are sorted by block, keeping each block's first read of a line."""
    span = int(lines.max(initial=0)) + 1
    numbered = lines if span * count < 1 << 62 else np.unique(lines, return_inverse=True)[1]
    keys = blocks * (int(numbered.max(initial=0)) + 1) + numbered
    kept = np.sort(np.unique(keys, return_index=True)[1])
    return offsets(np.bincount(blocks[kept], minlength=count)), lines[kept]
