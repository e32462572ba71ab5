"""Blur: wider edges, whatever their contrast."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Integers, Pixels
from rootshift.diagnosis.causes.comparison import (
    Measure,
    deal,
    matching_strengths,
    measured_cause,
    typical,
)
from rootshift.diagnosis.causes.imaging import as_pixels, grey, in_batches
from rootshift.diagnosis.causes.records import CandidateCause, Sample, Simulation

SIGMAS = (0, 0.5, 0.8, 1.2, 1.8, 2.7, 4, 6, 9)  # px
LEAST_SIGMA = 0.55  # resampling a file to another size stays below this
SLIGHT_SIGMA = 0.95
COARSE_STEP = 4


@dataclass(frozen=True)
class Blur(Simulation):
    sigmas: Floats

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        return _blurred(pixels, deal(self.sigmas, len(pixels), random))

    def augmentation(self) -> str:
        sigma = 1.25 * typical(self.sigmas)
        blur = f"v2.GaussianBlur({2 * round(3 * sigma) + 1}, sigma=(0.1, {sigma:.1f}))"
        return f"v2.RandomApply([{blur}], p=0.7)"


def find_blur(source: Sample, target: Sample) -> CandidateCause | None:
    softness = Measure(edge_softness(source.pixels), edge_softness(target.pixels))
    if not softness.differs():
        return None
    side = softness.lower_side
    sharp, soft = (source, softness.target) if side == "source" else (target, softness.source)

    def simulate(rows: Integers, sigma: float) -> Floats:
        return edge_softness(_blurred(sharp.pixels[rows], np.full(len(rows), sigma)))

    sigmas = matching_strengths(softness.of(side), soft, SIGMAS, simulate)
    sigma = typical(sigmas)
    if sigma < LEAST_SIGMA:
        return None
    direction = (
        f"target images are blurrier; blurring the source by {sigma:.1f} px matches them"
        if side == "source"
        else f"target images are sharper; blurring them by {sigma:.1f} px matches the source"
    )
    cause = measured_cause("blur", direction, softness, (source, target), Blur(side, sigmas))
    return CandidateCause(cause, is_slight=sigma < SLIGHT_SIGMA)


def edge_softness(pixels: Pixels) -> Floats:
    """The log ratio of edge strength at a coarse scale to that at the finest."""

    def softness(images: Tensor) -> Tensor:
        luma = grey(images)
        coarse = F.avg_pool2d(luma, COARSE_STEP)
        return (_edge_strength(coarse) / _edge_strength(luma)).log()

    return in_batches(softness, pixels)


def _edge_strength(luma: Tensor) -> Tensor:
    # Differences across 2 x 2 cells. The fourth power lets edges outweigh noise and texture.
    falling = luma[..., 1:, 1:] - luma[..., :-1, :-1]
    rising = luma[..., 1:, :-1] - luma[..., :-1, 1:]
    return ((falling.square() + rising.square()).square().mean(dim=(1, 2, 3)) + 1e-3) ** 0.25


def _blurred(pixels: Pixels, sigmas: Floats) -> Pixels:
    return np.stack(
        [
            as_pixels(ndimage.gaussian_filter(image, sigma, output=np.float32, axes=(0, 1)))
            for image, sigma in zip(pixels, sigmas, strict=True)
        ]
    )
