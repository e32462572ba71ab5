"""How many vertices and faces a shape file holds, found without parsing its geometry.

Geometry that trimesh would drop or misplace in silence is refused here, by name.
"""

import json
import re
import struct
from collections.abc import Callable
from typing import Any, BinaryIO, NamedTuple

from rootshift.data.geometry.mesh_text import split_off
from rootshift.errors import UnreadableItem

HEAD_BYTES = 2**16
CHUNK_BYTES = 2**24

STL_HEADER = struct.Struct("<80xI")
STL_FACE_BYTES = 50
GLB_HEADER = struct.Struct("<4s8xI4x")
GLB_TRIANGLES, GLB_STRIP, GLB_FAN = 4, 5, 6
GLB_COMPRESSION = frozenset({"KHR_draco_mesh_compression", "EXT_meshopt_compression"})


class MeshSize(NamedTuple):
    vertices: int
    faces: int  # a polygon counts once


def _off_size(file: BinaryIO) -> MeshSize:
    vertices, faces, _ = split_off(file.read(HEAD_BYTES))
    return MeshSize(vertices, faces)


def _ply_size(file: BinaryIO) -> MeshSize:
    header, end, _ = file.read(HEAD_BYTES).partition(b"end_header")
    if not end:
        raise ValueError("no PLY header")
    counts = dict(re.findall(rb"^\s*element\s+(\w+)\s+(\d+)", header, flags=re.MULTILINE))
    if int(counts.get(b"tristrips", 0)):
        raise _not_read("triangle strips (tristrips)")
    return MeshSize(int(counts.get(b"vertex", 0)), int(counts.get(b"face", 0)))


def _obj_size(file: BinaryIO) -> MeshSize:
    return MeshSize(*_occurrences(file, b"\nv ", b"\nf "))


def is_binary_stl(file_bytes: int, faces: int) -> bool:
    """Binary files may start with "solid" too, so only the length tells them from text."""
    return file_bytes == STL_HEADER.size + faces * STL_FACE_BYTES


def _stl_size(file: BinaryIO) -> MeshSize:
    (faces,) = STL_HEADER.unpack(file.read(STL_HEADER.size))
    if not is_binary_stl(file.seek(0, 2), faces):
        file.seek(0)
        (faces,) = _occurrences(file, b"endfacet")
        if faces == 0:
            raise ValueError("neither text with facets nor binary of the stated length")
    return MeshSize(3 * faces, faces)


def _glb_size(file: BinaryIO) -> MeshSize:
    """Counts a part once for each place where it is used, as the flattened scene will."""
    magic, length = GLB_HEADER.unpack(file.read(GLB_HEADER.size))
    if magic != b"glTF":
        raise ValueError("no GLB header")
    scene = json.loads(file.read(length))
    if GLB_COMPRESSION.intersection(scene.get("extensionsRequired", [])):
        raise ValueError("its geometry is compressed; export it without compression")
    if any(not part.get("uri", "data:").startswith("data:") for part in scene.get("buffers", [])):
        raise ValueError("its geometry is kept in another file")

    if any("EXT_mesh_gpu_instancing" in n.get("extensions", ()) for n in scene.get("nodes", [])):
        raise _not_read("instancing (EXT_mesh_gpu_instancing)")

    counts = [accessor["count"] for accessor in scene.get("accessors", [])]
    sizes = []
    for mesh in scene.get("meshes", []):
        vertices = faces = 0
        for part in mesh["primitives"]:
            _check_primitive(part, scene["accessors"])
            positions = part["attributes"]["POSITION"]
            corners = counts[part.get("indices", positions)]
            mode = part.get("mode", GLB_TRIANGLES)
            vertices += counts[positions]
            faces += {GLB_TRIANGLES: corners // 3, GLB_STRIP: corners - 2}.get(mode, 0)
        sizes.append(MeshSize(vertices, faces))
    placed = [sizes[node["mesh"]] for node in scene.get("nodes", []) if "mesh" in node]
    return MeshSize(sum(size.vertices for size in placed), sum(size.faces for size in placed))


def _check_primitive(part: dict[str, Any], accessors: list[dict[str, Any]]) -> None:
    positions = part["attributes"]["POSITION"]
    if part.get("mode") == GLB_FAN:
        raise _not_read("triangle fans")
    if any("sparse" in accessors[index] for index in (positions, part.get("indices", positions))):
        raise _not_read("sparse accessors")
    if accessors[positions].get("normalized"):
        raise _not_read("quantised positions (KHR_mesh_quantization)")


def _not_read(feature: str) -> UnreadableItem:
    return UnreadableItem(f"it uses {feature}, which cannot be read; export it as plain triangles")


def _occurrences(file: BinaryIO, *words: bytes) -> list[int]:
    totals = [0] * len(words)
    while chunk := file.read(CHUNK_BYTES):
        lines = b"\n" + (chunk + file.readline(HEAD_BYTES)).lower()
        totals = [total + lines.count(word) for total, word in zip(totals, words, strict=True)]
    return totals


SIZE_READERS: dict[str, Callable[[BinaryIO], MeshSize]] = {
    ".off": _off_size,
    ".obj": _obj_size,
    ".ply": _ply_size,
    ".stl": _stl_size,
    ".glb": _glb_size,
}
SHAPE_SUFFIXES = frozenset(SIZE_READERS)
