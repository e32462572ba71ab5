"""Ways to undo each cause on a target image, at the classifier's own size.

A correction is its own source code, so what the user copies is exactly what was tested.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from rootshift.aliases import Floats, Pixels
from rootshift.classifier.user_model import Size
from rootshift.diagnosis.causes.blur import Blur
from rootshift.diagnosis.causes.compression import Compression
from rootshift.diagnosis.causes.curves import Retouch
from rootshift.diagnosis.causes.noise import Noise
from rootshift.diagnosis.causes.object_size import Zoom
from rootshift.diagnosis.causes.records import ORDER, Cause
from rootshift.diagnosis.remedies.tone_undoing import literal, rescaled, tone_undoings

COLOURS = "colours"  # Not a cause: it gives each channel the source's mean and deviation.
_TEMPLATE = '''\
import numpy as np
from PIL import Image
{imports}

def correct(image):
    """Run this on each target image in place of your resizing, before it is normalised."""
    x = np.asarray(image.convert("RGB").resize({size}), np.float32)
{lines}
    return Image.fromarray(x.round().clip(0, 255).astype(np.uint8))
'''
_STRENGTHS = (0.6, 1.0)  # The best correction is often milder than the measured difference.
_NOISE_POWERS = (0.002, 0.02)
_DENOISING_SIGMAS = (0.5, 0.9)


@dataclass(frozen=True)
class Correction:
    size: Size
    steps: tuple[tuple[str, str], ...] = ()  # A cause's name, and the lines that undo it.

    @property
    def causes(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.steps)

    @property
    def code(self) -> str:
        text = "\n".join(lines for _, lines in self.steps)
        modules = [module for module in ("fft", "ndimage") if f"{module}." in text]
        return _TEMPLATE.format(
            imports=f"from scipy import {', '.join(modules)}\n" if modules else "",
            size=self.size,
            lines="\n".join(f"    {line}" for line in text.split("\n")),
        )

    def joined(self, other: Correction) -> Correction:
        """What was done last is undone first."""
        order = (COLOURS, *ORDER)
        steps = sorted(self.steps + other.steps, key=lambda step: -order.index(step[0]))
        return Correction(self.size, tuple(steps))

    def apply(self, pixels: Pixels) -> Pixels:
        names: dict[str, Any] = {}
        exec(self.code, names)  # It holds numbers that were measured, and no text from the user.
        return np.stack([names["correct"](Image.fromarray(image)) for image in pixels])


def corrections_for(cause: Cause, source: Pixels, target: Pixels, size: Size) -> list[Correction]:
    """None for what cannot be taken out of an image, such as a background."""
    undoings = _undoings(cause, source, target, size)
    return [Correction(size, ((cause.name, lines),)) for lines in undoings]


def colour_matching(source: Pixels, target: Pixels, size: Size) -> Correction:
    wanted, found = (side[:, ::7, ::7].reshape(-1, 3).astype(float) for side in (source, target))
    gains = (wanted.std(axis=0) + 1) / (found.std(axis=0) + 1)
    offsets = wanted.mean(axis=0) - gains * found.mean(axis=0)
    return Correction(size, ((COLOURS, f"x = {rescaled(gains, offsets)}"),))


def _undoings(cause: Cause, source: Pixels, target: Pixels, size: Size) -> Iterator[str]:
    scales = np.divide(size[::-1], source.shape[1:3])  # Causes are measured at another size.
    match cause.simulation:
        case Retouch() as retouch:
            yield from tone_undoings(retouch, source, target)
        case Blur(side="target", sigmas=sigmas):
            yield from (_blurring(share * np.median(sigmas) * scales) for share in _STRENGTHS)
        case Blur(sigmas=sigmas):
            yield from (_deblurring(np.median(sigmas) * scales, size, n) for n in _NOISE_POWERS)
        case Noise(side="source") | Compression(side="source"):
            yield from (_blurring(np.full(2, sigma)) for sigma in _DENOISING_SIGMAS)
            yield "x = ndimage.median_filter(x, (3, 3, 1))"
        case Zoom(scale=scale):
            offsets = np.array([size[1] - 1, size[0] - 1, 0]) / 2 * (1 - scale)
            matrix = f"np.diag([{scale:.3f}, {scale:.3f}, 1])"
            yield (
                f"zoom = {matrix}, {literal(offsets, 1)}\n"
                'x = ndimage.affine_transform(x, *zoom, order=1, mode="nearest")'
            )


def _blurring(sigmas: Floats) -> str:
    return f"x = ndimage.gaussian_filter(x, {literal(sigmas, 2)}, axes=(0, 1))"


def _deblurring(sigmas: Floats, size: Size, noise: float) -> str:
    """A Wiener filter. The cosine transform leaves no ringing at the borders."""
    down, across = np.pi * sigmas / size[::-1]
    return (
        f"down, across = np.ogrid[:{size[1]}, :{size[0]}]\n"
        f"frequency = np.hypot({down:.4f} * down, {across:.4f} * across)[..., None]\n"
        "kept = np.exp(-(frequency**2) / 2)\n"
        f"spectrum = fft.dctn(x, axes=(0, 1)) * {1 + noise} * kept / (kept**2 + {noise})\n"
        "x = fft.idctn(spectrum, axes=(0, 1))"
    )
