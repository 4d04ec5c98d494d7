"""`plan`: an order and a split, put together."""

from __future__ import annotations

from typing import Any

from kernelviz.errors import KernelvizError, choice, flag, whole_number
from kernelviz.grid import orders, splits
from kernelviz.grid.choices import FIXUPS, Cutlass, Grouped, Order, Split, StreamK, as_order, as_split
from kernelviz.grid.result import MAX_BLOCKS, MAX_K_STEPS, MAX_SMS, Plan, check_items, lay_out, sizes

_WALKS = {"row": orders.row, "column": orders.column, "morton": orders.morton, "hilbert": orders.hilbert}
_STREAM_K = {"stream_k": StreamK(), **{f"stream_k:{waves}": StreamK(waves) for waves in range(1, 7)}}


def plan(
    tiles: tuple[int, int],
    k_steps: int,
    sms: int,
    *,
    split: Split = "data_parallel",
    order: Order = "grouped",
    group: int = 8,
    persistent: bool | None = None,
    blocks: int | None = None,
    batch: int = 1,
    cluster: tuple[int, int] = (1, 1),
    chiplets: int = 1,
    fixup: str = "owner",
) -> Plan:
    """Decide which block runs which K steps of which output tile.

    Parameters
    ----------
    tiles, k_steps, batch
        The output tiles of one batch along m and n, the K steps of a tile, and the number of batches.
    sms
        How many blocks can run at once.
    split
        "data_parallel", "split_k:N", "stream_k", "stream_k:N" (N from 1 to 6), "cutlass", or an object.
    order, group
        One of ORDERS, or an object; and the rows of tiles in a band of the grouped order.
    persistent
        Whether a block takes tile after tile. Left out, it does under Stream-K or when `blocks` is given.
    blocks
        The size of a persistent grid, or the number of Stream-K blocks. Left out, the paper's cost model
        picks it under Stream-K, and other splits take one block an SM.
    cluster
        Blocks along m and n that work on neighbouring tiles in step.
    chiplets
        Above 1, tiles are remapped so that each chiplet gets consecutive ones.
    fixup
        "owner" or "atomic". It changes how partial sums are added, not who runs what.

    Raises
    ------
    KernelvizError
        If an argument is not valid, or the launch has more than 4,194,304 work items.

    Examples
    --------
    >>> plan((3, 3), 32, sms=4).utilisation
    0.75
    >>> plan((3, 1), 32, sms=2, split="stream_k").work
    [[(1, 0, 0, 16), (0, 0, 0, 32)], [(2, 0, 0, 32), (1, 0, 16, 16)]]
    """
    split, order, group = as_split(split), as_order(order), whole_number("group", group)
    launch: dict[str, Any] = {
        "tiles": sizes("tiles", tiles, "mn"),
        "k_steps": whole_number("k_steps", k_steps, most=MAX_K_STEPS),
        "batch": whole_number("batch", batch),
        "sms": whole_number("sms", sms, most=MAX_SMS),
        "cluster": sizes("cluster", cluster, "mn"),
        "chiplets": whole_number("chiplets", chiplets, most=MAX_SMS),
        "fixup": fixup if isinstance(fixup, str) and fixup in FIXUPS else choice("fixup", fixup, FIXUPS),
    }
    persistent = None if persistent is None else flag("persistent", persistent)
    blocks = None if blocks is None else whole_number("blocks", blocks, most=MAX_BLOCKS)
    cluster_m, cluster_n = launch["cluster"]
    size = cluster_m * cluster_n
    if size > launch["sms"]:
        raise KernelvizError(f"A cluster of {size:,} blocks cannot run on {sms} SMs. Use a smaller cluster.")
    if isinstance(split, Cutlass) or isinstance(order, Cutlass):
        raise KernelvizError("CUTLASS's scheduler is not available yet.")
    if blocks is not None and blocks % size:
        raise KernelvizError(f"blocks is {blocks:,}, which is not whole clusters. Use a multiple of {size}.")

    rows, columns = -(-launch["tiles"][0] // cluster_m), -(-launch["tiles"][1] // cluster_n)
    jobs = rows * columns * launch["batch"]
    check_items(jobs * size)
    clusters = None if blocks is None else blocks // size
    policy = split if isinstance(split, StreamK) else _STREAM_K.get(split)
    if policy is None:
        parts = int(str(split).partition(":")[2] or 1)
        pieces, grid = _fixed_split(launch, jobs, size, parts, persistent, clusters)
    else:
        pieces, grid = _stream_k(launch, jobs, size, policy, persistent is not False, clusters)
    walk = _walk(order, rows, columns, group, cluster_m)
    return Plan(
        **launch, **grid, **lay_out(pieces, walk, launch["tiles"], launch["batch"], launch["cluster"])
    )


def _walk(order: str | Grouped, rows: int, columns: int, group: int, cluster_m: int) -> orders.Walk:
    if isinstance(order, Grouped):
        return orders.grouped(rows, columns, -(-(order.group or group) // cluster_m), order.formula)
    if order == "grouped":
        return orders.grouped(rows, columns, -(-group // cluster_m))
    return _WALKS[order](rows, columns)


def _fixed_split(launch, jobs, size, parts, persistent, clusters):
    k_steps, chiplets, slots = launch["k_steps"], launch["chiplets"], launch["sms"] // size
    parts = min(parts, k_steps)
    check_items(jobs * parts * size)
    if persistent is None:
        persistent = clusters is not None
    if clusters is None:
        clusters = min(slots, jobs * parts) if persistent else jobs * parts
    elif not persistent and clusters != jobs * parts:
        raise KernelvizError(
            f"A grid that is not persistent has one block a work item, here {jobs * parts * size:,}. "
            "Leave out blocks, or set persistent=True."
        )
    if parts == 1:
        pieces = splits.whole_tiles(jobs, k_steps, clusters, chiplets)
    else:
        pieces = splits.split_k(jobs, k_steps, parts, clusters, chiplets, resident=clusters <= slots)
    blocks = clusters * size
    return pieces, {"persistent": persistent, "blocks": blocks, "width": blocks, "stream_k_tiles": 0}


def _stream_k(launch, jobs, size, policy, persistent, clusters):
    k_steps = launch["k_steps"]
    clusters = clusters or splits.best_grid(jobs, k_steps, launch["sms"] // size, policy)
    shared = splits.shared_tiles(jobs, k_steps, clusters, policy.waves)
    check_items((jobs + (clusters - 1 if shared else 0)) * size)
    pieces = splits.stream_k(jobs, k_steps, shared, clusters, launch["chiplets"], persistent)
    grid = clusters if persistent else jobs - shared + (clusters if shared else 0)
    return pieces, {
        "persistent": persistent,
        "blocks": grid * size,
        "width": clusters * size,
        "stream_k_tiles": shared * size,
    }
