"""Rendering beside pyrender on OSMesa, and the time for a mesh of a million faces.

pyrender pins a PyOpenGL too old for OSMesa, so install it apart from the project:

    apt-get install libosmesa6
    pip install --no-deps --target PEER pyrender "pyopengl>=3.1.7" "pyglet<2" freetype-py imageio
    PYTHONPATH=PEER python -m benchmarks.rendering DATA

pyrender gets the same triangles, already framed, and the same cameras, in one context that is
kept open. OSMesa has no multisampling, so for smooth edges it too draws larger and averages.
"""

import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import trimesh
from PIL import Image

from benchmarks.common import argument_parser, print_table, seconds
from rootshift.data.files import DiskFile
from rootshift.data.geometry.meshes import read_shape
from rootshift.data.geometry.render_settings import RenderSettings
from rootshift.data.geometry.renderer import cameras, framed, render_views
from rootshift.data.geometry.surfaces import surface_of

SIZE = 224
CAMERA_DISTANCE = 4.0
SPHERE_SUBDIVISIONS = 8  # 1,310,720 faces


class Peer:
    def __init__(self, settings):
        os.environ["PYOPENGL_PLATFORM"] = "osmesa"  # read on import
        import pyrender

        self.pyrender, self.settings = pyrender, settings
        self.renderer = pyrender.OffscreenRenderer(*[SIZE * settings.supersampling] * 2)

    def prepare(self, shape):
        surface = surface_of(shape)
        corners = framed(surface.vertices, self.settings).T[surface.faces.T]
        return corners.reshape(-1, 3), surface.normals.T.repeat(3, axis=0)

    def render(self, corners, normals):
        pyrender = self.pyrender
        scene = pyrender.Scene(bg_color=[1.0, 1.0, 1.0], ambient_light=[0.1, 0.1, 0.1])
        material = pyrender.MetallicRoughnessMaterial(
            baseColorFactor=[0.4, 0.4, 0.4, 1.0], metallicFactor=0.0, doubleSided=True
        )
        scene.add(pyrender.Mesh([pyrender.Primitive(corners, normals, material=material)]))
        eye = scene.add(pyrender.OrthographicCamera(xmag=1, ymag=1, zfar=2 * CAMERA_DISTANCE))
        scene.add(pyrender.DirectionalLight(intensity=2.0), parent_node=eye)
        views = []
        for camera in cameras(self.settings):
            pose = np.eye(4)
            pose[:3] = np.column_stack([*camera, CAMERA_DISTANCE * camera[2]])
            scene.set_pose(eye, pose)
            samples, _ = self.renderer.render(scene)
            views.append(np.asarray(Image.fromarray(samples).reduce(self.settings.supersampling)))
        return np.stack(views)


def compare(name, shapes, settings):
    peer = Peer(settings)
    prepared = [peer.prepare(shape) for shape in shapes]
    peer.render(*prepared[0])  # compiles the shaders
    ours = theirs = 0.0
    overlaps = []
    for shape, arrays in zip(shapes, prepared, strict=True):
        draws = partial(render_views, shape, settings, size=SIZE), partial(peer.render, *arrays)
        a, b = (draw()[..., 0] < 255 for draw in draws)
        overlaps.append((a & b).sum() / (a | b).sum())
        ours += seconds(draws[0]) / len(shapes)
        theirs += seconds(draws[1]) / len(shapes)
    peer.renderer.delete()
    times = [f"{1000 * ours:.1f}", f"{1000 * theirs:.1f}", f"{theirs / ours:.1f}x"]
    return [name, settings.supersampling**2, *times, f"{np.mean(overlaps):.3f}"]


def large_mesh_rows():
    sphere = trimesh.creation.icosphere(SPHERE_SUBDIVISIONS)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sphere.ply")
        sphere.export(path)
        preprocessing = seconds(partial(read_shape, DiskFile(str(path)), path.suffix))
        rendering = seconds(
            partial(
                render_views,
                read_shape(DiskFile(str(path)), path.suffix),
                RenderSettings(),
                size=SIZE,
            )
        )
    yield [f"{len(sphere.faces):,}", f"{preprocessing:.1f}", f"{rendering:.1f}"]


def main():
    parser = argument_parser(__doc__)
    parser.add_argument("--every", type=int, default=5, help="use every nth shape")
    options = parser.parse_args()
    collections = {
        name: [
            read_shape(DiskFile(str(path)), path.suffix)
            for path in sorted((options.data / "shapes" / folder).glob("*/*"))[:: options.every]
        ]
        for name, folder in [("CAD", "cad_train"), ("simulated scans", "scans")]
    }
    default = RenderSettings()
    print(f"Milliseconds for {default.views} views of a shape at {SIZE} px")
    print_table(
        ["Shapes", "Samples a pixel", "rootshift", "pyrender", "Speed", "Silhouette IoU"],
        (
            compare(name, shapes, settings)
            for settings in (default, replace(default, supersampling=1))
            for name, shapes in collections.items()
        ),
    )
    print_table(["Faces", "Seconds to read", "Seconds to render"], large_mesh_rows())


if __name__ == "__main__":
    main()
