"""Many spans as pixels. Every span counts for the share of each pixel that it covers."""

from __future__ import annotations

import numpy as np


def coverage(
    row: np.ndarray, left: np.ndarray, right: np.ndarray, weights: np.ndarray, shape: tuple[int, int]
) -> np.ndarray:
    """For each of `weights`' rows, an image of weight × share covered, summed over the spans.

    `left` and `right` are in pixels. Each end is a step, split between two pixels, and a running sum along
    the row fills in what lies between, so the cost does not depend on how long the spans are.
    """
    rows, columns = shape
    ends = np.clip(np.concatenate([left, right]), 0, columns)
    whole = ends.astype(np.int64)
    sign = np.repeat([1.0, -1.0], len(row))
    late = (ends - whole) * sign
    early = sign - late
    place = np.tile(row, 2) * (columns + 2) + whole
    images = np.empty((len(weights), rows, columns), dtype=np.float32)
    for image, weight in zip(images, weights, strict=True):
        both = np.tile(weight, 2)
        steps = np.bincount(place, early * both, rows * (columns + 2))
        steps[1:] += np.bincount(place, late * both, rows * (columns + 2))[:-1]
        image[:] = steps.reshape(rows, columns + 2).cumsum(axis=1)[:, :columns]
    return images


def paint(
    row: np.ndarray,
    left: np.ndarray,
    right: np.ndarray,
    colours: np.ndarray,
    capacity: np.ndarray,
    columns: int,
) -> np.ndarray:
    """RGBA bytes, from each span's RGBA `colours`. A pixel is opaque when `capacity[row]` spans cover it."""
    opacity = colours[:, 3]
    weights = np.vstack([colours[:, :3].T * opacity, opacity])
    images = coverage(row, left, right, weights, (len(capacity), columns))
    images[:3] /= np.maximum(images[3], 1e-6)
    images[3] /= np.maximum(capacity, 1)[:, None]
    return (np.clip(images, 0, 1) * 255 + 0.5).astype(np.uint8).transpose(1, 2, 0)
