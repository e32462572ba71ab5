"""Object size: how far the masks spread across the frame."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Pixels
from rootshift.diagnosis.causes.comparison import Measure, measured_cause
from rootshift.diagnosis.causes.imaging import as_pixels
from rootshift.diagnosis.causes.overlay import Marking
from rootshift.diagnosis.causes.records import CandidateCause, Sample, Simulation

LEAST_RATIO = 1.07
SLIGHT_RATIO = 1.1
PADDED = 0.78  # a border that leaves the picture less than this is padding around a shrunk one


@dataclass(frozen=True)
class Zoom(Simulation):
    scale: float

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        height, width = pixels.shape[1:3]
        scaled = (max(1, round(height * self.scale)), max(1, round(width * self.scale)))
        spare = (height - scaled[0], width - scaled[1])
        # Negative padding crops.
        margins = [part for gap in spare[::-1] for part in (gap // 2, gap - gap // 2)]
        zoomed = np.empty_like(pixels)
        for row, image in enumerate(pixels):
            tensor = torch.tensor(image).permute(2, 0, 1)[None].float()
            resized = F.interpolate(tensor, scaled, mode="bicubic", antialias=True)
            zoomed[row] = as_pixels(
                F.pad(resized, margins, "replicate")[0].permute(1, 2, 0).numpy()
            )
        return zoomed

    def augmentation(self) -> str:
        low, high = sorted((1.0, self.scale**1.2))
        return f"v2.RandomAffine(degrees=0, scale=({low:.2f}, {high:.2f}))"


def find_object_size(source: Sample, target: Sample) -> CandidateCause | None:
    size = Measure(object_extent(source.masks), object_extent(target.masks))
    if not size.differs():
        return None
    scale = float(np.exp(size.target.mean() - size.source.mean()))
    ratio = max(scale, 1 / scale)
    if ratio < LEAST_RATIO:
        return None
    cause = measured_cause(
        "object_size", _direction(scale), size, (source, target), Zoom("source", scale)
    )
    return CandidateCause(cause, is_slight=ratio < SLIGHT_RATIO)


def as_padding(marking: Marking) -> CandidateCause | None:
    """Restate a very wide border as what it mostly does: make everything smaller."""
    border = marking.cause
    if marking.picture_scale > PADDED or border.simulation is None:
        return None
    side = border.simulation.side
    scale = marking.picture_scale if side == "source" else 1 / marking.picture_scale
    padding = replace(
        border,
        name="object_size",
        direction=_direction(scale),
        simulation=Zoom("source", scale),
        symptoms=(border.direction,),
    )
    return CandidateCause(padding)


def _direction(scale: float) -> str:
    word = "larger" if scale > 1 else "smaller"
    return f"the target's objects are {word} in the frame, about {scale:.2f} times as wide"


def object_extent(masks: Flags) -> Floats:
    """The log of each mask's radius of gyration, which holes and thin parts barely change."""
    variance = np.zeros(len(masks))
    for axis in (1, 2):
        profile = masks.sum(axis=axis) + 1e-6  # an empty mask counts as the whole frame
        profile /= profile.sum(axis=1, keepdims=True)
        places = np.linspace(0, 1, profile.shape[1])
        variance += profile @ places**2 - (profile @ places) ** 2
    return np.log(variance + 1e-4) / 2
