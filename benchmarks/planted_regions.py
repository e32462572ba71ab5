"""Collections with a known answer: a change in a known region, or bursts of near copies."""

import io
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter

SIZE = 256
KINDS = {"stamp": 40, "noise": 96, "tint": 96, "blur": 96}


def photos(folder: Path, count: int, seed: int) -> list[Image.Image]:
    files = sorted(folder.rglob("*.jpg"))
    chosen = np.random.default_rng(seed).permutation(len(files))[:count]
    return [Image.open(files[row]).convert("RGB").resize((SIZE, SIZE)) for row in chosen]


def plant(photo: Image.Image, kind: str, random: np.random.Generator):
    """The photo with one square changed, and the square as a mask."""
    side = KINDS[kind]
    left, top = (int(corner) for corner in random.integers(0, SIZE - side + 1, 2))
    box = (left, top, left + side, top + side)
    region = photo.crop(box)
    if kind == "stamp":
        region = Image.new("RGB", region.size, (200, 30, 30))
        ImageDraw.Draw(region).text((5, 9), "OK", fill="white", font_size=20)
    elif kind == "noise":
        region = _clipped(np.asarray(region) + random.normal(0, 20, (side, side, 3)))
    elif kind == "tint":
        region = _clipped(np.asarray(region) * np.array([1.15, 1.0, 0.8]))
    else:
        region = photo.filter(ImageFilter.GaussianBlur(3)).crop(box)
    changed = photo.copy()
    changed.paste(region, box)
    mask = np.zeros((SIZE, SIZE), bool)
    mask[top : top + side, left : left + side] = True
    return changed, mask


def near_copy(photo: Image.Image, random: np.random.Generator) -> Image.Image:
    """The next frame of a hand-held burst: moved, turned, re-exposed, noisy and re-encoded."""
    margins = random.uniform(0, 0.05, 4) * SIZE
    box = (margins[0], margins[1], SIZE - margins[2], SIZE - margins[3])
    frame = photo.rotate(random.uniform(-2, 2), Image.Resampling.BILINEAR, fillcolor="gray")
    frame = frame.resize((SIZE, SIZE), box=box)
    frame = ImageEnhance.Brightness(frame).enhance(random.uniform(0.92, 1.08))
    frame = _clipped(np.asarray(frame) + random.normal(0, 3, (SIZE, SIZE, 3)))
    encoded = io.BytesIO()
    frame.save(encoded, "JPEG", quality=int(random.integers(75, 95)))
    return Image.open(encoded).convert("RGB")


def _clipped(values: np.ndarray) -> Image.Image:
    return Image.fromarray(values.clip(0, 255).astype(np.uint8))
