"""OFF and OBJ, the two text formats that trimesh gets wrong.

In OFF it fails on mixed polygons, and takes a file that is cut short for a whole one. In OBJ it
silently joins the wrong vertices after a byte-order mark, or where parts count back from their
own last vertex.
"""

import re
from codecs import BOM_UTF8
from collections import defaultdict

import numpy as np

from rootshift.aliases import Floats, Integers

NO_FACES: Integers = np.empty((0, 3), dtype=np.int64)

_COMMENT = re.compile(rb"#[^\r\n]*")
# The counts may follow the keyword with no space, as in much of ModelNet. The keyword is optional.
_OFF_HEADER = re.compile(rb"\s*(?:(?:ST)?C?N?OFF)?\s*(\d+)\s+(\d+)[^\r\n]*")
_OBJ_CONTINUATION = re.compile(rb"\\\r?\n")
_OBJ_TEXTURE_AND_NORMAL = re.compile(rb"/\S*")


def split_off(content: bytes) -> tuple[int, int, bytes]:
    """The stated numbers of vertices and of faces, and what follows them."""
    text = _without_comments(content)
    header = _OFF_HEADER.match(text)
    if header is None:
        raise ValueError("no OFF header")
    return int(header[1]), int(header[2]), text[header.end() :]


def parse_off(content: bytes) -> tuple[Floats, Integers]:
    vertex_count, face_count, body = split_off(content)
    lines = [line for line in body.splitlines() if line.strip()]
    if len(lines) < vertex_count + face_count:
        raise ValueError("it is cut short")
    polygons = defaultdict(list)
    for line in lines[vertex_count : vertex_count + face_count]:
        sides, *rest = line.split()
        if len(rest) < int(sides):
            raise ValueError("a face lacks some of its corners")
        polygons[int(sides)].append(line)
    faces = [_fans(_corners(group, sides)) for sides, group in polygons.items() if sides >= 3]
    return _vertices(lines[:vertex_count]), np.concatenate([NO_FACES, *faces])


def parse_obj(content: bytes) -> tuple[Floats, Integers]:
    text = _OBJ_CONTINUATION.sub(b" ", _without_comments(content))
    vertex_lines: list[bytes] = []
    polygons, vertices_so_far = defaultdict(list), defaultdict(list)
    for line in _OBJ_TEXTURE_AND_NORMAL.sub(b"", text).splitlines():
        match line.split():
            case [b"v", *_]:
                vertex_lines.append(line.replace(b"v", b"", 1))
            case [b"f", *corners] if len(corners) >= 3:
                polygons[len(corners)].append(line)
                vertices_so_far[len(corners)].append(len(vertex_lines))
    faces = [NO_FACES]
    for sides, group in polygons.items():
        numbers = _corners(group, sides)
        counted_back = numbers + np.array(vertices_so_far[sides])[:, None]
        faces.append(_fans(np.where(numbers < 0, counted_back, numbers - 1)))
    return _vertices(vertex_lines), np.concatenate(faces)


def _without_comments(content: bytes) -> bytes:
    return _COMMENT.sub(b"", content.removeprefix(BOM_UTF8))


def _vertices(lines: list[bytes]) -> Floats:
    """The first three numbers of each line. A colour may follow."""
    return np.loadtxt(lines, usecols=(0, 1, 2), ndmin=2) if lines else np.empty((0, 3))


def _corners(lines: list[bytes], sides: int) -> Integers:
    """The `sides` numbers after each line's first word."""
    return np.loadtxt(lines, dtype=np.int64, usecols=range(1, sides + 1), ndmin=2)


def _fans(polygons: Integers) -> Integers:
    fan = [(0, corner, corner + 1) for corner in range(1, polygons.shape[1] - 1)]
    return polygons[:, fan].reshape(-1, 3)
