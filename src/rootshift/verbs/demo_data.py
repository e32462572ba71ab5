"""The demo's inputs: scikit-learn's digits, clean and as if photographed, a model, and shapes."""

from pathlib import Path

import numpy as np
import torch
import trimesh
from PIL import Image, ImageFilter
from sklearn.datasets import load_digits
from torch import nn

from rootshift.aliases import Floats
from rootshift.classifier.description import Classifier
from rootshift.encoders.backbones import SMALL_NETWORK, untrained_network
from rootshift.encoders.descriptors import SmallNetworkFeatures
from rootshift.isolation import isolated, seeded

_SIZE = 128
_A_CLASS = 15
_TRAINING_STEPS = 40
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


@isolated
def train_demo_classifier(clean: Path, *, seed: int) -> Classifier:
    """What a user might have: a small network that has only ever seen the clean digits."""
    files, size = sorted(clean.glob("*/*.png")), SmallNetworkFeatures.SIZE
    pixels = np.stack([np.asarray(Image.open(file).resize((size, size))) for file in files])
    images = torch.from_numpy(pixels).movedim(-1, 1) / 255
    labels = torch.tensor([int(file.parent.name) for file in files])
    with seeded(seed):
        features = untrained_network(SMALL_NETWORK, size)
        network = nn.Sequential(features, nn.Linear(SmallNetworkFeatures.width, 10))
    optimiser = torch.optim.AdamW(network.parameters(), 3e-3)
    for _ in range(_TRAINING_STEPS):
        nn.functional.cross_entropy(network(images), labels).backward()
        optimiser.step()
        optimiser.zero_grad()
    return Classifier(network, size=size, mean=0, std=1, classes=[*"0123456789"])


def _ink(drawing: Floats) -> Floats:
    """How much ink covers each pixel, in 0..1, from an 8 x 8 drawing in 0..16."""
    small = Image.fromarray(np.pad(drawing / 16, 2).astype(np.float32))
    large = np.asarray(small.resize((_SIZE, _SIZE), Image.Resampling.BICUBIC))
    return np.clip((large - 0.35) * 6, 0, 1)[..., None]


def _clean(ink: Floats) -> Image.Image:
    return Image.fromarray(np.repeat(255 - 235 * ink, 3, axis=2).astype(np.uint8))


def _photographed(ink: Floats, random: np.random.Generator) -> Image.Image:
    """Blue ink on yellow paper, under uneven light, and out of focus."""
    slopes = np.outer(random.uniform(-0.15, 0.15, 2), np.linspace(-1, 1, _SIZE))
    light = random.uniform(0.8, 1) + slopes[0, :, None, None] + slopes[1, :, None]
    page = Image.fromarray((light * (_PAPER + (_INK - _PAPER) * ink)).clip(0, 255).astype(np.uint8))
    return page.filter(ImageFilter.GaussianBlur(random.uniform(0.6, 1.2)))
