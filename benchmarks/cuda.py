"""Speed of CUDA kernels on one core, as ratios within one run: python benchmarks/cuda.py

The baselines need a C compiler (`cc`), and numba for its CUDA simulator. Each is left out if it is missing.
"""

import ctypes
import importlib.util
import os
import shutil
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

import kernelviz as kv
from kernelviz.simt import example

PLAIN_C = """
void matmul(const float* a, const float* b, float* c, int n) {
    for (int i = 0; i < n; i++)
        for (int j = 0; j < n; j++) {
            float sum = 0;
            for (int k = 0; k < n; k++) sum += a[i * n + k] * b[k * n + j];
            c[i * n + j] = sum;
        }
}
void transpose(const float* in, float* out, int n) {
    for (int y = 0; y < n; y++)
        for (int x = 0; x < n; x++) out[x * n + y] = in[y * n + x];
}
void histogram(const unsigned char* bytes, unsigned* bins, int n) {
    for (int i = 0; i < n; i++) bins[bytes[i]]++;
}
void reduce(const float* x, float* total, int n) {
    float sum = 0;
    for (int i = 0; i < n; i++) sum += x[i];
    *total += sum;
}
"""
ROUNDS = 40


def cases():
    """Each one's file, kernel, target ratio, grid, block, arguments and right answer."""
    random = np.random.default_rng(0)
    a, b = random.random((2, 256, 256), np.float32)
    big, data = random.random((1024, 1024), np.float32), random.integers(0, 256, 4 << 20, np.uint8)
    bins, total = np.zeros(256, np.uint32), np.zeros(1, np.float32)
    yield "matmul", "matmul", 1.5, (16, 16), (16, 16), (a, b, np.zeros_like(a), 256), a @ b
    yield "transpose", "tiled", 1.5, (32, 32), (32, 32), (big, np.zeros_like(big), 1024), big.T
    yield "histogram", "histogram", 4, 64, 256, (data, bins, data.size), np.bincount(data)
    yield "reduce", "shuffle", 10, big.size // 256, 256, (big, total, big.size), big.sum()


def least_ms(runs, rounds=ROUNDS):
    """The least CPU time of each function. They take turns, so all meet the same machine."""
    times = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            start = time.process_time()
            run()
            times[name].append(time.process_time() - start)
    return {name: 1000 * min(each) for name, each in times.items()}


def plain_loops(folder):
    if not shutil.which("cc"):
        return None
    (source := folder / "plain.c").write_text(PLAIN_C)
    subprocess.run(["cc", "-O2", "-shared", "-fPIC", "-o", folder / "plain.so", source], check=True)
    return ctypes.CDLL(str(folder / "plain.so"))


def against_c(library, file, name, target, grid, block, args, expected):
    kernel = kv.cuda_kernel(example(file), name)
    start = time.process_time()
    kernel(grid, block, args, cores=1)
    first = 1000 * (time.process_time() - start)
    np.testing.assert_allclose(args[-2], expected, rtol=1e-3)
    runs = {"kernel": lambda: kernel(grid, block, args, cores=1)}
    if kernel.form == "flat":
        runs["hierarchical"] = lambda: kernel(grid, block, args, cores=1, form="hierarchical")
    if library:
        raw = [ctypes.c_void_p(each.ctypes.data) if isinstance(each, np.ndarray) else each for each in args]
        runs["c"] = lambda: getattr(library, file)(*raw)
    ms = least_ms(runs)
    parts = [f"{file:10} {ms['kernel']:6.2f} ms (first launch {first:.0f} ms)"]
    if library:
        parts.append(f"{ms['kernel'] / ms['c']:.2f}x C's {ms['c']:.2f} ms (target {target})")
    if "hierarchical" in ms:
        parts.append(f"hierarchical {ms['hierarchical'] / ms['kernel']:.2f}x flat (target 1.15)")
    print(", ".join(parts))


def against_numba():
    os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
    global cuda  # The simulator swaps this name in the kernel's globals.
    from numba import cuda, float32

    @cuda.jit
    def simulated(a, b, c, n):
        a_tile = cuda.shared.array((16, 16), float32)
        b_tile = cuda.shared.array((16, 16), float32)
        column, row = cuda.grid(2)
        tx, ty, total = cuda.threadIdx.x, cuda.threadIdx.y, 0.0
        for start in range(0, n, 16):
            a_tile[ty, tx], b_tile[ty, tx] = a[row, start + tx], b[start + ty, column]
            cuda.syncthreads()
            for k in range(16):
                total += a_tile[ty, k] * b_tile[k, tx]
            cuda.syncthreads()
        c[row, column] = total

    kernel, (a, b) = (
        kv.cuda_kernel(example("matmul")),
        np.random.default_rng(0).random((2, 64, 64), np.float32),
    )
    theirs, ours = np.zeros_like(a), np.zeros_like(a)
    slow = least_ms({"numba": lambda: simulated[(4, 4), (16, 16)](a, b, theirs, 64)}, rounds=1)["numba"]
    fast = least_ms({"kernel": lambda: kernel((4, 4), (16, 16), (a, b, ours, 64), cores=1)})["kernel"]
    np.testing.assert_allclose(ours, theirs, rtol=1e-4)
    print(f"matmul 64: {fast:.2f} ms, {slow / fast:,.0f}x numba's simulator's {slow:,.0f} ms (target 1,000)")


def trace_memory():
    kernel, limit = kv.cuda_kernel(example("matmul")), 16 << 20
    for n in (16, 256, 512, 768):
        args = (*np.ones((3, n, n), np.float32), n)
        tracemalloc.start()
        start = time.process_time()
        trace = kernel.trace((n // 16, n // 16), (16, 16), args, max_bytes=limit)
        seconds, peak = time.process_time() - start, tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        if n > 16:  # The first only compiles.
            print(
                f"trace of matmul {n} with max_bytes of 16 MiB: {seconds:.2f} s, peak {peak / 2**20:.1f} MiB, "
                f"footprints of {len(trace.blocks)} of {(n // 16) ** 2} blocks"
            )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        loops = plain_loops(Path(scratch))
        for case in cases():
            against_c(loops, *case)
    if importlib.util.find_spec("numba"):
        against_numba()
    trace_memory()
