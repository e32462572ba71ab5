"""Reading one mesh or point cloud: its geometry alone, from that file alone."""

import io
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import trimesh

from rootshift.aliases import Floats, Integers
from rootshift.data.mesh_sizes import OFF_COMMENT, OFF_HEADER, SIZE_READERS, Size
from rootshift.errors import UnreadableItem

SHAPE_SUFFIXES = frozenset(SIZE_READERS)

MAX_FACES = 10_000_000
MAX_VERTICES = 30_000_000
MAX_FILE_BYTES = 2**30

# Rotations, never mirrorings, that bring each axis to z.
_TO_Z_UP = {
    "x": np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]]),
    "y": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "z": np.eye(3),
}
_NO_FACES = np.empty((0, 3), dtype=np.int64)


@dataclass(frozen=True, eq=False)
class Shape:
    """Triangles with z up. Without faces it is a point cloud."""

    vertices: Floats  # [V, 3]
    faces: Integers  # [F, 3]


def read_shape(path: Path, *, up: Literal["x", "y", "z"] | None = None) -> Shape:
    """`up` is the file's upward axis. By default y for GLB, whose standard says so, and else z."""
    suffix = path.suffix.lower()
    if suffix not in SHAPE_SUFFIXES:
        raise UnreadableItem(f"not a shape file ({', '.join(sorted(SHAPE_SUFFIXES))})")
    try:
        shape = _read(path, suffix)
    except UnreadableItem:
        raise
    except OSError as error:
        raise UnreadableItem(error.strerror or str(error)) from error
    except Exception as error:  # trimesh's parsers fail with every kind there is
        raise UnreadableItem(f"broken {suffix[1:].upper()} file: {error}") from error
    rotation = _TO_Z_UP[up or ("y" if suffix == ".glb" else "z")]
    return _finite(Shape(shape.vertices @ rotation.T, shape.faces))


def _read(path: Path, suffix: str) -> Shape:
    file_bytes = path.stat().st_size
    if file_bytes == 0:
        raise UnreadableItem("the file is empty")
    _check_limit(file_bytes, MAX_FILE_BYTES, "bytes")
    with path.open("rb") as file:
        stated = SIZE_READERS[suffix](file)
        _check_limit(stated.faces, MAX_FACES, "faces")
        _check_limit(stated.vertices, MAX_VERTICES, "vertices")
        file.seek(0)
        content = file.read()
    shape = _parse_off(content, stated) if suffix == ".off" else _parse_scene(content, suffix)
    if suffix == ".ply" and (
        len(shape.faces) < stated.faces or len(shape.vertices) < stated.vertices
    ):
        raise ValueError("it is cut short")
    _check_limit(len(shape.faces), MAX_FACES, "triangles")
    return shape


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnreadableItem(f"it has {count:,} {what}; the limit is {limit:,}")


def _parse_off(content: bytes, stated: Size) -> Shape:
    """trimesh fails on mixed polygons, and takes a file that is cut short for a whole one."""
    body = OFF_HEADER.sub(b"", OFF_COMMENT.sub(b"", content), count=1)
    lines = [line for line in body.splitlines() if line.strip()]
    if len(lines) < stated.vertices + stated.faces:
        raise ValueError("it is cut short")
    if stated.vertices == 0:
        return _checked(np.empty((0, 3)), _NO_FACES)
    vertices = np.loadtxt(lines[: stated.vertices], usecols=(0, 1, 2), ndmin=2)

    polygons: dict[int, list[bytes]] = {}
    for line in lines[stated.vertices : stated.vertices + stated.faces]:
        polygons.setdefault(int(line.split(maxsplit=1)[0]), []).append(line)
    faces = [_NO_FACES]
    for sides, group in polygons.items():
        if sides > len(group[0]):
            raise ValueError("a face lacks some of its corners")
        if sides >= 3:  # a colour may follow the corners
            corners = np.loadtxt(group, dtype=np.int64, usecols=range(1, sides + 1), ndmin=2)
            fan = [(0, corner, corner + 1) for corner in range(1, sides - 1)]
            faces.append(corners[:, fan].reshape(-1, 3))
    return _checked(vertices, np.concatenate(faces))


def _parse_scene(content: bytes, suffix: str) -> Shape:
    # From nameless bytes trimesh has no way to other files, such as materials and textures.
    scene = trimesh.load_scene(
        io.BytesIO(content), suffix[1:], process=False, skip_materials=True, fix_texture=False
    )
    meshes, clouds = [], []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        part = scene.geometry[name]
        if isinstance(part, trimesh.Trimesh | trimesh.PointCloud) and len(part.vertices):
            vertices = part.vertices @ transform[:3, :3].T + transform[:3, 3]
            if len(faces := getattr(part, "faces", _NO_FACES)):
                meshes.append(_checked(vertices, faces))
            else:
                clouds.append(vertices)
    if not meshes:
        return _checked(np.concatenate([np.empty((0, 3)), *clouds]), _NO_FACES)
    return Shape(
        *trimesh.util.append_faces(
            [mesh.vertices for mesh in meshes], [mesh.faces for mesh in meshes]
        )
    )


def _checked(vertices: Floats, faces: Integers) -> Shape:
    if len(faces) and not 0 <= faces.min() <= faces.max() < len(vertices):
        raise ValueError("a face names a vertex that is not there")
    return Shape(np.asarray(vertices), np.asarray(faces))


def _finite(shape: Shape) -> Shape:
    """Leave out vertices that are not numbers: depth cameras mark a missing reading so."""
    finite = np.isfinite(shape.vertices).all(axis=1)
    faces = (np.cumsum(finite) - 1)[shape.faces[finite[shape.faces].all(axis=1)]]
    if not finite.any() or len(faces) == 0 < len(shape.faces):
        raise UnreadableItem("it holds no geometry")
    return Shape(shape.vertices[finite], faces)
