"""Noise: grain that reaches even the smoothest parts of an image."""

from dataclasses import dataclass

import numpy as np
import torch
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

SIGMAS = (0, 1, 2, 4, 8, 16, 32, 64)  # grey levels
LEAST_SIGMA = 1.5
SLIGHT_SIGMA = 2.5
BLOCK = 16
SMOOTHEST = 0.15  # share of the blocks that set an image's noise floor


@dataclass(frozen=True)
class Noise(Simulation):
    sigmas: Floats
    colored: float  # share of the variance that differs between channels

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        noisy = np.empty_like(pixels)
        for row, sigma in enumerate(deal(self.sigmas, len(pixels), random)):
            grain = random.standard_normal((*pixels.shape[1:3], 4), dtype=np.float32)
            mixed = self.colored**0.5 * grain[..., :3] + (1 - self.colored) ** 0.5 * grain[..., 3:]
            noisy[row] = as_pixels(pixels[row] + float(sigma) * mixed)
        return noisy

    def augmentation(self) -> str:
        return f"v2.RandomApply([v2.GaussianNoise(sigma={typical(self.sigmas) / 255:.3f})], p=0.5)"


def find_noise(
    source: Sample, target: Sample, random: np.random.Generator
) -> CandidateCause | None:
    floor = Measure(noise_floor(source.pixels), noise_floor(target.pixels))
    if not floor.differs():
        return None
    side = floor.lower_side
    clean, noisy = (source, target) if side == "source" else (target, source)
    higher = floor.target if side == "source" else floor.source
    colored = _colored_share(noisy.pixels[np.argsort(higher)[-len(noisy) // 5 :]])

    def simulate(rows: Integers, sigma: float) -> Floats:
        noise = Noise(side, np.array([sigma]), colored)
        return noise_floor(noise.apply(clean.pixels[rows], clean.masks[rows], random))

    sigmas = matching_strengths(floor.of(side), higher, SIGMAS, simulate)
    sigma = typical(sigmas)
    if sigma < LEAST_SIGMA:
        return None
    word = "noisier" if side == "source" else "less noisy"
    direction = f"target images are {word}, by about {sigma:.0f} of 255 grey levels"
    simulation = Noise(side, sigmas, colored)
    cause = measured_cause("noise", direction, floor, (source, target), simulation)
    return CandidateCause(cause, is_slight=sigma < SLIGHT_SIGMA)


def noise_floor(pixels: Pixels) -> Floats:
    """The standard deviation of the grain in brightness, where each image is smoothest."""
    return in_batches(lambda images: _floor(grey(images)), pixels)


def _floor(channel: Tensor) -> Tensor:
    # The diagonal Haar detail is blind to slopes and to upright and level edges.
    across = channel[..., ::2] - channel[..., 1::2]
    detail = (across[..., ::2, :] - across[..., 1::2, :]) / 2
    return F.avg_pool2d(detail.square(), BLOCK // 2).flatten(1).quantile(SMOOTHEST, dim=1).sqrt()


def _colored_share(pixels: Pixels) -> float:
    def share(images: Tensor) -> Tensor:
        red, green = images[:, :1], images[:, 1:2]
        # Independent channels double the variance of a difference; equal ones cancel.
        variances = _floor(red).square() + _floor(green).square()
        return _floor(red - green).square() / torch.clamp(variances, min=1e-3)

    return min(1.0, float(np.median(in_batches(share, pixels))))
