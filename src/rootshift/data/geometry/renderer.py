"""Phong-shaded views of a shape, with no display, GPU or system GL."""

import numpy as np
from PIL import Image

from rootshift.aliases import Floats, Pixels
from rootshift.data.geometry.meshes import Shape
from rootshift.data.geometry.rasteriser import WHITE, rasterise
from rootshift.data.geometry.render_settings import RenderSettings
from rootshift.data.geometry.surfaces import surface_of


def render_views(shape: Shape, settings: RenderSettings, *, size: int = 224) -> Pixels:
    """Grey views on white, [views, size, size, 3]. Calls share no state, so threads are safe."""
    surface = surface_of(shape)
    vertices = framed(surface.vertices, settings)
    # Depth only orders the faces, so it takes a scale of its own.
    scale = np.array([[1], [1], [1 / np.linalg.norm(vertices, axis=0).max()]])
    views = np.empty((settings.views, size, size, 3), dtype=np.uint8)
    for view, camera in zip(views, cameras(settings), strict=True):
        greys = _phong(camera @ surface.normals, settings)
        samples = rasterise(
            (scale * camera) @ vertices, surface.faces, greys, side=size * settings.supersampling
        )
        grey = np.asarray(Image.fromarray(samples).reduce(settings.supersampling))
        view[..., 0] = view[..., 1] = view[..., 2] = grey
    return views


def cameras(settings: RenderSettings) -> Floats:
    """[views, 3, 3]: each camera's right, up and backward axes. The first looks along +y."""
    azimuth = np.linspace(0, 2 * np.pi, settings.views, endpoint=False)
    elevation = np.radians(settings.elevation)
    right = np.stack([np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)], axis=1)
    above = np.array([0, 0, 1])
    backward = np.cos(elevation) * np.cross(right, above) + np.sin(elevation) * above
    return np.stack([right, np.cross(backward, right), backward], axis=1)


def framed(vertices: Floats, settings: RenderSettings) -> Floats:
    """Raise and scale `vertices` [3, V] to fit -1..1 in a view from any azimuth."""
    elevation = np.radians(settings.elevation)
    radius = np.hypot(vertices[0], vertices[1])
    # As the shape turns, a vertex swings up and down the picture by this much.
    swing = radius * abs(np.sin(elevation))
    height = vertices[2] * np.cos(elevation)
    top, bottom = (height + swing).max(), (height - swing).min()
    middle = np.array([[0], [0], [(top + bottom) / 2 / np.cos(elevation)]])
    return (vertices - middle) * (settings.fill / max(radius.max(), (top - bottom) / 2))


def _phong(normals: Floats, settings: RenderSettings) -> Pixels:
    """The grey level of faces with these `normals` [3, F], given in the camera's axes."""
    azimuth, elevation = np.radians([settings.light_azimuth, settings.light_elevation])
    level = np.cos(elevation)
    light = np.array([level * np.sin(azimuth), np.sin(elevation), level * np.cos(azimuth)])
    # The side that faces the eye is the one that is lit.
    incidence = np.maximum(np.sign(normals[2]) * (light @ normals), 0)
    reflection_to_eye = np.maximum(2 * incidence * np.abs(normals[2]) - light[2], 0)
    brightness = (
        settings.ambient
        + settings.diffuse * incidence
        + settings.specular * reflection_to_eye**settings.shininess
    )
    return np.rint(WHITE * np.clip(brightness, 0, 1)).astype(np.uint8)
