"""Triton kernels for the tests, each with a construct that real kernels have. They are traced, never run.

`python -m tests.kernels.triton.programs` writes the TTIR of `everything` for the installed Triton.
"""

import re
from pathlib import Path

import pytest

import kernelviz as kv

triton = pytest.importorskip("triton")
import triton.language as tl  # noqa: E402
import triton.profiler.language as pl  # noqa: E402
from triton.language.extra import libdevice  # noqa: E402


@triton.jit(noinline=True)
def _helper(P, x):
    tl.store(P, x)
    return x + 1, x + 2


@triton.jit
def _larger(a, i, b, j):
    return tl.where(a > b, a, b), tl.where(a > b, i, j)


@triton.jit
def everything(X, Lock, F8, Scales, N, flag, B: tl.constexpr):
    if tl.program_id(0) >= N:
        return
    r = tl.arange(0, B)
    x = tl.load(X + r, mask=r < N, other=0.0, eviction_policy="evict_last", cache_modifier=".cg")
    i = 0
    while i < N:
        x += libdevice.tanh(x)
        i += tl.num_programs(0)
    x = tl.cumsum(x, 0) if flag > 0 else tl.clamp(x, 0.0, 1.0)
    _, place = tl.reduce((x, r), 0, _larger)
    tl.atomic_add(X + r, x, mask=r < N)
    while tl.atomic_cas(Lock, 0, 1) == 1:
        pass
    a, b = _helper(Lock, place)
    tl.store(Lock + tl.arange(0, 32), tl.histogram(r, 32) + a + b)
    tl.debug_barrier()
    tl.assume(N > 0)
    descriptor = tl.make_tensor_descriptor(X, [N, N], [N, 1], [B, B])
    t = descriptor.load([0, 0])
    descriptor.atomic_add([0, 0], t * 2)
    y = tl.inline_asm_elementwise(
        "tanh.approx.f32 $0, $1; // }", "=r,r", [tl.gather(x, r, 0)], tl.float32, True, 1
    )
    acc = tl.zeros((B, B), tl.float32)
    for k in tl.range(0, N, B, num_stages=4):
        f = tl.load(F8 + k + r[:, None] * N + r[None, :])
        s = tl.load(Scales + k + r[:, None] * N + tl.arange(0, B // 32)[None, :])
        acc = tl.dot_scaled(f, s, "e4m3", f, s, "e4m3", acc)
        acc = tl.dot(t, t, acc, input_precision="tf32x3")
    tl.store(F8 + r, (y + tl.sum(acc, 1) + tl.rand(7, r)).to(tl.float8e4nv))


@triton.jit
def _tile(A, B, C, tile, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr):
    in_group = GROUP * (N // BN)
    rows = (tile // in_group * GROUP + tile % GROUP) * BM + tl.arange(0, BM)
    cols = tile % in_group // GROUP * BN + tl.arange(0, BN)
    acc = tl.zeros((BM, BN), tl.float32)
    for k0 in range(0, K, BK):
        ks = k0 + tl.arange(0, BK)
        acc += tl.dot(
            tl.load(A + rows[:, None] * K + ks[None, :]), tl.load(B + ks[:, None] * N + cols[None, :])
        )
    tl.store(C + rows[:, None] * N + cols[None, :], acc.to(tl.float16))


@triton.jit
def grouped(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr, GROUP: tl.constexpr = 8):
    tl.static_assert(BK <= 256, "too deep")
    _tile(A, B, C, tl.program_id(0), M, N, K, BM, BN, BK, GROUP)


@triton.jit
def persistent(A, B, C, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    for tile in range(tl.program_id(0), M // BM * (N // BN), tl.num_programs(0)):
        _tile(A, B, C, tile, M, N, K, BM, BN, BK, 8)


@triton.jit
def flattened(A, B, C, tiles, steps):
    """One loop over every step of every tile, which starts its sums anew with a choice between whole tiles."""
    r, wide, deep = tl.arange(0, 128), tl.arange(0, 256), tl.arange(0, 64)
    acc, step = tl.zeros((128, 256), tl.float32), -1
    for i in range(tiles * steps):
        step = tl.where(step == steps - 1, 0, step + 1)
        a = tl.load(A + i * 8192 + r[:, None] * 64 + deep[None, :])
        acc = tl.dot(a, tl.load(B + i * 16384 + deep[:, None] * 256 + wide[None, :]), acc)
        if step == steps - 1:
            tl.store(
                C + (tl.program_id(0) * 4096 + i) * 32768 + r[:, None] * 256 + wide[None, :],
                acc.to(tl.float16),
            )
            acc = tl.zeros((128, 256), tl.float32)


@triton.jit
def ragged(X, Out, Starts, count, BLOCK: tl.constexpr):
    """Blocks find their sequence by bisection, and its length in memory."""
    low, high = 0, count
    while high - low > 1:
        middle = (low + high) // 2
        if middle <= tl.program_id(0):
            low = middle
        else:
            high = middle
    total = tl.zeros((BLOCK,), tl.float32)
    for i in range(tl.load(Starts + low), tl.load(Starts + low + 1), BLOCK):
        total += tl.load(X + i + tl.arange(0, BLOCK))
    tl.store(Out + tl.program_id(0), tl.sum(total))


@triton.jit
def _keys(acc, q, K, first, last, MASKED: tl.constexpr):
    d = tl.arange(0, 64)
    for j in range(first, last, 64):
        k = tl.load(K + (j + d)[:, None] * 64 + d[None, :])
        s = tl.exp2(tl.dot(q, tl.trans(k)))
        if MASKED:
            s = tl.where(first + tl.arange(0, 128)[:, None] >= j + d[None, :], s, 0.0)
        acc = tl.dot(s.to(tl.float16), k, acc)
    return acc


@triton.jit
def two_bands(Q, K, Out):
    """Causal attention's usual shape: one loop below the diagonal, and a masked one on it."""
    first = tl.program_id(0) * 128
    offsets = (first + tl.arange(0, 128))[:, None] * 64 + tl.arange(0, 64)[None, :]
    q = tl.load(Q + offsets)
    acc = _keys(tl.zeros((128, 64), tl.float32), q, K, 0, first, False)
    tl.store(Out + offsets, _keys(acc, q, K, first, first + 128, True))


@triton.jit
def decaying(X, Out, steps):
    """A state that is scaled, stored and multiplied in each trip, with several casts of no name."""
    offsets = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    state = tl.zeros((64, 64), tl.float32)
    for i in range(steps):
        tl.store(Out + i * 4096 + offsets, state.to(tl.float16))
        x = tl.load(X + i * 4096 + offsets)
        state = tl.dot(x, tl.dot(x, state.to(tl.float16)).to(tl.float16), state * 0.5)


@triton.jit
def scale(X, Y, n, stride, BLOCK: tl.constexpr, EVEN: tl.constexpr = False, split: tl.constexpr = 1):
    i = tl.arange(0, BLOCK)
    row = tl.program_id(0) * stride
    tl.store(Y + row + i, tl.load(X + row + i, mask=None if EVEN else i < n) * split, mask=i < n)


@triton.jit
def unrolled(X, COUNT: tl.constexpr):
    i = tl.arange(0, 256)
    x = tl.zeros((256,), tl.float32)
    for n in tl.static_range(COUNT):
        x = x * 0.5 + tl.load(X + n * 256 + i)
    tl.store(X + i, x)


@triton.jit
def rows(X, count, num_stages: tl.constexpr):
    for row in tl.range(tl.program_id(0), count, tl.num_programs(0), num_stages=num_stages):
        pointers = X + row * 1024 + tl.arange(0, 1024)
        tl.store(pointers, tl.exp(tl.load(pointers)))


@triton.jit
def in_tuples(tensors, sizes):
    for i in range(sizes[1], sizes[2]):
        tl.store(tensors[1] + i + tl.arange(0, 64), tl.load(tensors[0] + i + tl.arange(0, 64)))


@triton.jit
def chatty(X):
    tl.device_print("x", tl.load(X + tl.arange(0, 64)))


@triton.jit
def profiled(X, Table, steps):
    """Its rows are found through a table, as in a paged cache."""
    r, acc = tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for i in range(steps):
        with pl.scope("fetch"):
            x = tl.load(X + tl.load(Table + i * 64 + r)[:, None] * 64 + r[None, :])
        acc = tl.dot(x, x, acc)
    tl.store(X + r[:, None] * 64 + r[None, :], acc)


def trace_everything():
    tensors = [kv.kernels.Tensor(1, dtype) for dtype in ("fp32", "i32", "fp8", "u8")]
    return kv.from_triton(everything, (128,), *tensors, 1024, 0, B=128)


if __name__ == "__main__":
    text = re.sub(r'"[^"]*/(?=triton/language/|programs\.py)', '"', trace_everything().ttir)
    (Path(__file__).parent / "ttir" / f"everything-{triton.__version__[:3]}.ttir").write_text(text)
