"""From a shape as it was read to triangles that are ready to draw, centred on the origin.

Every step uses distances and areas alone, so turning, moving or scaling the shape does the same
to the result.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from rootshift.aliases import Flags, Floats, Integers
from rootshift.data.geometry.meshes import Shape
from rootshift.errors import UnreadableItem

# Specks that lie beyond this many times the radius that holds the bulk of the area are dropped.
BULK_SHARE = 0.99
STRAY_RADII = 2.0
# A face narrower than this share of its length is a line, whatever rounding says of its area.
MIN_FACE_WIDTH = 1e-7

MAX_DRAWN_POINTS = 100_000
POINT_NEIGHBOURS = 12
# Half the side of a point's square: as a share of the reach of its neighbours, and at most,
# as a share of the median distance from the cloud's centre.
POINT_SIZE = 0.55
MAX_POINT_SIZE = 0.08


@dataclass(frozen=True)
class Surface:
    vertices: Floats  # [3, V]
    faces: Integers  # [3, F]
    normals: Floats  # [3, F], of unit length, to either side


def surface_of(shape: Shape) -> Surface:
    vertices, faces = shape.vertices, shape.faces
    if len(faces) == 0:
        vertices, faces = _squares_for_points(vertices)
    vertices, faces = _without_repeats(vertices, faces)

    a, b, c = (vertices.take(corner, axis=1) for corner in faces)
    normals = np.cross(b - a, c - a, axis=0)
    areas = np.linalg.norm(normals, axis=0)
    areas[areas < MIN_FACE_WIDTH * np.sum((b - a) ** 2 + (c - a) ** 2, axis=0)] = 0
    if not areas.any():
        raise UnreadableItem("its faces have no area")
    middles = (a + b + c) / 3
    kept = (areas > 0) & ~_is_stray(vertices, faces, middles, areas)

    # `compress` keeps each row contiguous, which indexing by columns would not.
    faces, normals = faces.compress(kept, axis=1), normals.compress(kept, axis=1) / areas[kept]
    used = np.zeros(vertices.shape[1], dtype=bool)
    used[faces] = True
    centre = np.average(middles, axis=1, weights=areas * kept)
    return Surface(
        vertices.compress(used, axis=1) - centre[:, None], (np.cumsum(used) - 1)[faces], normals
    )


def _without_repeats(vertices: Floats, faces: Integers) -> tuple[Floats, Integers]:
    """Each vertex and face once, transposed. CAD exports often hold a face for each side."""
    vertices, number = _unique_rows(vertices)
    faces, _ = _unique_rows(np.sort(number[faces], axis=1))
    return np.ascontiguousarray(vertices.T), np.ascontiguousarray(faces.T)


def _unique_rows(rows: NDArray[Any]) -> tuple[NDArray[Any], Integers]:
    """As `np.unique(axis=0, return_inverse=True)`, which is several times as slow."""
    order = np.lexsort(rows.T)
    ordered = rows[order]
    is_first = np.concatenate([[True], (ordered[1:] != ordered[:-1]).any(axis=1)])
    number = np.empty_like(order)
    number[order] = np.cumsum(is_first) - 1
    return ordered[is_first], number


def _is_stray(vertices: Floats, faces: Integers, middles: Floats, areas: Floats) -> Flags:
    weights = areas
    for _ in range(2):  # the strays pull the first centre toward themselves
        centre = np.average(middles, axis=1, weights=weights)
        distances = np.linalg.norm(vertices - centre[:, None], axis=0)[faces]  # [3, F]
        farthest = distances.max(axis=0)
        bulk = np.quantile(farthest, BULK_SHARE, weights=areas, method="inverted_cdf")
        weights = areas * (farthest <= bulk)
    return distances.min(axis=0) > STRAY_RADII * bulk


def _squares_for_points(points: Floats) -> tuple[Floats, Integers]:
    """A small square for each point, lying in the plane of its neighbours so that it shades."""
    if len(points) > MAX_DRAWN_POINTS:
        points = np.random.default_rng(0).choice(points, MAX_DRAWN_POINTS, replace=False)
    points, _ = _unique_rows(points)
    if len(points) == 1:
        raise UnreadableItem("its points all lie in one place")
    distances, neighbours = scipy.spatial.KDTree(points).query(
        points, min(POINT_NEIGHBOURS, len(points))
    )
    around = points[neighbours] - points[neighbours].mean(axis=1, keepdims=True)
    _, axes = np.linalg.eigh(around.mT @ around)  # [n, 3, 3]; the first column is the normal

    spread = np.median(np.linalg.norm(points - points.mean(axis=0), axis=1))
    reach = distances[:, -1]
    reach = np.minimum(reach, 2 * np.median(reach))  # a stray point stays small
    half_side = np.minimum(POINT_SIZE * reach, MAX_POINT_SIZE * spread)
    signs = np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]])
    corners = points[:, None] + half_side[:, None, None] * (signs @ axes[:, :, 1:].mT)
    faces = 4 * np.arange(len(points))[:, None, None] + np.array([[0, 1, 2], [0, 2, 3]])
    return corners.reshape(-1, 3), faces.reshape(-1, 3)
