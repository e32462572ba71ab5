import io
import json
import struct
from contextlib import suppress

import numpy as np
import pytest
import trimesh
from hypothesis import given, settings
from hypothesis import strategies as st

from rootshift.data.files import DiskFile
from rootshift.data.geometry import mesh_sizes, meshes
from rootshift.data.geometry.meshes import read_shape
from rootshift.data.geometry.render_settings import RenderSettings
from rootshift.data.geometry.renderer import render_views
from rootshift.errors import UnreadableItem

BOX = trimesh.creation.box([1, 2, 3])
BOX_FILES = {
    "box.off": BOX.export(file_type="off").encode(),
    "box.obj": BOX.export(file_type="obj").encode(),
    "box.PLY": BOX.export(file_type="ply"),
    "text.ply": BOX.export(file_type="ply", encoding="ascii"),
    "box.stl": BOX.export(file_type="stl"),
    "solid.stl": b"solid" + BOX.export(file_type="stl")[5:],
    "text.stl": BOX.export(file_type="stl_ascii").encode(),
    "upper.stl": BOX.export(file_type="stl_ascii").upper().encode(),
    "bare.off": BOX.export(file_type="off").removeprefix("OFF\n").encode(),
    "box.glb": BOX.export(file_type="glb"),
}
HOUSE = "0 0 0\n2 0 0\n2 1 0\n1 2 0\n0 1 0\n"  # a pentagon of area 3
quick = settings(max_examples=100, derandomize=True, deadline=None, database=None)


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")

    def write_and_read(name, content, **options):
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_shape(DiskFile(str(folder / name)), (folder / name).suffix.lower(), **options)

    return write_and_read


def area(shape):
    return trimesh.triangles.area(shape.vertices[shape.faces]).sum()


def edited_glb(edit):
    file = io.BytesIO(BOX_FILES["box.glb"][12:])
    scene = json.loads(file.read(struct.unpack("<I4x", file.read(8))[0]))
    edit(scene)
    text = json.dumps(scene).encode()
    body = struct.pack("<I4s", len(text), b"JSON") + text + file.read()
    return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body


@pytest.mark.parametrize("name", BOX_FILES)
def test_every_format_gives_the_same_triangles(name, read):
    shape = read(name, BOX_FILES[name], up="z")
    np.testing.assert_allclose(shape.vertices[shape.faces], BOX.triangles)


@pytest.mark.parametrize(
    "text",
    [
        f"OFF5 2 0\n{HOUSE}3 0 1 2\n5 0 1 2 3 4\n",
        f"\ufeff# made by café\nOFF\n\n5 2 0 # counts\n{HOUSE}\n5 0 1 2 3 4\n3 0 1 2",
        f"OFF\n5 3\n{HOUSE}3 0 1 2 255 0 0\n5 0 1 2 3 4 .5 .5 .5 1\n2 0 1".replace("\n", "\r\n"),
        "COFF\n5 2 0\n" + HOUSE.replace("\n", " 9 9 9 255\n") + "3 0 1 2\n5 0 1 2 3 4\n",
    ],
    ids=["glued", "comments", "face colours", "vertex colours"],
)
def test_off_as_it_is_found(text, read):
    assert area(read("house.off", text)) == pytest.approx(1 + 3)


def test_obj_as_it_is_found(read):
    shape = read(
        "parts.obj",
        b"\xef\xbb\xbfv 0 0 0 1 0 0\r\nv\t1 0 0 # caf\xe9\r\n  v 0 1 0\r\nvt 0 0\nvn 0 0 1\n"
        b"mtllib absent.mtl\nf -3/1/1 -2/1/1 -1/1/1\n"
        b"o second\nv 0 0 5\nv 2 0 5\nv 2 2 5\nv 0 2 5\nf -4//1 -3//1 \\\n-2//1 7//1\nl 1 2\n",
    )
    assert shape.faces.tolist() == [[0, 1, 2], [3, 4, 5], [3, 5, 6]]
    assert area(shape) == pytest.approx(0.5 + 4)


@quick
@given(st.lists(st.lists(st.integers(0, 7), min_size=3, max_size=7), min_size=1, max_size=6))
def test_polygons_become_fans_in_both_text_formats(read, polygons):
    points = [" ".join(map(str, vertex)) for vertex in BOX.vertices]
    off = [f"OFF 8 {len(polygons)} 0", *points]
    off += [" ".join(map(str, [len(corners), *corners])) for corners in polygons]
    obj = [f"v {point}" for point in points]
    obj += ["f " + " ".join(str(corner + 1) for corner in corners) for corners in polygons]
    fans = sorted([p[0], p[i], p[i + 1]] for p in polygons for i in range(1, len(p) - 1))
    assert sorted(read("any.off", "\n".join(off)).faces.tolist()) == fans
    assert sorted(read("any.obj", "\n".join(obj)).faces.tolist()) == fans


def test_a_scene_is_flattened_with_its_transforms(read):
    scene = trimesh.Scene()
    move = trimesh.transformations.translation_matrix([10, 0, 0])
    scene.add_geometry(BOX, node_name="parent", geom_name="box", transform=move)
    scene.graph.update("child", "parent", matrix=move @ np.diag([2, 2, 2, 1]), geometry="box")
    shape = read("scene.glb", scene.export(file_type="glb"), up="z")
    assert area(shape) == pytest.approx(5 * BOX.area)
    assert (shape.vertices[:, 0].min(), shape.vertices[:, 0].max()) == (9.5, 21)


