"""A few pixels from each image's object and background, and the symptoms read from them.

Any change of tone or colour can be tried on these in a millisecond.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import ndimage

from rootshift.aliases import Flags, Floats, Integers
from rootshift.diagnosis.causes.imaging import LUMA, coverage, shrink
from rootshift.diagnosis.causes.records import Sample

STEP = 4  # averaging squares of this side removes most noise and compression
PAIRS = 48  # of nearby pixels, in each region
QUANTILES = (0.03, 0.25, 0.5, 0.75, 0.97)
NEUTRAL_CHROMA = 4.0  # grey levels
VIVID_CHROMA = 40.0
VIVID_PRIOR = 2  # pixels; keeps the hues of a nearly grey region near zero
HUE_ORDERS = range(1, 7)  # harmonics around the colour wheel

# Each symptom, with the difference between two sides' means that is too small to matter.
TOLERANCES = {
    **{f"luma {quantile}": 2.0 for quantile in QUANTILES},
    "texture": 0.04,
    **dict.fromkeys(("red", "yellow"), 1.0),
    **dict.fromkeys(("red tinge", "yellow tinge"), 0.03),
    **dict.fromkeys(("chroma", "peak chroma"), 0.04),
    **{f"hue {part} {order}": 0.01 for order in HUE_ORDERS for part in ("cos", "sin")},
}
SYMPTOMS = tuple(TOLERANCES)
OBJECT, BACKGROUND = 0, 1


@dataclass(frozen=True)
class Swatches:
    colors: Floats  # [3, n, region, 2 * PAIRS], in 0..255
    areas: Floats  # [n, region], summing to 1

    def __len__(self) -> int:
        return len(self.areas)

    def take(self, rows: Integers | slice) -> Self:
        return replace(self, colors=self.colors[:, rows], areas=self.areas[rows])

    def symptoms(self) -> Floats:
        """`[n, region, SYMPTOMS]`."""
        red, green, blue = self.colors
        luma = luma_of(self.colors)
        ranks = [round(quantile * (2 * PAIRS - 1)) for quantile in QUANTILES]
        columns = list(np.moveaxis(np.sort(luma)[..., ranks], -1, 0))
        columns.append(np.log(2 + np.abs(luma[..., :PAIRS] - luma[..., PAIRS:])).mean(-1))

        redness, yellowness = (red - green) * 0.75**0.5, (red + green) / 2 - blue
        chroma = np.sqrt(redness**2 + yellowness**2)
        columns += [redness.mean(-1), yellowness.mean(-1)]
        # Tinges count near-grey pixels as much as vivid ones, and so show a cast on any content.
        softened = chroma + NEUTRAL_CHROMA
        columns += [(part / (softened + NEUTRAL_CHROMA)).mean(-1) for part in (redness, yellowness)]
        columns += [np.log(softened).mean(-1), np.log(softened.max(-1))]

        vividness = chroma**2 / (chroma**2 + VIVID_CHROMA**2)
        weights = vividness / (vividness.sum(-1, keepdims=True) + VIVID_PRIOR)
        hue = np.arctan2(yellowness, redness)
        for order in HUE_ORDERS:
            columns += [(weights * wave(order * hue)).sum(-1) for wave in (np.cos, np.sin)]
        return np.stack(columns, axis=-1)


def luma_of(colors: Floats) -> Floats:
    """From `[3, ...]` to `[...]`."""
    return LUMA[0] * colors[0] + LUMA[1] * colors[1] + LUMA[2] * colors[2]


def take_swatches(sample: Sample, hidden: Flags, random: np.random.Generator) -> Swatches:
    """Draw pixels from well inside each region, and none that an overlay hides."""
    small = shrink(sample.pixels, STEP)
    inside = coverage(sample.masks, STEP)
    visible = 1 - coverage(hidden.reshape(-1, *hidden.shape[-2:]), STEP)
    regions = np.stack([inside, 1 - inside], axis=1) * visible[:, None]  # [n, region, h, w]
    # A pair is two opposite corners of a 3 x 3 square. Where a region has too few whole
    # squares, the ones that it covers most stand in.
    purity = ndimage.uniform_filter(regions, 3, axes=(2, 3))[..., 1:-1, 1:-1]
    priority = purity + 0.05 * random.random(purity.shape, dtype=np.float32)
    best = np.argpartition(-priority.reshape(len(sample), 2, -1), PAIRS)[..., :PAIRS]
    down, across = np.divmod(best, purity.shape[-1])
    images = np.arange(len(sample))[:, None, None]
    pairs = np.concatenate([small[images, down + gap, across + gap] for gap in (0, 2)], axis=2)
    area = inside.mean(axis=(1, 2))
    return Swatches(np.moveaxis(pairs, -1, 0).copy(), np.stack([area, 1 - area], axis=1))
