import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import numpy as np
import pytest
import trimesh
from scipy.ndimage import binary_erosion
from scipy.spatial.transform import Rotation

from rootshift.data.geometry import rasteriser
from rootshift.data.geometry.meshes import Shape
from rootshift.data.geometry.render_settings import RenderSettings
from rootshift.data.geometry.renderer import render_views
from rootshift.errors import RootshiftError, UnreadableItem

SETTINGS = RenderSettings()
SIZE = 64
NO_FACES = np.empty((0, 3), dtype=int)


def chair():
    parts = [((0, 0, 0), (2, 2, 0.3)), ((0, 0.9, 1), (2, 0.2, 2)), ((0.7, -0.6, -1), (0.3, 0.3, 2))]
    return trimesh.util.concatenate(
        [trimesh.creation.box(extents).apply_translation(centre) for centre, extents in parts]
    )


def shape_of(mesh):
    return Shape(np.asarray(mesh.vertices), np.asarray(mesh.faces))


def cloud_of(mesh, count):
    return Shape(np.asarray(trimesh.sample.sample_surface(mesh, count, seed=0)[0]), NO_FACES)


def views(shape, settings=SETTINGS, size=SIZE):
    return render_views(shape, settings, size=size).astype(int)


def assert_same_to_rounding(one, other):
    assert (np.abs(one - other) > 1).mean() < 1e-4


CHAIR = shape_of(chair())
both_kinds = pytest.mark.parametrize(
    "shape", [CHAIR, cloud_of(chair(), 800)], ids=["mesh", "points"]
)


@pytest.mark.parametrize(
    "settings",
    [
        RenderSettings(views=2),
        RenderSettings(views=1, light_azimuth=60, ambient=0.05, specular=0.35, shininess=6),
    ],
)
def test_a_sphere_follows_the_phong_formula(settings):
    size = 112
    across = ((np.arange(size) + 0.5) * 2 / size - 1) / settings.fill
    x, y = np.meshgrid(across, -across)
    radius = np.hypot(x, y)
    normal = np.dstack([x, y, np.sqrt(np.maximum(1 - radius**2, 0))])
    turn = [-settings.light_elevation, settings.light_azimuth]
    light = Rotation.from_euler("xy", turn, degrees=True).apply([0, 0, 1])
    reflection = 2 * (normal @ light)[..., None] * normal - light
    expected = 255 * (
        settings.ambient
        + settings.diffuse * np.maximum(normal @ light, 0)
        + settings.specular * np.maximum(reflection[..., 2], 0) ** settings.shininess
    )

    for view in views(shape_of(trimesh.creation.icosphere(6)), settings, size):
        error = np.abs(view - expected[..., None])[radius < 0.95]
        assert error.max() < 3
        assert error.mean() < 0.5
        assert (view[radius > 1.02] == 255).all()


@pytest.mark.parametrize("seed", range(4))
def test_the_rasteriser_equals_a_loop_over_triangles(seed, monkeypatch):
    for budget in ("FACES_AT_ONCE", "ROWS_AT_ONCE", "FRAGMENTS_AT_ONCE"):
        monkeypatch.setattr(rasteriser, budget, 17)
    rng, side = np.random.default_rng(seed), 32
    # On the rasteriser's own grid, so that snapping moves nothing.
    vertices = rng.integers(-4096, 4097, size=(3, 90)) / 4096
    faces, greys = rng.permutation(90).reshape(3, 30), rng.integers(255, size=30, dtype=np.uint8)
    across = (np.arange(side) + 0.5) * 2 / side - 1
    samples = np.dstack([*np.meshgrid(across, -across), np.ones((side, side))])
    expected, nearest = np.full((side, side), 255), np.full((side, side), -np.inf)
    for corners, grey in zip(faces.T, greys, strict=True):
        weights = samples @ np.linalg.inv(np.vstack([vertices[:2, corners], np.ones(3)])).T
        depth = weights @ vertices[2, corners]
        visible = (weights >= 0).all(axis=2) & (depth > nearest)
        expected[visible], nearest[visible] = grey, depth[visible]

    np.testing.assert_array_equal(rasteriser.rasterise(vertices, faces, greys, side=side), expected)


def test_no_sample_falls_between_triangles_that_meet_on_it():
    across = np.linspace(-1, 1, 33)  # corners and edges lie exactly on samples
    grid = np.stack([*np.meshgrid(across, across), np.zeros((33, 33))]).reshape(3, -1)
    cells = np.arange(33 * 33).reshape(33, 33)[:-1, :-1].ravel()
    faces = np.hstack([[cells, cells + 1, cells + 34], [cells, cells + 33, cells + 34]])
    greys = np.zeros(faces.shape[1], np.uint8)
    assert not rasteriser.rasterise(grid, faces, greys, side=48).any()


