"""Pixel values as a file or an array holds them, and turning them into a picture."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rootshift.data.pixels.scale import (
    FULL_16_BITS,
    Numbers,
    PixelScale,
    Span,
    Window,
    find_window,
    why_in_doubt,
)
from rootshift.errors import UnreadableItem

MAX_PIXELS = 175_000_000
_USUAL_BAND_COUNTS = (1, 3, 4)
_8_BITS_IN_16 = 257


@dataclass(frozen=True)
class Raster:
    values: NDArray[Any]  # [H, W, bands]
    is_colour: bool = False  # The first three bands are red, green and blue.
    has_alpha: bool = False  # The last band is opacity.
    is_negative: bool = False  # The lowest value is white.
    stated: Window | None = None  # By the file itself.
    orientation: int = 1  # As in EXIF.
    pages: int = 1  # In the file. This is the first.

    @classmethod
    def from_array(cls, array: NDArray[Any], **facts: Any) -> Self:
        """Read `[H, W]`, `[H, W, C]` or `[C, H, W]`."""
        if array.ndim not in (2, 3) or not array.size or array.dtype.kind not in "buif":
            raise UnreadableItem(f"{array.dtype} of shape {array.shape} is not an image")
        values = np.atleast_3d(array)
        first, last = len(values), values.shape[-1]
        if last not in _USUAL_BAND_COUNTS and (first in _USUAL_BAND_COUNTS or first < last):
            values = np.moveaxis(values, 0, -1)
        return cls(values, values.shape[-1] == 3, values.shape[-1] == 4, **facts)

    def span(self, bands: tuple[int, ...] | None) -> Span | None:
        """Of the bands that are shown. None if the raster needs no window but its own."""
        shown = self._shown(bands)[0]
        if self.stated or shown.dtype in (np.uint8, np.bool_):
            return None
        low, high, is_float = float(shown.min()), float(shown.max()), shown.dtype.kind == "f"
        if not np.isfinite([low, high]).all():
            raise UnreadableItem("has pixels that are NaN or infinite")
        if not is_float and high and not high % _8_BITS_IN_16 and not (shown % _8_BITS_IN_16).any():
            high = max(high, FULL_16_BITS)  # 8 bits that were stretched to 16, however dark.
        numbers: Numbers = "float" if is_float else "wide" if shown.itemsize > 2 else "short"
        return Span(low, high, numbers)

    def picture(self, scale: PixelScale) -> Image.Image:
        """In 8 bits, with its alpha band if it has one."""
        shown, alpha = self._shown(scale.bands)
        window = self._window(scale)
        pixels = _to_8_bits(shown, window)
        if self.is_negative:
            pixels = 255 - pixels
        if alpha is not None:
            pixels = np.dstack([pixels, _to_8_bits(alpha, window and Window(0, window.white))])
        return Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)

    def _window(self, scale: PixelScale) -> Window | None:
        span = self.span(scale.bands)
        if span is None:
            is_overruled = scale.window and scale.window.is_chosen and self.values.itemsize > 1
            return scale.window if is_overruled else self.stated
        window = scale.window or find_window(span, beside_8_bit=True)
        if window is None:
            raise UnreadableItem(why_in_doubt(span, None))
        return window

    def _shown(self, bands: tuple[int, ...] | None) -> tuple[NDArray[Any], NDArray[Any] | None]:
        """One band or three, and the alpha band."""
        count = self.values.shape[-1]
        # Three bands that were chosen for the other side must not reorder an RGB image.
        is_rgb = self.is_colour and count == 3
        if bands and max(bands) <= count and not (is_rgb and len(bands) == 3):
            return self.values[..., [band - 1 for band in bands]], None
        colours = count - self.has_alpha
        if colours in (1, 3) or (self.is_colour and not bands):
            alpha = self.values[..., -1] if self.has_alpha else None
            return self.values[..., : min(colours, 3)], alpha
        raise UnreadableItem(
            f"has {count} bands; choose one or three of them with --bands, as in --bands 3,2,1"
        )


def check_size(width: int, height: int, bands: int = 1) -> None:
    if width * height * max(bands / 4, 1) > MAX_PIXELS:
        size = f"{width} x {height} px" + (f" in {bands} bands" if bands > 4 else "")
        raise UnreadableItem(f"{size} is over the limit of {MAX_PIXELS // 10**6} megapixels")


def _to_8_bits(values: NDArray[Any], window: Window | None) -> NDArray[np.uint8]:
    if window is None:
        return values * np.uint8(255) if values.dtype == np.bool_ else values
    scaled = (values.astype(np.float32) - window.black) * (255 / (window.white - window.black))
    return np.rint(scaled.clip(0, 255)).astype(np.uint8)
