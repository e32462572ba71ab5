"""Compression: the JPEG quality, read from the quantisation that it leaves in the pixels."""

import io
from dataclasses import dataclass
from functools import cache

import numpy as np
from PIL import Image, JpegImagePlugin
from scipy.fft import dctn

from rootshift.aliases import Flags, Floats, Pixels
from rootshift.diagnosis.causes.comparison import LEVELS, Measure, deal, measured_cause
from rootshift.diagnosis.causes.imaging import LUMA
from rootshift.diagnosis.causes.records import CandidateCause, Sample, Simulation

BLOCK = 8
CLEAN = 70  # from this quality up, the loss is too faint to count as a difference
QUALITIES = (*range(2, 30), *range(30, CLEAN, 2))
FREQUENCIES = [1, 8, 9, 2, 16, 10, 17, 3, 24]  # the lowest, which survive the longest
LEAST_FIT = 0.6
DOUBT = 4  # coefficients' worth of evidence against any lattice
SLIGHT_QUALITY = 45  # raising the contrast stretches a lattice, as a lower quality would
LARGEST_SIDE = 1024  # the blocks of a larger file are all but lost at 224 px


@dataclass(frozen=True)
class Compression(Simulation):
    qualities: Floats
    size: tuple[int, int]

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        compressed = pixels.copy()
        for row, quality in enumerate(deal(self.qualities, len(pixels), random)):
            if quality < CLEAN:
                image = Image.fromarray(pixels[row])
                saved = _as_jpeg(image.resize(self.size, Image.Resampling.LANCZOS), int(quality))
                compressed[row] = np.asarray(saved.resize(image.size, Image.Resampling.BICUBIC))
        return compressed

    def augmentation(self) -> str:
        return f"v2.RandomApply([v2.JPEG(({int(self.qualities.min())}, 90))], p=0.7)"


def find_compression(source: Sample, target: Sample) -> CandidateCause | None:
    loss = Measure(CLEAN - jpeg_quality(source.details), CLEAN - jpeg_quality(target.details))
    if not loss.differs():
        return None
    side = loss.lower_side
    lossy, losses = (target, loss.target) if side == "source" else (source, loss.source)
    qualities = CLEAN - np.quantile(losses, LEVELS, method="nearest")
    quality = CLEAN - float(np.median(losses[losses > 0]))
    size = lossy.pixels.shape[2:0:-1] if lossy.sizes is None else np.median(lossy.sizes, axis=0)
    width, height = (min(int(length), LARGEST_SIDE) for length in size)
    direction = (
        f"the target is more heavily compressed, at a JPEG quality of about {quality:.0f}"
        if side == "source"
        else f"the target is less compressed than the source's JPEG quality of about {quality:.0f}"
    )
    simulation = Compression(side, qualities, (width, height))
    cause = measured_cause("compression", direction, loss, (source, target), simulation)
    return CandidateCause(cause, is_slight=quality > SLIGHT_QUALITY)


def jpeg_quality(details: Pixels) -> Floats:
    """The quality at which each crop was once saved, or `CLEAN` where no lower one shows.

    JPEG rounds each block's frequencies to multiples of known steps. The multiples depend on
    neither content nor image size, and outlast saving again at a higher quality.
    """
    count, height, width, _ = details.shape
    blocks = (details @ LUMA).reshape(count, height // BLOCK, BLOCK, width // BLOCK, BLOCK)
    spectra = dctn(blocks.swapaxes(2, 3), axes=(3, 4), norm="ortho")
    coefficients = spectra.reshape(count, -1, BLOCK * BLOCK)[..., FREQUENCIES]
    fits = np.empty((count, len(QUALITIES)))
    for column, quality in enumerate(QUALITIES):
        multiples = coefficients / _steps(quality)
        # Zero is a multiple of every step, so coefficients close to it are no evidence.
        counts = np.abs(multiples) > 0.25
        agreement = (np.cos(2 * np.float32(np.pi) * multiples) * counts).sum(axis=(1, 2))
        fits[:, column] = agreement / (counts.sum(axis=(1, 2)) + DOUBT)
    # Multiples of a step also fit every step that divides it, so take the largest that fits.
    best = fits.max(axis=1, keepdims=True)
    coarsest = np.array(QUALITIES, dtype=float)[(fits >= 0.95 * best).argmax(axis=1)]
    return np.where(best[:, 0] > LEAST_FIT, coarsest, CLEAN)


@cache
def _steps(quality: int) -> Floats:
    table = _as_jpeg(Image.new("L", (BLOCK, BLOCK)), quality).quantization[0]
    return np.array(table, dtype=np.float32)[FREQUENCIES]


def _as_jpeg(image: Image.Image, quality: int) -> JpegImagePlugin.JpegImageFile:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    file.seek(0)
    return JpegImagePlugin.JpegImageFile(file)
