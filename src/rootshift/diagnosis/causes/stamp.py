"""Overlays that move: one small picture that recurs on one side only."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats
from torch import Tensor
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Integers, Pixels, Side
from rootshift.diagnosis.causes.comparison import FALSE_ALARM_RATE, Measure, measured_cause
from rootshift.diagnosis.causes.imaging import as_pixels, in_batches
from rootshift.diagnosis.causes.overlay import Marking
from rootshift.diagnosis.causes.records import Sample, Simulation

STEP = 2
SPOTS = 24  # for each image
SPOT_RADIUS = 4  # cells
QUERY_IMAGES = 16
LEAST_CONTRAST = 12.0  # grey levels
SAME = 0.15  # squared distance between two copies of a spot, over the spot's own variance
LEAST_SHARE = 0.25
RARITY = 10  # how many times as common the stamp must be on its own side
REACH = 48  # px around a spot in which the rest of the stamp is sought
STEADY = 25.0  # grey levels by which a stamp's pixel may vary between copies


@dataclass(frozen=True)
class Stamp(Simulation):
    picture: Pixels  # [h, w, 3]
    shape: Flags  # [h, w]
    share: float

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        stamped = pixels.copy()
        height, width = self.shape.shape
        for row in random.permutation(len(pixels))[: round(self.share * len(pixels))]:
            top, left = random.integers(np.subtract(pixels.shape[1:3], self.shape.shape) + 1)
            window = stamped[row, top : top + height, left : left + width]
            window[self.shape] = self.picture[self.shape]
        return stamped

    def augmentation(self) -> str:
        return "v2.RandomErasing(p=0.5, scale=(0.02, 0.1), value=128)"


def find_moving_stamp(source: Sample, target: Sample) -> Marking | None:
    samples: dict[Side, Sample] = {"source": source, "target": target}
    spots = {side: _spots(sample.pixels) for side, sample in samples.items()}
    orders: tuple[tuple[Side, Side], ...] = (("target", "source"), ("source", "target"))
    for marked, clean in orders:
        queries = spots[marked][0][:QUERY_IMAGES].reshape(-1, spots[marked][0].shape[-1])
        distances = {side: _distances(queries, looks) for side, (looks, _) in spots.items()}
        found = {side: values.min(axis=2) < SAME for side, values in distances.items()}
        own, other = found[marked].mean(axis=1), found[clean].mean(axis=1)
        best = int(np.argmax(own - RARITY * other))
        table = [[flags[best].sum(), (~flags[best]).sum()] for flags in found.values()]
        is_chance = stats.fisher_exact(table).pvalue * len(queries) > FALSE_ALARM_RATE
        if own[best] < max(LEAST_SHARE, RARITY * other[best]) or is_chance:
            continue

        rows = np.flatnonzero(found[marked][best])
        centres = spots[marked][1][rows, distances[marked][best, rows].argmin(axis=1)]
        picture, shape, hidden = _cut_out(samples[marked].pixels, rows, centres)
        presence = Measure(*(-distances[side][best].min(axis=1) for side in samples))
        verb = "has a" if marked == "target" else "lacks the source's"
        direction = f"the target {verb} stamp that moves from image to image"
        simulation = Stamp(clean, picture, shape, presence.separation)
        cause = measured_cause("overlay", direction, presence, (source, target), simulation)
        return Marking(cause, {marked: hidden, clean: np.zeros(hidden.shape[1:], dtype=bool)})
    return None


def _spots(pixels: Pixels) -> tuple[Floats, Integers]:
    """Each image's most distinct spots: looks `[n, SPOTS, width]`, centres `[n, SPOTS, 2]`."""
    smooth = in_batches(lambda images: F.avg_pool2d(images, 2 * STEP, stride=STEP), pixels)
    places = torch.cat([_peaks(batch) for batch in torch.from_numpy(smooth).split(16)]).numpy()
    window = 2 * SPOT_RADIUS + 1
    windows = sliding_window_view(smooth, (window, window), axis=(2, 3))
    images = np.arange(len(pixels))[:, None]
    looks = windows[images, :, places[..., 0], places[..., 1]].reshape(len(pixels), SPOTS, -1)
    return looks, (places + SPOT_RADIUS + 1) * STEP


def _peaks(images: Tensor) -> Tensor:
    """The top left corners of the windows around the strongest blobs and corners."""
    middle = images[..., 2:-2, 2:-2]
    down = images[..., 4:, 2:-2] + images[..., :-4, 2:-2] - 2 * middle
    across = images[..., 2:-2, 4:] + images[..., 2:-2, :-4] - 2 * middle
    slant = images[..., 3:-1, 3:-1] + images[..., 1:-3, 1:-3]
    slant = slant - images[..., 3:-1, 1:-3] - images[..., 1:-3, 3:-1]
    # The Hessian's determinant is zero along a plain edge, which any two images share.
    strength = (down * across - slant.square()).abs().sum(dim=1)
    is_peak = strength == F.max_pool2d(strength, 3, stride=1, padding=1)
    inner = slice(SPOT_RADIUS - 2, 2 - SPOT_RADIUS)
    peaks = (strength * is_peak)[:, inner, inner]
    best = peaks.flatten(1).topk(SPOTS).indices
    return torch.stack([best // peaks.shape[2], best % peaks.shape[2]], dim=-1)


def _distances(queries: Floats, looks: Floats) -> Floats:
    """`[queries, n, SPOTS]`, relative to each query's variance. A flat query matches nothing."""
    variance = queries.reshape(len(queries), 3, -1).var(axis=2).mean(axis=1)
    flat = torch.from_numpy(looks.reshape(-1, looks.shape[-1]))
    squared = torch.cdist(torch.from_numpy(queries), flat).square().numpy() / looks.shape[-1]
    relative = squared / np.maximum(variance, 1)[:, None]
    relative[variance < LEAST_CONTRAST**2] = 1
    return relative.reshape(len(queries), *looks.shape[:2])


def _cut_out(pixels: Pixels, rows: Integers, centres: Integers) -> tuple[Pixels, Flags, Flags]:
    """The stamp's picture and shape, and the pixels that it hides in each image."""
    offsets = np.arange(-REACH, REACH + 1)
    down = (centres[:, :1] + offsets).clip(0, pixels.shape[1] - 1)[:, :, None]
    across = (centres[:, 1:] + offsets).clip(0, pixels.shape[2] - 1)[:, None, :]
    copies = pixels[rows[:, None, None], down, across].astype(np.float32)
    picture = copies.mean(axis=0)
    steady = np.abs(copies - picture).mean(axis=(0, 3)) < STEADY
    core = slice(REACH - SPOT_RADIUS * STEP, REACH + SPOT_RADIUS * STEP + 1)
    steady[core, core] = True
    parts, _ = ndimage.label(ndimage.binary_closing(steady, iterations=2))
    shape = ndimage.binary_fill_holes(parts == parts[REACH, REACH])
    hidden = np.zeros(pixels.shape[:3], dtype=bool)
    hidden[rows[:, None, None], down, across] = ndimage.binary_dilation(shape, iterations=3)
    box = ndimage.find_objects(shape.astype(int))[0]
    return as_pixels(picture[box]), shape[box], hidden
