"""Decoding an image, however it was saved, to upright 8-bit RGB."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError

from rootshift.aliases import Pixels
from rootshift.data.files import File, failing_as_unreadable
from rootshift.data.pixels.dicom import is_dicom, read_dicom
from rootshift.data.pixels.rasters import Raster, check_size
from rootshift.data.pixels.scale import PixelScale, Span
from rootshift.data.pixels.tiff import TIFF_SIGNATURES, read_tiff
from rootshift.errors import UnreadableItem, import_extra

JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif"})
IMAGE_SUFFIXES = JPEG_SUFFIXES | frozenset(
    {".png", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic", ".heif", ".jp2"}
    | {".ppm", ".pgm", ".pbm", ".dcm", ".dicom"}
)

# Naming the formats keeps Pillow from those that start other programs, such as EPS.
_FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "JPEG2000", "PPM"]
_JPEG_FORMATS = ("JPEG", "MPO")  # A phone's JPEG is an MPO when it carries a preview.
_DEEP_MODES = frozenset({"I;16", "I;16L", "I;16B", "I;16N", "I", "F"})
_HEAD_BYTES = 4096
_PNG_SIGNATURE, _PNG_DEPTH_AT = b"\x89PNG", 24
_HEIC_BRANDS = (b"ftyphei", b"ftyphev", b"ftypmif1")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_NEARLY_WHITE = 240

with suppress(ImportError):
    import pillow_heif

    pillow_heif.register_heif_opener()
    _FORMATS.append("HEIF")

# A Pillow image may not have been decoded yet.
Decoded = Image.Image | Raster


class Facts(NamedTuple):
    """What must be known of an image before any is turned into a picture."""

    is_raster: bool = False  # Whether a `PixelScale` bears on it.
    span: Span | None = None
    pages: int = 1


class _PillowSettings:
    """Pillow's limits are globals. Ours hold while any thread decodes, and then the caller's."""

    _OURS = (
        (ImageFile, "LOAD_TRUNCATED_IMAGES", False),
        (Image, "MAX_IMAGE_PIXELS", None),  # `check_size` does that.
        (PngImagePlugin, "MAX_TEXT_CHUNK", 2**26),  # It covers the colour profile too.
    )

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._callers = [(home, name, getattr(home, name)) for home, name, _ in self._OURS]
                for setting in self._OURS:
                    setattr(*setting)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                for setting in self._callers:
                    setattr(*setting)


_pillow_settings = _PillowSettings()


@contextmanager
def opened_image(file: File, scale: PixelScale) -> Iterator[Decoded]:
    """Open a file by its content. Any failure to decode it becomes `UnreadableItem`."""
    with failing_as_unreadable(), _pillow_settings, file.open() as stream:
        head = _head(stream)
        if is_dicom(head):
            yield read_dicom(stream)
        elif head.startswith(TIFF_SIGNATURES) and (
            raster := read_tiff(stream, has_chosen_bands=bool(scale.bands))
        ):
            yield raster
        else:
            image = _open_with_pillow(stream, head)
            yield _read_deep_png(image, stream) if _is_deep_png(head) else as_decoded(image)


def check_is_image(file: File) -> None:
    """From its header alone. Raises `UnreadableItem`."""
    with failing_as_unreadable(), _pillow_settings, file.open() as stream:
        head = _head(stream)
        if not (is_dicom(head) or head.startswith(TIFF_SIGNATURES)):
            _open_with_pillow(stream, head)


def upright_size(file: File) -> tuple[int, int]:
    """The width and the height, for most formats without decoding. Raises `UnreadableItem`."""
    with opened_image(file, PixelScale()) as image:
        if isinstance(image, Image.Image) and image.format == "TIFF":
            image.load()
        width, height = image.size if isinstance(image, Image.Image) else image.values.shape[1::-1]
        # Pillow would decode a whole PNG in search of EXIF that it hardly ever has.
        is_plain = getattr(image, "format", None) == "PNG" and "exif" not in getattr(
            image, "info", ()
        )
        return (height, width) if not is_plain and orientation_of(image) > 4 else (width, height)


def file_facts(file: File, scale: PixelScale) -> Facts:
    with failing_as_unreadable(), file.open() as stream:
        head = _head(stream)
    if head.startswith(_PNG_SIGNATURE) and not _is_deep_png(head) and b"acTL" not in head:
        return Facts()  # Several times quicker than opening it. An animation has that chunk.
    with opened_image(file, scale) as image:
        return facts_of(image, scale)


def facts_of(image: Decoded, scale: PixelScale) -> Facts:
    if isinstance(image, Raster):
        return Facts(True, image.span(scale.bands), image.pages)
    return Facts(pages=1 if image.format in _JPEG_FORMATS else getattr(image, "n_frames", 1))


def as_decoded(image: Image.Image) -> Decoded:
    """Pillow would clip deep values when it converts them."""
    if image.mode not in _DEEP_MODES:
        return image
    values = np.asarray(image)
    if image.format == "PPM" and image.mode == "I":  # Pillow has stretched it to 16 bits.
        values = values.astype(np.uint16)
    return Raster.from_array(values, orientation=orientation_of(image))


def to_rgb(decoded: Decoded, scale: PixelScale, *, least_side: int | None = None) -> Image.Image:
    """Upright and opaque. A large image is halved up to three times, down to `least_side`."""
    image = decoded.picture(scale) if isinstance(decoded, Raster) else decoded
    factor = next((f for f in (8, 4, 2) if least_side and min(image.size) >= f * least_side), 1)
    if factor > 1 and image.format in _JPEG_FORMATS:
        # A JPEG decodes several times faster at a fraction of its size. It then gives nearly the
        # block means that `reduce` gives for any other format.
        is_drafted = image.draft(None, (image.width // factor, image.height // factor))
        factor = 1 if is_drafted else factor
    image.load()
    if image.has_transparency_data:
        image = _flattened(image.convert("RGBA"))
    image = image if image.mode == "RGB" else image.convert("RGB")
    image = image.reduce(factor) if factor > 1 else image
    return upright(image, orientation_of(decoded))


def orientation_of(image: Decoded) -> int:
    """As in EXIF. Ask once the image is loaded, since Pillow turns a TIFF upright by itself."""
    if isinstance(image, Raster):
        return image.orientation
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # Viewers show a picture whose EXIF is broken, in whatever way.
        return 1


def upright(image: Image.Image, orientation: int) -> Image.Image:
    return image.transpose(_UPRIGHT[orientation]) if orientation in _UPRIGHT else image


def fitted(image: Image.Image, side: int) -> Image.Image:
    return image.resize(fitted_size(image.size, side))


def fitted_size(size: tuple[int, int], side: int) -> tuple[int, int]:
    """The same proportions, with a long side of this length. The short one keeps a pixel."""
    width, height = (max(round(side * length / max(size)), 1) for length in size)
    return width, height


def resize_all(pixels: Pixels, size: tuple[int, int]) -> Pixels:
    """Resize `[images, H, W, 3]` to a width and a height."""
    return np.stack([np.asarray(Image.fromarray(image).resize(size)) for image in pixels])


def _head(stream: BinaryIO) -> bytes:
    head = stream.read(_HEAD_BYTES)
    stream.seek(0)
    return head


def _open_with_pillow(stream: BinaryIO, head: bytes) -> Image.Image:
    if not head:
        raise UnreadableItem("empty file")
    try:
        image = Image.open(stream, formats=_FORMATS)
    except UnidentifiedImageError:
        if head[4:].startswith(_HEIC_BRANDS):
            import_extra("pillow_heif", extra="heic", purpose="reading HEIC")
        raise UnreadableItem("not an image") from None
    check_size(*image.size)
    return image


def _is_deep_png(head: bytes) -> bool:
    return head.startswith(_PNG_SIGNATURE) and head[_PNG_DEPTH_AT:].startswith(b"\x10")


def _read_deep_png(image: Image.Image, stream: BinaryIO) -> Raster:
    """In colour, Pillow keeps only the high byte of each value."""
    from imagecodecs import png_decode

    image.load()  # It checks that the file is whole, and finds EXIF that follows the pixels.
    stream.seek(0)
    values = np.asarray(image) if image.mode in _DEEP_MODES else png_decode(stream.read())
    values = np.atleast_3d(values)
    count = values.shape[-1]
    return Raster(values, count >= 3, count in (2, 4), orientation=orientation_of(image))


def _flattened(image: Image.Image) -> Image.Image:
    """On white, unless nothing would show. A white icon goes on black."""
    on_white = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image)
    if np.asarray(on_white).min() < _NEARLY_WHITE or not image.getbbox():
        return on_white
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image)
