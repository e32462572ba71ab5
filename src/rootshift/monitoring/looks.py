"""A few plain measures of an image, which name the likely cause of a change."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from rootshift.aliases import Floats


class Look(NamedTuple):
    fallen: str
    risen: str
    slight: float  # A change that is hard to see, however uniform the reference is.


LOOKS = {
    "brightness": Look("darker", "brighter", 5),
    "contrast": Look("lower in contrast", "higher in contrast", 5),
    "saturation": Look("paler in colour", "more vivid in colour", 0.02),
    "warmth": Look("bluer", "redder", 0.02),
    "tint": Look("more purple", "greener", 0.01),
    "sharpness": Look("blurrier", "sharper", 0.15),
    "noise": Look("smoother", "noisier", 0.4),
}
_COARSE = 7  # Averaging blocks of this side takes out a sensor's noise.
_TAILS = (0.03, 0.97)  # A timestamp on a dead camera's frame lies outside them.


def measure_looks(picture: Image.Image) -> Floats:
    """In the order of `LOOKS`."""
    red, green, blue = colours = np.asarray(picture.reduce(_COARSE), np.float32).transpose(2, 0, 1)
    levels, grey = colours.mean(axis=0), picture.convert("L")
    light = levels.mean() + 10
    fine = np.abs(np.diff(np.asarray(grey, np.float32), 2))
    contrast = np.ptp(np.quantile(levels, _TAILS))
    measures = (
        levels.mean(),
        contrast,
        np.ptp(colours, axis=0).mean() / light,
        (red - blue).mean() / light,
        (green - levels).mean() / light,
        np.log((fine.mean() + 0.1) / (contrast + 10)),
        np.log1p(np.quantile(fine[::3, ::3], 0.3)),
    )
    return np.array(measures, np.float32)
