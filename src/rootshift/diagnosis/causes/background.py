"""Background: saying how it differs, and moving objects onto the other side's."""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Pixels
from rootshift.diagnosis.causes.comparison import Measure
from rootshift.diagnosis.causes.imaging import as_pixels
from rootshift.diagnosis.causes.records import Simulation
from rootshift.diagnosis.causes.swatches import BACKGROUND, SYMPTOMS, Swatches

WHITE = 245
LEAST_WHITE_GAP = 0.3
HALO = 9  # px around a mask that may still hold some of the object
TRAITS = {
    "luma 0.5": ("darker", "lighter"),
    "texture": ("plainer", "busier"),
    "chroma": ("greyer", "more colourful"),
    "yellow": ("bluer", "yellower"),
    "red": ("greener", "redder"),
}


@dataclass(frozen=True)
class Backdrops(Simulation):
    pixels: Pixels  # the other side's images
    masks: Flags

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        moved = np.empty_like(pixels)
        for row, donor in enumerate(random.integers(len(self.pixels), size=len(pixels))):
            alpha = ndimage.uniform_filter(masks[row].astype(np.float32), 3)[..., None]
            backdrop = _without_object(self.pixels[donor], self.masks[donor])
            moved[row] = as_pixels(alpha * pixels[row] + (1 - alpha) * backdrop)
        return moved


def describe_backgrounds(source: Swatches, target: Swatches) -> str:
    """The two plainest ways in which the target's backgrounds differ."""
    sides = (source, target)
    symptoms = [side.symptoms()[:, BACKGROUND] for side in sides]
    traits = [
        (Measure(*(values[:, SYMPTOMS.index(name)] for values in symptoms)), words)
        for name, words in TRAITS.items()
    ]
    white = Measure(*((side.colors[:, :, BACKGROUND].min(0) > WHITE).mean(-1) for side in sides))
    traits.sort(key=lambda trait: -trait[0].separation)
    if abs(white.target.mean() - white.source.mean()) > LEAST_WHITE_GAP:
        traits = [(white, ("less white", "whiter"))] + [
            trait for trait in traits if trait[1] != TRAITS["luma 0.5"]
        ]
    found = [
        words[measure.lower_side == "source"] for measure, words in traits if measure.differs()
    ]
    return f"the target's backgrounds are {' and '.join(found[:2]) or 'different'}"


def _without_object(pixels: Pixels, mask: Flags) -> Floats:
    known = torch.from_numpy(~ndimage.maximum_filter(mask, HALO))[None, None].float()
    image = torch.tensor(pixels).permute(2, 0, 1)[None].float()
    # If the object fills the frame there is no background to spread, so keep its pixels.
    weight = known + 1e-6
    return _fill(image * weight, weight)[0].permute(1, 2, 0).numpy()


def _fill(weighted: Tensor, weight: Tensor) -> Tensor:
    """Inpaint the pixels of zero weight from an image pyramid of the others."""
    if min(weight.shape[2:]) == 1:
        return weighted / weight
    halves = (F.avg_pool2d(part, 2, ceil_mode=True) for part in (weighted, weight))
    coarse = F.interpolate(_fill(*halves), weight.shape[2:], mode="bilinear")
    return weighted + (1 - weight) * coarse
