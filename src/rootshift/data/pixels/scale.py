"""Which value is black and which is white, in images that are not plain 8-bit pictures.

This is the only place that decides it. Both collections share one window, since a window for each
image would erase a shift in brightness.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

# `wide` is an integer of 32 bits or more. That is numpy's default, and no camera's.
Numbers = Literal["float", "wide", "short"]

FULL_16_BITS = 65535.0
_USUAL_WHITES = (255.0, 1023.0, 4095.0, 16383.0, FULL_16_BITS)
# 10 and 14 bits look just like a dim exposure in 12 and 16, unless some pixel nearly saturates.
_DOUBTFUL_WHITES, _NEARLY = (1023.0, 16383.0), 0.95
_FAINT = 1 / 16  # Pictures that use no more of the window than this come out nearly blank.
_OVERSHOOT = 0.12  # Resampling takes floats a little out of their range.


class Span(NamedTuple):
    """The values that an image holds, or a set of images."""

    low: float
    high: float
    numbers: Numbers

    @classmethod
    def around(cls, spans: Iterable[Span]) -> Span:
        lows, highs, numbers = zip(*spans, strict=True)
        return cls(min(lows), max(highs), numbers[highs.index(max(highs))])

    @property
    def is_signed(self) -> bool:
        return self.low < (-_OVERSHOOT * self.high if self.numbers == "float" else 0)

    @property
    def is_normalised(self) -> bool:
        """As by a training pipeline, if these values are not from a file."""
        return self.numbers == "float" and self.is_signed

    @property
    def is_unit(self) -> bool:
        return self.numbers == "float" and not self.is_signed and self.high <= 1 + _OVERSHOOT


@dataclass(frozen=True)
class Window:
    black: float
    white: float
    numbers: Numbers | None = None  # Of the images that it was found on. None if the user chose it.

    @property
    def is_chosen(self) -> bool:
        return self.numbers is None

    @property
    def is_conventional(self) -> bool:
        """Whether it is 0..1 or 0..255, which say nothing about the sensor."""
        return not self.is_chosen and self.black == 0 and self.white in (1, 255)

    @property
    def is_expected(self) -> bool:
        """Whether the user or any viewer would have chosen it too."""
        return self.is_chosen or (self.black == 0 and self.white in (1, 255, FULL_16_BITS))

    def holds(self, span: Span) -> bool:
        """Values past a sensor's range mean another sensor. Past any other window they clip."""
        if self.is_chosen or self.black or self.white not in (1, *_USUAL_WHITES):
            return True
        return span.is_unit or (not span.is_signed and span.high <= self.white)

    def is_faint(self, span: Span) -> bool:
        used = span.high - (span.low if self.black else 0)
        return 0 < used <= _FAINT * (self.white - self.black)


@dataclass(frozen=True)
class PixelScale:
    """How the values of a collection become 8-bit RGB. A model keeps one for each side."""

    window: Window | None = None
    bands: tuple[int, ...] | None = None  # One or three, counted from 1.

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> PixelScale:
        window, bands = saved["window"], saved["bands"]
        return cls(Window(**window) if window else None, tuple(bands) if bands else None)


def find_window(span: Span, *, beside_8_bit: bool) -> Window | None:
    """None if it is in doubt. That matters only beside 8-bit images, whose scale is fixed."""
    _, high, numbers = span
    if span.is_unit and (beside_8_bit or high <= 1):
        return Window(0, 1, numbers)
    white = next((white for white in _USUAL_WHITES if white >= high), None)
    if span.is_signed or white is None or 0 < high <= _FAINT * 256:
        black = span.low if span.is_signed else 0
        return None if beside_8_bit else Window(black, max(high, black + 1), numbers)
    is_doubtful = beside_8_bit and white in _DOUBTFUL_WHITES and high < _NEARLY * white
    return None if is_doubtful else Window(0, white, numbers)


def window_for(span: Span, shared: Window | None) -> Window | None:
    """The window of some images that should use the `shared` one. None if it is in doubt.

    Images that it would leave nearly blank are more likely to be on another scale than dark.
    """
    is_dark_8_bit = shared and shared.is_conventional and not span.is_unit
    if shared and (is_dark_8_bit or not shared.is_faint(span)):
        return shared
    own = find_window(span, beside_8_bit=True) if span.numbers != "short" else None
    is_other_type = shared is None or shared.is_conventional or shared.numbers != span.numbers
    return own if own and own.is_conventional and is_other_type else None


def why_in_doubt(span: Span, shared: Window | None) -> str:
    found = f"has values from {span.low:g} to {span.high:g}"
    if shared:
        found += f", where others have {shared.black:g} as black and {shared.white:g} as white"
    elif span.is_normalised:
        found += ", but pixels must not be normalised"
    return f"{found}; say which values are black and white with --window, as in --window 0,4095"
