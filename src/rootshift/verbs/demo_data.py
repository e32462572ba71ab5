"""The demo's collections: scikit-learn's real digits, clean and as if photographed, and shapes."""

from pathlib import Path

import numpy as np
import trimesh
from PIL import Image, ImageFilter
from sklearn.datasets import load_digits

from rootshift.aliases import Floats

_SIZE = 128
_A_CLASS = 15
_PAPER = np.array([235, 222, 195])
_INK = np.array([30, 30, 60])


def write_demo_data(folder: Path, *, seed: int) -> None:
    random, digits = np.random.default_rng(seed), load_digits()
    for digit in range(10):
        drawings = random.permutation(digits.images[digits.target == digit])[: 2 * _A_CLASS]
        for number, drawing in enumerate(drawings):
            is_clean = number < _A_CLASS
            path = folder / ("clean" if is_clean else "photographed") / str(digit) / f"{number}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            ink = _ink(drawing)
            (_clean(ink) if is_clean else _photographed(ink, random)).save(path)
    makers = {
        "box": lambda a, b: trimesh.creation.box((a, b, 1)),
        "cone": lambda a, b: trimesh.creation.cone(a / 2, b),
        "ring": lambda a, b: trimesh.creation.torus(a, b / 4),
    }
    for name, make in makers.items():
        (folder / "shapes" / name).mkdir(parents=True)
        for number in range(2):
            make(*random.uniform(0.7, 1.3, 2)).export(folder / "shapes" / name / f"{number}.stl")


def _ink(drawing: Floats) -> Floats:
    """How much ink covers each pixel, in 0..1, from an 8 x 8 drawing in 0..16."""
    small = Image.fromarray(np.pad(drawing / 16, 2).astype(np.float32))
    large = np.asarray(small.resize((_SIZE, _SIZE), Image.Resampling.BICUBIC))
    return np.clip((large - 0.35) * 6, 0, 1)[..., None]


def _clean(ink: Floats) -> Image.Image:
    return Image.fromarray(np.repeat(255 - 235 * ink, 3, axis=2).astype(np.uint8))


def _photographed(ink: Floats, random: np.random.Generator) -> Image.Image:
    """Blue ink on yellow paper, under uneven light, and out of focus."""
    slope = np.linspace(-1, 1, _SIZE) * random.uniform(-0.15, 0.15, (2, 1))
    light = (random.uniform(0.8, 1) + slope[0][:, None] + slope[1])[..., None]
    page = Image.fromarray((light * (_PAPER + (_INK - _PAPER) * ink)).clip(0, 255).astype(np.uint8))
    return page.filter(ImageFilter.GaussianBlur(random.uniform(0.6, 1.2)))
