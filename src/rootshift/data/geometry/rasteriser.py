"""A depth-buffered triangle rasteriser made of array operations.

A sample that a triangle covers is one 64-bit fragment: its place in the picture, its nearness
and its grey level, from the high bits down. The largest fragment at a place is the visible one.
Over a triangle a fragment is linear in x and y, so one running sum fills every row of them all.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from rootshift.aliases import Floats, Integers, Pixels

WHITE = 255
GREY_BITS = 8
NEARNESS_BITS = 26
PLACE_SHIFT = GREY_BITS + NEARNESS_BITS
# Corners snap to a grid, as on a GPU. That bounds the slope of every edge and plane.
SUBSAMPLE_STEPS = 256

FACES_AT_ONCE = 2**15
ROWS_AT_ONCE = 2**15
FRAGMENTS_AT_ONCE = 2**16


def rasterise(vertices: Floats, faces: Integers, greys: Pixels, *, side: int) -> Pixels:
    """Draw `faces` [3, F] in their `greys` [F] on white, as [side, side].

    `vertices` [3, V] holds x (rightward), y (upward) and z (toward the eye), each in -1..1.
    """
    # Samples lie at whole values of x and y.
    x, y = np.rint((vertices[:2] * [[side], [-side]] + side - 1) * (SUBSAMPLE_STEPS / 2))
    x, y = x / SUBSAMPLE_STEPS, y / SUBSAMPLE_STEPS
    nearness = (vertices[2] + 2) * 2 ** (NEARNESS_BITS - 2)  # with room for rounding both ways

    canvas = np.full(side * side, WHITE, dtype=np.int64)
    for start in range(0, faces.shape[1], FACES_AT_ONCE):
        batch = slice(start, start + FACES_AT_ONCE)
        corners, drawn = _top_down(faces[:, batch], x, y)
        edges, rows, planes = _trapezoids(
            x[corners], y[corners], nearness[corners], greys[batch][drawn], side
        )
        for part in _batches(rows[1], ROWS_AT_ONCE):
            _fill(canvas, *_spans(edges[:, part], rows[:, part], planes[:, part]))
    return canvas.astype(np.uint8).reshape(side, side)


def _top_down(faces: Integers, x: Floats, y: Floats) -> tuple[Integers, Integers]:
    """The corners [3, n], highest first, and the numbers [n] of the faces that may hit a sample."""
    xs, ys = x[faces], y[faces]
    has_area = (xs[1] - xs[0]) * (ys[2] - ys[0]) != (xs[2] - xs[0]) * (ys[1] - ys[0])
    columns, rows = np.ceil(xs), np.ceil(ys)
    drawn = np.flatnonzero(has_area & (np.ptp(columns, axis=0) > 0) & (np.ptp(rows, axis=0) > 0))
    a, b, c = (ys.take(drawn, axis=1) * SUBSAMPLE_STEPS).astype(np.int64) << 32 | faces.take(
        drawn, axis=1
    )
    top, bottom = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    return np.stack([top, a + b + c - top - bottom, bottom]) & (2**32 - 1), drawn


def _trapezoids(
    x: Floats, y: Floats, nearness: Floats, greys: Pixels, side: int
) -> tuple[Floats, Integers, Integers]:
    """Cut each triangle in two at the height of its middle corner.

    For the halves: `edges` [4, n], x at row 0 and per row, of two edges; `rows` [2, n], the first
    and how many; `planes` [3, n], the fragment at (0, 0), per column and per row.
    """
    # Both triangles along an edge get the very same line for it, so no sample falls between.
    upper, lower = [0, 1, 0], [1, 2, 2]
    slope = (x[lower] - x[upper]) / np.maximum(y[lower] - y[upper], 1 / SUBSAMPLE_STEPS)
    offset = x[upper] - slope * y[upper]
    edges = np.stack([offset[:2], slope[:2], offset[[2, 2]], slope[[2, 2]]]).reshape(4, -1)

    first_rows = np.ceil(y).astype(np.int64)
    rows = np.stack([first_rows[:2], first_rows[1:] - first_rows[:2]]).reshape(2, -1)
    return edges, rows, np.tile(_planes(x, y, nearness, greys, side), 2)


def _planes(x: Floats, y: Floats, nearness: Floats, greys: Pixels, side: int) -> Integers:
    dx, dy, dz = x[1:] - x[0], y[1:] - y[0], nearness[1:] - nearness[0]
    area = dx[0] * dy[1] - dx[1] * dy[0]
    along_x = (dz[0] * dy[1] - dz[1] * dy[0]) / area
    along_y = (dz[1] * dx[0] - dz[0] * dx[1]) / area
    # Round at a sample beside the triangle. From there on it is integers, which may wrap around
    # on the way to (0, 0) and come back exactly.
    column, row = np.rint(x[0]), np.rint(y[0])
    beside = nearness[0] + along_x * (column - x[0]) + along_y * (row - y[0])
    base, per_column, per_row = np.rint([beside, along_x, along_y]).astype(np.int64) << GREY_BITS
    base += greys - per_column * column.astype(np.int64) - per_row * row.astype(np.int64)
    return np.stack([base, per_column + (1 << PLACE_SHIFT), per_row + (side << PLACE_SHIFT)])


def _spans(edges: Floats, rows: Integers, planes: Integers) -> tuple[Integers, Integers, Integers]:
    """For each run of covered samples in a row: its first fragment, its step and its length."""
    first_row, heights = rows
    half = np.repeat(np.arange(len(heights)), heights)
    row = np.arange(len(half)) + (first_row - np.cumsum(heights) + heights)[half]
    y = row.astype(np.float64)
    one = np.ceil(edges[0][half] + edges[1][half] * y)
    other = np.ceil(edges[2][half] + edges[3][half] * y)

    hit = np.flatnonzero(one != other)
    half, row, one, other = half[hit], row[hit], one[hit], other[hit]
    column = np.minimum(one, other).astype(np.int64)
    step = planes[1][half]
    first = planes[0][half] + step * column + planes[2][half] * row
    return first, step, np.abs(one - other).astype(np.int64)


def _fill(canvas: Integers, firsts: Integers, steps: Integers, lengths: Integers) -> None:
    for part in _batches(lengths, FRAGMENTS_AT_ONCE):
        first, step, length = firsts[part], steps[part], lengths[part]
        starts = np.cumsum(length) - length
        fragments = np.repeat(step, length)
        fragments *= np.arange(len(fragments))
        fragments += np.repeat(first - step * starts, length)
        np.maximum.at(canvas, fragments >> PLACE_SHIFT, fragments)


def _batches(sizes: Integers, budget: int) -> Iterator[slice]:
    """Consecutive slices whose sizes add up to about `budget`, so that the work stays in cache."""
    ends = np.cumsum(sizes)
    cuts = np.searchsorted(ends, np.arange(0, sizes.sum(), budget), side="right")
    return (slice(*pair) for pair in pairwise([*cuts, len(sizes)]))
