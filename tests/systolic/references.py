"""Each workload in plain numpy, and small designs whose sizes do not divide their arrays."""

import numpy as np

from kernelviz import systolic as sy


def conv2d(image, weights, stride=1, padding=0):
    padded = np.pad(image, [(0, 0), (0, 0), (padding, padding), (padding, padding)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, weights.shape[2:], axis=(2, 3))
    return np.einsum("ncyxab,fcab->nfyx", windows[:, :, ::stride, ::stride], weights)


def capsule(poses, weights):
    windows = np.lib.stride_tricks.sliding_window_view(poses, weights.shape[2:4], axis=(2, 3))
    return np.einsum("ncyxikab,fcabkj->nfyxij", windows[:, :, ::2, ::2], weights)


def gbmv(band, x, m, upper):
    dense = np.zeros((m, len(x)))
    for diagonal, j in np.ndindex(band.shape):
        if 0 <= (i := diagonal - upper + j) < m:
            dense[i, j] = band[diagonal, j]
    return dense @ x


def pairhmm(read, haplotype, delta, zeta, eta, alpha_match, alpha_gap, beta_match, beta_gap):
    """The textbook tables, with a row and a column of boundary values."""
    (reads, rows), (haplotypes, columns) = read.shape, haplotype.shape
    match, insert, delete = np.zeros((3, rows + 1, columns + 1, reads, haplotypes))
    delete[0] = 1 / columns
    for i, j in np.ndindex(rows, columns):
        same = read[:, i, None] == haplotype[:, j]
        alpha = np.where(same, alpha_match[:, i, None], alpha_gap[:, i, None])
        beta = np.where(same, beta_match[:, i, None], beta_gap[:, i, None])
        match[i + 1, j + 1] = alpha * match[i, j] + beta * (insert[i, j] + delete[i, j])
        insert[i + 1, j + 1] = delta[:, i, None] * match[i, j + 1] + eta[:, i, None] * insert[i, j + 1]
        delete[i + 1, j + 1] = zeta[:, i, None] * match[i + 1, j] + eta[:, i, None] * delete[i + 1, j]
    return (match[-1] + insert[-1]).sum(axis=0)


def _workloads():
    for dataflow in ("os", "ws", "is", "popa"):
        yield (
            f"gemm-{dataflow}",
            sy.gemm(13, 10, 11, (3, 2), dataflow, vector=2).bounds(ii=2, jj=2),
            np.matmul,
        )
    for dataflow in ("popa", "skewed"):
        shape = {"array": (3, 2), "dataflow": dataflow, "vector": 2}
        line = {**shape, "array": 3}
        yield (
            f"conv2d-{dataflow}",
            sy.conv2d(2, 3, 8, 7, 5, (3, 2), 2, 1, **shape),
            lambda *a: conv2d(*a, 2, 1),
        )
        yield f"capsule-{dataflow}", sy.capsule(2, 3, 5, 6, 3, pose=2, **shape), capsule
        yield f"pairhmm-{dataflow}", sy.pairhmm(3, 5, 7, 9, **shape), pairhmm
        yield f"gemv-{dataflow}", sy.gemv(17, 21, **line), np.matmul
        yield f"gbmv-{dataflow}", sy.gbmv(23, 19, 4, 2, **line), lambda *a: gbmv(*a, 23, 2)


WORKLOADS = {name: (design, reference) for name, design, reference in _workloads()}
