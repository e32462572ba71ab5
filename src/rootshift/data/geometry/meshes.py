"""Reading one mesh or point cloud: its geometry alone, from that file alone."""

import io
from dataclasses import dataclass

import numpy as np
import trimesh

from rootshift.aliases import Floats, Integers
from rootshift.data.files import File
from rootshift.data.geometry.mesh_sizes import SIZE_READERS, MeshSize, is_binary_stl
from rootshift.data.geometry.mesh_text import NO_FACES, parse_obj, parse_off
from rootshift.defaults import UpAxis
from rootshift.errors import UnreadableItem

MAX_FACES = 10_000_000
MAX_VERTICES = 30_000_000
MAX_FILE_BYTES = 2**30
# Far beyond any real size, and areas still do not overflow.
MAX_COORDINATE = 1e50

# Rotations, never mirrorings, that bring each axis to z.
_TO_Z_UP = {
    "x": np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]]),
    "y": np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "z": np.eye(3),
}
_TEXT_PARSERS = {".off": parse_off, ".obj": parse_obj}


@dataclass(frozen=True, eq=False)
class Shape:
    """Triangles with z up. Without faces it is a point cloud."""

    vertices: Floats  # [V, 3]
    faces: Integers  # [F, 3]


def read_shape(file: File, suffix: str, *, up: UpAxis | None = None) -> Shape:
    """`up` is the file's upward axis. By default y for GLB, whose standard says so, and else z."""
    try:
        shape = _without_missing_vertices(_read(file, suffix))
    except UnreadableItem:
        raise
    except OSError as error:
        raise UnreadableItem(error.strerror or str(error)) from error
    except Exception as error:  # trimesh's parsers fail with every kind there is
        raise UnreadableItem(f"broken {suffix[1:].upper()} file: {error}") from error
    rotation = _TO_Z_UP[up or ("y" if suffix == ".glb" else "z")]
    return Shape(shape.vertices @ rotation.T, shape.faces)


def _read(file: File, suffix: str) -> Shape:
    with file.open() as stream:
        file_bytes = stream.seek(0, io.SEEK_END)
        if file_bytes == 0:
            raise UnreadableItem("the file is empty")
        _check_limit(file_bytes, MAX_FILE_BYTES, "bytes")
        stream.seek(0)
        stated = SIZE_READERS[suffix](stream)
        _check_limit(stated.faces, MAX_FACES, "faces")
        _check_limit(stated.vertices, MAX_VERTICES, "vertices")
        stream.seek(0)
        content = stream.read()
    if suffix == ".ply":
        _check_ply_is_whole(content, stated)
    if suffix == ".stl" and not is_binary_stl(len(content), stated.faces):
        content = content.lower()  # trimesh looks for its keywords in lower case.
        if content.rfind(b"endsolid") < content.rfind(b"facet"):
            raise ValueError("it is cut short")  # trimesh would drop the last solid.
    if suffix in _TEXT_PARSERS:
        shape = _checked(*_TEXT_PARSERS[suffix](content))
    else:
        shape = _parse_scene(content, suffix)
    _check_limit(len(shape.faces), MAX_FACES, "triangles")
    return shape


def _check_limit(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise UnreadableItem(f"it has {count:,} {what}; the limit is {limit:,}")


def _check_ply_is_whole(content: bytes, stated: MeshSize) -> None:
    """trimesh notices this itself only in a binary file."""
    header, _, body = content.partition(b"end_header")
    if b"format ascii" in header and body.rstrip().count(b"\n") < stated.vertices + stated.faces:
        raise ValueError("it is cut short")


@np.errstate(invalid="ignore", over="ignore")  # vertices that are not numbers are left out later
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
            if len(faces := getattr(part, "faces", NO_FACES)):
                meshes.append(_checked(vertices, faces))
            else:
                clouds.append(vertices)
    if not meshes:
        return _checked(np.concatenate([np.empty((0, 3)), *clouds]), NO_FACES)
    return Shape(
        *trimesh.util.append_faces(
            [mesh.vertices for mesh in meshes], [mesh.faces for mesh in meshes]
        )
    )


def _checked(vertices: Floats, faces: Integers) -> Shape:
    if len(faces) and not 0 <= faces.min() <= faces.max() < len(vertices):
        raise ValueError("a face names a vertex that is not there")
    return Shape(np.asarray(vertices), np.asarray(faces))


def _without_missing_vertices(shape: Shape) -> Shape:
    """Depth cameras mark a missing reading with NaN or infinity."""
    finite = np.all(np.abs(shape.vertices) < MAX_COORDINATE, axis=1)
    faces = (np.cumsum(finite) - 1)[shape.faces[finite[shape.faces].all(axis=1)]]
    if not finite.any() or len(faces) == 0 < len(shape.faces):
        raise UnreadableItem("it holds no geometry")
    return Shape(shape.vertices[finite], faces)