@pytest.mark.parametrize(
    ("name", "up", "height"),
    [("box.glb", None, 2), ("box.off", None, 3), ("box.off", "y", 2), ("box.off", "x", 1)],
)
def test_the_up_axis_turns_to_z_without_mirroring(name, up, height, read):
    shape = read(name, BOX_FILES[name], up=up)
    assert np.ptp(shape.vertices[:, 2]) == height
    assert trimesh.Trimesh(shape.vertices, shape.faces).volume == pytest.approx(BOX.volume)


@pytest.mark.parametrize(("kind", "missing"), [("ply", 2), ("glb", 0)])
def test_a_point_cloud_keeps_the_points_that_were_measured(kind, missing, read):
    cloud = trimesh.PointCloud(np.vstack([BOX.vertices, np.full((missing, 3), np.nan)]))
    shape = read(f"cloud.{kind}", cloud.export(file_type=kind), up="z")
    np.testing.assert_array_equal(shape.vertices, BOX.vertices)
    assert shape.faces.shape == (0, 3)


@pytest.mark.parametrize("name", sorted(BOX_FILES.keys() - {"box.obj"}))
def test_a_file_that_is_cut_short_is_refused(name, read):
    with pytest.raises(UnreadableItem):
        read(name, BOX_FILES[name][:-20])


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.ply", b"", "the file is empty"),
        ("a.off", "OFF\n0 0 0\n", "no geometry"),
        ("a.obj", "just some words", "no geometry"),
        ("a.off", "OFF\n3 1 0\n0 0 0\n1 0 0\nnan 1 0\n3 0 1 2", "no geometry"),
        ("a.off", f"OFF\n5 1 0\n{HOUSE}3 0 1 5", "vertex that is not there"),
        ("a.off", f"OFF\n5 1 0\n{HOUSE}3 0 1 -1", "vertex that is not there"),
        ("a.off", f"OFF\n5 1 0\n{HOUSE}999999999 0 1 2", "lacks some of its corners"),
        ("a.off", "<html>", "no OFF header"),
        ("a.glb", edited_glb(lambda s: s["buffers"][0].update(uri="box.off")), "another file"),
        (
            "a.glb",
            edited_glb(lambda s: s.update(extensionsRequired=["KHR_draco_mesh_compression"])),
            "compressed",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_an_unusable_file_gives_its_reason(name, content, reason, read):
    with pytest.raises(UnreadableItem, match=reason):
        read(name, content)


def test_a_missing_file_gives_its_reason(tmp_path):
    with pytest.raises(UnreadableItem, match="No such file"):
        read_shape(DiskFile(str(tmp_path / "absent.off")), ".off")


@pytest.mark.parametrize("name", BOX_FILES)
@pytest.mark.parametrize("limit", ["MAX_FACES", "MAX_VERTICES", "MAX_FILE_BYTES"])
def test_an_oversized_file_is_refused_before_parsing(name, limit, read, monkeypatch):
    monkeypatch.setattr(meshes, limit, 7)
    monkeypatch.setattr(mesh_sizes, "CHUNK_BYTES", 16)
    monkeypatch.delattr(meshes, "_TEXT_PARSERS")
    with pytest.raises(UnreadableItem, match=r"it has (12 faces|(8|36) vert|.* bytes).*limit is 7"):
        read(name, BOX_FILES[name])


def test_each_placement_of_a_part_counts_toward_the_limit(read, monkeypatch):
    monkeypatch.setattr(meshes, "MAX_FACES", 100)
    with pytest.raises(UnreadableItem, match="it has 120 faces"):
        read("many.glb", edited_glb(lambda scene: scene["nodes"].extend([{"mesh": 0}] * 9)))


@quick
@given(st.sampled_from(list(BOX_FILES)), st.floats(0, 1), st.binary(min_size=1, max_size=4))
def test_damage_anywhere_gives_a_picture_or_a_reason(read, name, share, noise):
    content = BOX_FILES[name]
    at = int(share * len(content))
    with suppress(UnreadableItem):
        shape = read(name, content[:at] + noise + content[at + len(noise) :])
        assert render_views(shape, RenderSettings(views=1), size=8).shape == (1, 8, 8, 3)


def first_primitive(scene):
    return scene["meshes"][0]["primitives"][0]


def positions(scene):
    return scene["accessors"][first_primitive(scene)["attributes"]["POSITION"]]


@pytest.mark.parametrize(
    ("edit", "feature"),
    [
        (lambda scene: first_primitive(scene).update(mode=6), "triangle fans"),
        (lambda scene: positions(scene).update(sparse={"count": 1}), "sparse accessors"),
        (lambda scene: positions(scene).update(normalized=True), "quantised positions"),
        (
            lambda scene: scene["nodes"][-1].update(extensions={"EXT_mesh_gpu_instancing": {}}),
            "instancing",
        ),
    ],
)
def test_glb_geometry_that_would_be_lost_is_refused_by_name(read, edit, feature):
    with pytest.raises(UnreadableItem, match=feature):
        read("a.glb", edited_glb(edit))


def test_ply_strips_are_not_taken_for_a_point_cloud(read):
    header = "ply\nformat ascii 1.0\nelement vertex 5\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += "element tristrips 1\nproperty list int int vertex_indices\nend_header\n"
    with pytest.raises(UnreadableItem, match="tristrips"):
        read("a.ply", header + HOUSE + "5 0 1 4 2 3\n")


def test_an_stl_of_two_solids_is_read_whole_or_not_at_all(read):
    solid = BOX_FILES["text.stl"] + b"\n"
    assert len(read("a.stl", solid * 2).faces) == 24
    with pytest.raises(UnreadableItem, match="cut short"):
        read("a.stl", solid + solid[: len(solid) // 2])
