"""Decoding an image, however it was saved, to upright 8-bit RGB."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps, UnidentifiedImageError

from rootshift.errors import RootshiftError, UnreadableItem, import_extra

# Pillow itself refuses at about this size, before decoding.
MAX_PIXELS = 175_000_000

HEIC_SUFFIXES = frozenset({".heic", ".heif"})
IMAGE_SUFFIXES = HEIC_SUFFIXES | frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}
    | {".jp2", ".ppm", ".pgm", ".pbm"}
)

# Naming the formats keeps Pillow from those that start other programs, such as EPS.
_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM"]
_DEEP_MODES = frozenset({"I;16", "I;16L", "I;16B", "I;16N", "I", "F"})
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 1_000_000} megapixels"

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# Pillow warns from 89 megapixels on. Those photos are within our limit.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


@contextmanager
def opened_image(path: Path) -> Iterator[Image.Image]:
    """Open a file by its content. Any failure to decode it becomes `UnreadableItem`."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableItem(f"{image.width} x {image.height} px is {_TOO_LARGE}")
            yield image
    except UnreadableItem:
        raise
    except Image.DecompressionBombError:
        raise UnreadableItem(_TOO_LARGE) from None
    except UnidentifiedImageError:
        raise UnreadableItem(_why_unidentified(path)) from None
    except Exception as error:  # Pillow's decoders raise many kinds for a damaged file.
        raise UnreadableItem(getattr(error, "strerror", None) or f"damaged: {error}") from error


def to_rgb(image: Image.Image, *, white_level: float) -> Image.Image:
    """Turn upright, scale deep pixels so that `white_level` is white, and flatten on white."""
    image.load()
    if image.getexif():
        image = ImageOps.exif_transpose(image)
    if image.mode in _DEEP_MODES:
        image = Image.fromarray(_to_8_bits(np.asarray(image), white_level))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def resize_all(pixels: NDArray[np.uint8], size: tuple[int, int]) -> NDArray[np.uint8]:
    """Resize `[images, H, W, 3]` to a width and a height."""
    return np.stack([np.asarray(Image.fromarray(image).resize(size)) for image in pixels])


def deep_peak(image: Image.Image) -> float | None:
    """The largest value of an image with more than 8 bits a channel; None for any other."""
    return float(np.nanmax(np.asarray(image))) if image.mode in _DEEP_MODES else None


def array_to_image(array: NDArray[Any], *, white_level: float) -> Image.Image:
    """Read `[H, W]`, `[H, W, C]` or `[C, H, W]` pixels, where `white_level` is white."""
    channel_counts = (1, 3, 4)
    if array.ndim == 3 and array.shape[-1] not in channel_counts:
        array = np.moveaxis(array, 0, -1)
    if not array.size or not (
        array.ndim == 2 or (array.ndim == 3 and array.shape[-1] in channel_counts)
    ):
        raise UnreadableItem(f"an array of shape {array.shape} is not an image")
    if array.dtype != np.uint8:
        array = _to_8_bits(array, white_level)
    return Image.fromarray(array[..., 0] if array.shape[2:] == (1,) else array)


def _to_8_bits(values: NDArray[Any], white_level: float) -> NDArray[np.uint8]:
    if not np.isfinite(values).all():
        raise UnreadableItem("has pixels that are NaN or infinite")
    scaled = np.rint(values.astype(np.float32) * (255 / white_level))
    if scaled.min() < 0 or scaled.max() > 255:
        raise UnreadableItem(
            f"has values from {values.min():g} to {values.max():g}, but pixels are expected "
            f"between 0 and {white_level:g}, without normalisation"
        )
    return scaled.astype(np.uint8)


def _why_unidentified(path: Path) -> str:
    if path.stat().st_size == 0:
        return "empty file"
    if path.suffix.lower() in HEIC_SUFFIXES:
        try:
            import_extra("pillow_heif", extra="heic", purpose="reading HEIC")
        except RootshiftError as error:
            return str(error)
    return "not an image"
