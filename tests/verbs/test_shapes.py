from unittest import mock

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import rootshift
from rootshift.encoders.backbones import build_encoder, untrained_network
from tests.support import run, tiny_backbone, write_shapes


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    root = tmp_path_factory.mktemp("shapes")
    pair = (
        write_shapes(root / "cad", 5, "off", seed=0),
        write_shapes(root / "scans", 3, "ply", seed=1),
    )
    (pair[1] / "ball" / "broken.stl").write_bytes(b"")
    return pair


@pytest.mark.parametrize(
    "method",
    [("refine",), *(("network", "--train", p, "--steps", 40) for p in ("head", "last", "all"))],
)
def test_shapes_take_the_same_road_as_images(pair, tiny, tmp_path, method):
    cad, scans = pair
    options = ("--batch-size", 3) if method[1:] else ()
    adapted = run(
        "adapt", *pair, "--out", tmp_path / "m", *tiny, "--method", *method, *options, "--json"
    )
    assert [file["path"] for file in adapted.json["skipped"]] == ["ball/broken.stl"]
    assert run("evaluate", tmp_path / "m", scans, "--gallery", cad, "--json").json["map"] > 0.95
    rootshift.index(cad, tmp_path / "index", model=tmp_path / "m")
    found = rootshift.search(tmp_path / "index", scans / "ball" / "0.ply", html=tmp_path / "a.html")
    assert found.results[0].matches[0].label == "ball"
    assert (tmp_path / "a.html").read_text().count("<img") == 6
    rootshift.render(cad / "pillar" / "0.off", tmp_path / "views")
    one_view = Image.open(next((tmp_path / "views").rglob("view_01.png")))
    assert rootshift.predict(tmp_path / "m", one_view).labels == ["pillar"]


def test_rendered_views_are_the_same_collection_and_one_of_them_finds_its_shape(pair, tmp_path):
    rendering = run("render", pair[0], "--out", tmp_path / "views", "--size", 64, "--json").json
    assert Image.open(rendering["contact_sheet"]).width == 12 * 112
    shapes, views = (
        rootshift.features(f, backbone=tiny_backbone()) for f in (pair[0], tmp_path / "views")
    )
    np.testing.assert_allclose(views.values, shapes.values, atol=1e-6)
    assert views.labels == shapes.labels

    rootshift.index(tmp_path / "views", tmp_path / "index", backbone=tiny_backbone())
    index = rootshift.open_index(tmp_path / "index", module=tiny_backbone().network)
    photo = Image.open(tmp_path / "views" / "pillar" / "0.off" / "view_01.png")
    assert rootshift.search(index, photo).results[0].matches[0].label == "pillar"


def test_a_descriptor_ignores_turns_units_and_origin_but_not_the_up_axis(tmp_path):
    def describe(name, mesh, up=None):
        mesh.export(tmp_path / name)
        shape = rootshift.open_collection(tmp_path / name, up=up)
        return rootshift.features(shape, backbone=tiny_backbone()).values

    turn = trimesh.transformations.rotation_matrix
    mesh = trimesh.creation.box((1, 2, 0.3)) + trimesh.creation.cone(0.4, 1.5).apply_translation(
        (0.3, 0.5, 0)
    )
    original = describe("a.off", mesh)
    moved = mesh.copy().apply_transform(turn(np.pi / 6, (0, 0, 1))).apply_scale(1000)
    np.testing.assert_allclose(
        describe("b.off", moved.apply_translation((1e5, 0, 7))), original, atol=1e-4
    )
    y_up = mesh.copy().apply_transform(turn(-np.pi / 2, (1, 0, 0)))
    np.testing.assert_allclose(describe("c.off", y_up, up="y"), original, atol=1e-4)
    assert not np.allclose(describe("c.off", y_up), original, atol=1e-3)


def test_views_are_rendered_once(pair):
    rootshift.features(pair[0], backbone=tiny_backbone())
    other = rootshift.Backbone(torch.nn.AdaptiveAvgPool2d(2), size=64)
    with mock.patch("rootshift.data.geometry.renderer.render_views", side_effect=AssertionError):
        assert rootshift.features(pair[0], backbone=other).values.shape == (10, 2 * 12)


def test_explain_maps_shapes_by_their_views(pair, tiny_explain, tmp_path):
    summary = run("explain", *pair, "--out", tmp_path, *tiny_explain, "--json").json
    assert (summary["source"]["count"], summary["target"]["count"]) == (10, 6)
    assert np.load(tmp_path / summary["maps"][0]["file"]).shape == (256, 256)


@torch.no_grad()
def test_the_multi_view_alexnet_takes_the_maximum_after_its_convolutions():
    network = untrained_network("alexnet", 64).eval()
    encoder = build_encoder(rootshift.Backbone(network, size=64))
    encoder = encoder.with_spec(stages_per_view=encoder.first_dense_stage)
    views = torch.randn(1, 3, 3, 64, 64)
    expected = network[13:](network[:13](views[0]).amax(dim=0, keepdim=True))
    torch.testing.assert_close(encoder.run(views), expected)