@both_kinds
@pytest.mark.parametrize("steps", [1, 5])
def test_turning_by_a_camera_step_only_shifts_the_views(shape, steps):
    turned = Rotation.from_euler("z", 30 * steps, degrees=True).apply(shape.vertices)
    expected = np.roll(views(shape), steps, axis=0)
    assert_same_to_rounding(views(Shape(turned, shape.faces)), expected)
    assert np.abs(expected - views(shape)).mean() > 1


@both_kinds
@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (1e-6, 0), (1, [4e5, -5e6, 300])])
def test_units_and_origin_change_nothing(shape, scale, offset):
    moved = Shape(shape.vertices * scale + offset, shape.faces)
    assert_same_to_rounding(views(moved), views(shape))


def test_flipped_repeated_and_empty_faces_change_nothing():
    vertices = np.vstack([CHAIR.vertices, CHAIR.vertices, [[0, 0, 3]]])
    twins = CHAIR.faces[:9] + len(CHAIR.vertices)
    faces = np.vstack([CHAIR.faces[::2, ::-1], CHAIR.faces[1::2], twins, [[0, 0, 48]]])
    assert_same_to_rounding(views(Shape(vertices, faces)), views(CHAIR))


@pytest.mark.parametrize("distance", [20, 1e5])
def test_a_stray_speck_changes_nothing(distance):
    speck = trimesh.creation.box([0.1] * 3).apply_translation([distance, 0, distance])
    assert_same_to_rounding(views(shape_of(chair() + speck)), views(CHAIR))


@pytest.mark.parametrize("extents", [(1, 1, 1), (9, 1, 0.1), (0.5, 0.5, 9)])
def test_the_shape_fills_the_picture_and_is_never_cut(extents):
    drawn = (views(shape_of(trimesh.creation.box(extents))) < 255).any(axis=(0, 3))
    assert not drawn[[0, -1]].any()
    assert not drawn[:, [0, -1]].any()
    assert max(np.ptp(np.argwhere(drawn), axis=0)) > 0.9 * SIZE


def test_up_is_up_and_the_camera_is_raised():
    cone = views(shape_of(trimesh.creation.cone(1, 3)))[0, ..., 0] < 255
    assert cone[: SIZE // 2].sum() < cone[SIZE // 2 :].sum() / 2
    disc = views(shape_of(trimesh.creation.cylinder(1, 1e-3)))[0, ..., 0] < 255
    height, width = np.ptp(np.argwhere(disc), axis=0) + 1
    assert height / width == pytest.approx(np.sin(np.radians(30)), abs=0.03)


def test_a_sheet_is_lit_from_both_sides_and_has_smooth_edges():
    sheet = Shape(np.array([[-1.0, 0, 0], [1, 0, 0], [0, 0, 2]]), np.array([[0, 1, 2]]))
    front, back = views(sheet, RenderSettings(views=2))
    assert front.min() == back.min() > 255 * SETTINGS.ambient + 20
    assert len(np.unique(front)) == SETTINGS.supersampling**2 + 1


def test_a_dense_cloud_looks_like_its_surface():
    sphere, settings = trimesh.creation.icosphere(4), RenderSettings(views=1)
    solid, cloud = views(shape_of(sphere), settings), views(cloud_of(sphere, 5000), settings)
    inside = binary_erosion(solid[0, ..., 0] < 255, iterations=2)
    assert np.abs(solid - cloud)[0, inside].mean() < 4


@pytest.mark.parametrize("count", [2, 3, 20])
def test_a_few_points_are_drawn(count):
    assert (views(Shape(np.random.default_rng(0).random((count, 3)), NO_FACES)) < 255).any()


@pytest.mark.parametrize(
    "shape",
    [
        Shape(np.ones((5, 3)), NO_FACES),
        Shape(np.outer([0, 1, 3], [0.1, 0.2, 0.7]), np.array([[0, 1, 2]])),
    ],
)
def test_a_shape_with_nothing_to_see_is_unreadable(shape):
    with pytest.raises(UnreadableItem, match=r"one place|no area"):
        views(shape)


def test_threads_give_the_same_views():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: render_views(CHAIR, SETTINGS), range(4)))
    assert (results[0].shape, results[0].dtype) == ((12, 224, 224, 3), np.uint8)
    assert all(np.array_equal(result, render_views(CHAIR, SETTINGS)) for result in results)


def test_settings_survive_json_and_are_checked():
    assert RenderSettings(**json.loads(json.dumps(asdict(SETTINGS)))) == SETTINGS
    for bad in ({"views": 0}, {"supersampling": 0}, {"fill": 1.5}):
        with pytest.raises(RootshiftError):
            RenderSettings(**bad)
