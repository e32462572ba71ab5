"""Small collections with a known answer, tiny networks, and a way to run the command."""

import contextlib
import csv
import io
import json
import sys
from dataclasses import dataclass
from unittest import mock

import numpy as np
import timm
import torch
import trimesh
from PIL import Image, ImageDraw
from torch import nn

import rootshift
from rootshift.cli import main
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.runtime import Runtime
from rootshift.engine.fetching import for_each
from rootshift.engine.scaling import with_scales

CPU = Runtime(torch.device("cpu"))
COLOURS = {"blue": (30, 60, 220), "green": (30, 190, 60), "red": (220, 40, 30)}
SHAPES = {
    "pillar": lambda size: trimesh.creation.box((0.3 * size, 0.3, 2)),
    "ball": lambda size: trimesh.creation.icosphere(1).apply_scale((size, 1, 1)),
}


def scene(random, colour=None, size=(64, 64)):
    """A disc of a class's colour on a cluttered background. No two are alike."""
    grey = random.integers(70, 190, (6, 6, 1)) + random.integers(-12, 12, (6, 6, 3))
    image = Image.fromarray(grey.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)
    if colour:
        x, y = random.uniform(0.05, 0.45, 2) * size
        box = (x, y, x + size[0] / 2, y + size[1] / 2)
        ImageDraw.Draw(image).ellipse(box, fill=COLOURS[colour])
    return image


def darkened(image):
    return image.point(lambda value: int(0.85 * value))


def write_collection(folder, a_class, seed, change=None):
    random = np.random.default_rng(seed)
    for name in COLOURS:
        (folder / name).mkdir(parents=True)
        for number in range(a_class):
            image = scene(random, name)
            (change(image) if change else image).save(folder / name / f"{number:02d}.png")
    return folder


def glyphs(a_class, seed, *, negative=False):
    """Dark strokes on white, and their classes. `negative` makes them pale on a dark colour."""
    strokes = {
        "cross": [(8, 8, 56, 56), (8, 56, 56, 8)],
        "plus": [(32, 6, 32, 58), (6, 32, 58, 32)],
        "rails": [(8, 20, 56, 20), (8, 44, 56, 44)],
    }
    random, images, labels = np.random.default_rng(seed), [], [*strokes] * a_class
    for label in labels:
        paper, ink = (tuple(random.integers(low, low + 60, 3)) for low in (195, 0))
        image = Image.new("RGB", (64, 64), ink if negative else paper)
        for stroke in strokes[label]:
            ends = (stroke + random.integers(-4, 5, 4)).tolist()
            ImageDraw.Draw(image).line(ends, paper if negative else ink, width=5)
        images.append(image)
    return images, labels


def write_shapes(folder, count, suffix, seed):
    random = np.random.default_rng(seed)
    for name, make in SHAPES.items():
        (folder / name).mkdir(parents=True)
        for number in range(count):
            make(random.uniform(0.8, 1.2)).export(folder / name / f"{number}.{suffix}")
    return folder


def tiny_network(seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return nn.Sequential(
            *(nn.Conv2d(3, 8, 3, 2, 1), nn.ReLU()),
            *(nn.Conv2d(8, 12, 3, 1, 1), nn.BatchNorm2d(12), nn.ReLU()),
            *(nn.Conv2d(12, 16, 3, 2, 1), nn.ReLU()),
            *(nn.AdaptiveAvgPool2d(1), nn.Flatten()),
        )


def normalised(folder, size=32):
    """A folder's images and class indices, prepared without rootshift."""
    files = sorted(folder.glob("*/*.png"))
    pixels = np.stack([Image.open(file).resize((size, size)) for file in files]) / 255
    images = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    labels = [sorted(COLOURS).index(file.parent.name) for file in files]
    return torch.tensor(images).float().permute(0, 3, 1, 2), torch.tensor(labels)


def trained_on_colours(folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network = timm.create_model("test_resnet", num_classes=len(COLOURS))
    images, labels = normalised(folder)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    for _ in range(40):
        nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
    return network.eval()


def tiny_backbone(size=64):
    return rootshift.Backbone(tiny_network(), size=size)


def pictures(collection):
    """`[items, H, W, 3]`, by the scale that the items have."""
    return np.stack(for_each(lambda item: item.picture(Preprocessing()), collection.items)).astype(
        int
    )


def pixels_of(data, **options):
    return pictures(*with_scales(rootshift.open_collection(data, **options)))


def encoded(image, kind="PNG"):
    image.save(stream := io.BytesIO(), kind)
    return stream.getvalue()


def write_files(root, *names):
    """A tiny image under each name, whatever its suffix."""
    for number, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (4, 4), number % 256).save(root / name, "PNG")
    return root


def labels_by_name(data, **options):
    collection = rootshift.open_collection(data, **options)
    return dict(zip((item.name for item in collection.items), collection.labels, strict=True))


def read_csv(file):
    with file.open(encoding="utf-8", newline="") as stream:
        return list(csv.DictReader(stream))


@dataclass
class Outcome:
    code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.code == 0, self.stderr
        return json.loads(self.stdout)

    def assert_refused(self, *words):
        assert (self.code, self.stdout) == (2, "")
        assert self.stderr.count("\n") == 1
        for word in words:
            assert str(word) in self.stderr


def run(*arguments):
    """Run the command in this process, which spares each test the import of torch."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        mock.patch.object(sys, "argv", ["rootshift", *map(str, arguments)]),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            code = stop.code
    return Outcome(code, *(stream.buffer.getvalue().decode() for stream in (out, err)))
