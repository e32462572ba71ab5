"""Folders of photos of any number and size, for timing."""

import io
import itertools

import numpy as np
from PIL import Image

LARGE_ORIGINALS = 20


def as_large_photo(file, random):
    """Enlarged to 12 megapixels. Sensor noise gives the file a camera's size."""
    pixels = np.asarray(Image.open(file).resize((4000, 3000)))
    noise = random.integers(0, 7, (3000, 4000, 1), dtype=np.uint8)
    Image.fromarray(np.minimum(pixels, 249) + noise).save(saved := io.BytesIO(), "JPEG", quality=92)
    return saved.getvalue()


def write_photos(domain, folder, count, *, large=False):
    """Distinct files, in a class for every hundred, made from the photos of one domain."""
    classes = sorted(domain.iterdir())[: max(3, count // 100)]
    random = np.random.default_rng(0)
    files = random.permutation(sorted(file for name in classes for file in name.glob("*.jpg")))
    photos = [
        (file.parent.name, as_large_photo(file, random) if large else file.read_bytes())
        for file in files[: LARGE_ORIGINALS if large else count]
    ]
    for number, (name, content) in zip(range(count), itertools.cycle(photos)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        # Bytes after the end of a JPEG make it a new file with the same picture.
        (folder / name / f"{number:05d}.jpg").write_bytes(content + str(number).encode())
    return str(folder)
