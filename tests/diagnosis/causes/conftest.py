"""Drawn photos with known masks and classes, and features that need no network."""

from functools import cache

import numpy as np
import pytest
from PIL import Image, ImageDraw

from rootshift.diagnosis.causes import Sample

SIZE = 224
CLASSES = 6
CENTRES = np.random.default_rng(0).normal(size=(CLASSES, 48))


@cache
def _photo(seed, label):
    """A speckled oval on a soft backdrop. Its class sets how red it is."""
    random = np.random.default_rng(seed)
    backdrop = random.normal(175, 8) + random.normal(0, 4, 3) + random.normal(0, 6, (4, 4, 1))
    paint = np.array([90 + 14 * label, 85, 60]) + random.normal(0, 6, 3)
    paint = paint + random.normal(0, 25, (random.integers(9, 16),) * 2 + (1,))
    mask = Image.new("L", (SIZE, SIZE))
    centre, radius = random.uniform(92, 132, 2), random.uniform(48, 62, 2)
    ImageDraw.Draw(mask).ellipse([*(centre - radius), *(centre + radius)], fill=255)
    front, back = (
        Image.fromarray(colors.clip(0, 255).astype(np.uint8)).resize(mask.size, Image.BICUBIC)
        for colors in (paint, backdrop)
    )
    return Image.composite(front, back, mask), mask


def _sample(seed, change=None, *, count=30, labels=None, move=None):
    """`change(photo, mask, random)` edits each photo; `move(image)` edits photo and mask alike."""
    random = np.random.default_rng(seed)
    labels = np.arange(count) % CLASSES if labels is None else np.asarray(labels)
    drawn = [_photo(1000 * seed + row, int(label)) for row, label in enumerate(labels)]
    if move:
        drawn = [(move(photo), move(mask)) for photo, mask in drawn]
    pixels = np.stack([change(photo, mask, random) if change else photo for photo, mask in drawn])
    return Sample(
        pixels=pixels,
        details=pixels[:, 64:160, 64:160],
        pooled=CENTRES[labels] + random.normal(0, 0.5, (len(labels), CENTRES.shape[1])),
        masks=np.stack([mask for _, mask in drawn]) > 127,
        groups=np.arange(len(labels)),
        classes=labels,
    )


@pytest.fixture(scope="session")
def draw_sample():
    return _sample
