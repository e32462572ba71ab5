"""A few plain measures of an image, which name the likely cause of a change."""

import numpy as np
from PIL import Image

from rootshift.aliases import Floats

# How each reads when it has fallen, and when it has risen.
LOOKS = {
    "brightness": ("darker", "brighter"),
    "contrast": ("lower in contrast", "higher in contrast"),
    "saturation": ("paler in colour", "more vivid in colour"),
    "warmth": ("bluer", "redder"),
    "tint": ("more purple", "greener"),
    "sharpness": ("blurrier", "sharper"),
    "noise": ("smoother", "noisier"),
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
