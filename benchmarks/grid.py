"""Planning and simulating 100,000 tiles against 10,000, in CPU time and memory; and the sieve's figures.

python benchmarks/grid.py
"""

import functools
import itertools
import time
import tracemalloc

import kernelviz as kv
from kernelviz.model.policies import policy_sieve

TILE = (128, 128, 64)
K_STEPS = 64
SMALL, LARGE = (100, 100), (250, 400)
LAUNCHES = [
    {"persistent": False},
    {"persistent": True},
    {"persistent": True, "order": "hilbert", "cluster": (2, 1)},
    {"split": "cutlass"},
    {"split": "stream_k:2"},
    {"split": "stream_k"},
    {"split": "split_k:2"},
]


def milliseconds(work):
    start = time.process_time()
    work()
    return (time.process_time() - start) * 1e3


def least_milliseconds(*works):
    """The best of several turns, taken in rotation so that all see the same machine."""
    turns = [[milliseconds(work) for work in works] for _ in range(9)]
    return [min(times) for times in zip(*turns, strict=True)]


def peak_megabytes(work):
    tracemalloc.start()
    work()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak / 1e6


def simulation(tiles, launch):
    kernel = kv.gemm(tiles[0] * TILE[0], tiles[1] * TILE[1], K_STEPS * TILE[2], tile=TILE, **launch)
    return functools.partial(kv.simulate, kernel, "H100")


def scaling():
    print("100,000 tiles on H100, and the ratio to 10,000 (target: at most 12, and about 50 ms)")
    for launch in LAUNCHES:
        small, large = simulation(SMALL, launch), simulation(LARGE, launch)
        planning = functools.partial(kv.grid.plan, LARGE, K_STEPS, 132, **launch)
        plan_ms, small_ms, large_ms = least_milliseconds(planning, small, large)
        small_mb, large_mb = peak_megabytes(small), peak_megabytes(large)
        print(
            f"  plan {plan_ms:3.1f} ms, simulate {large_ms:3.0f} ms ({large_ms / small_ms:4.1f}x), "
            f"{large_mb:2.0f} MB ({large_mb / small_mb:4.1f}x): {launch}"
        )


def sieve_figures():
    sides = [128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144]
    sizes = list(itertools.product(sides, sides, [2 * side for side in sides]))
    sieve = policy_sieve(kv.gemm(4096, 4096, 4096, tile=(128, 256, 64)), "H100", sizes)
    print(sieve)
    winners = {size: min(sieve.policies, key=functools.partial(sieve.cost, size)) for size in sizes}
    dropped = sum(winner not in sieve.candidates(size) for size, winner in winners.items())
    new_sizes = [(m + shift, n, k) for m, n, k in sizes for shift in range(1, 101)]
    mistaken = sum(map(sieve.seen, new_sizes))
    print(f"  winners dropped: {dropped}; new sizes taken for tuned ones: {mistaken} of {len(new_sizes):,}")
    tuned = milliseconds(lambda: [sieve.choose(size) for size in sizes[::10]]) / 100
    new = milliseconds(lambda: [sieve.choose(size) for size in new_sizes[::1000]]) / 100
    print(f"  choosing: {tuned:.2f} ms for a tuned size, {new:.1f} ms for a new one ({new / tuned:.0f}x)")


if __name__ == "__main__":
    scaling()
    sieve_figures()
