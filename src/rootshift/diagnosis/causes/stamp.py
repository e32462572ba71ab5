"""Overlays that move: one small picture that recurs on one side only."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, stats
from scipy.fft import dctn
from torch import Tensor
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Integers, Pixels, Side
from rootshift.diagnosis.causes.comparison import FALSE_ALARM_RATE, Measure, measured_cause
from rootshift.diagnosis.causes.imaging import as_pixels, box_mean, in_batches
from rootshift.diagnosis.causes.overlay import Marking
from rootshift.diagnosis.causes.records import Sample, Simulation, other_side

STEP = 2
SPOTS = 24  # for each image
SPOT_RADIUS = 4  # cells
QUERY_IMAGES = 16
LEAST_CONTRAST = 6.0  # grey levels
LEAST_DETAIL = 0.15  # share of the variance; smooth blobs and corners recur in any collection
SAME = 0.15  # squared distance between two copies of a spot, over the spot's own variance
COLOR_STEP = 37  # grey levels; no boundary falls on a round number, where drawn colours tend to be
COLOR_PLACES = np.array([49, 7, 1], dtype=np.float32)
COLORS = 7**3
PATCH_AREAS = (0.004, 0.12)  # of the image
SAME_AREA = 0.12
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


@dataclass(frozen=True)
class _Sighting:
    rows: Integers  # the marked side's images that carry the stamp
    centres: Integers  # [rows, 2], the same point of the stamp in each
    likeness: tuple[Floats, Floats]  # to the stamp, of each marked and each clean image


def find_moving_stamp(source: Sample, target: Sample) -> Marking | None:
    samples: dict[Side, Sample] = {"source": source, "target": target}
    smooth = {side: in_batches(_halved, sample.pixels) for side, sample in samples.items()}
    spots = {side: _spots(images) for side, images in smooth.items()}
    for clean in samples:
        marked = other_side(clean)
        sighting = _by_pattern(*spots[marked], spots[clean][0]) or _by_color(
            smooth[marked], smooth[clean]
        )
        if sighting:
            picture, shape, hidden = _cut_out(
                samples[marked].pixels, sighting.rows, sighting.centres
            )
            presence = Measure(*sighting.likeness[:: 1 if marked == "source" else -1])
            verb = "has a" if marked == "target" else "lacks the source's"
            direction = f"the target {verb} stamp that moves from image to image"
            simulation = Stamp(clean, picture, shape, presence.separation)
            cause = measured_cause("overlay", direction, presence, (source, target), simulation)
            return Marking(cause, {marked: hidden, clean: np.zeros(hidden.shape[1:], dtype=bool)})
    return None


def _halved(images: Tensor) -> Tensor:
    return box_mean(images, 2 * STEP, stride=STEP)


def _one_sided(own: Flags, other: Flags) -> int | None:
    """Of `[candidates, images]` sightings, the candidate that is common on its own side only."""
    shares, other_shares = own.mean(axis=1), other.mean(axis=1)
    best = int(np.argmax(shares - RARITY * other_shares))
    table = [[found[best].sum(), (~found[best]).sum()] for found in (own, other)]
    is_chance = stats.fisher_exact(table).pvalue * len(own) > FALSE_ALARM_RATE
    is_rare = shares[best] < max(LEAST_SHARE, RARITY * other_shares[best])
    return None if is_chance or is_rare else best


def _by_pattern(looks: Floats, centres: Integers, clean_looks: Floats) -> _Sighting | None:
    queries = looks[:QUERY_IMAGES].reshape(-1, looks.shape[-1])
    own, other = _distances(queries, looks), _distances(queries, clean_looks)
    best = _one_sided(own.min(axis=2) < SAME, other.min(axis=2) < SAME)
    if best is None:
        return None
    rows = np.flatnonzero(own[best].min(axis=1) < SAME)
    likeness = (-own[best].min(axis=1), -other[best].min(axis=1))
    return _Sighting(rows, centres[rows, own[best, rows].argmin(axis=1)], likeness)


def _by_color(marked: Floats, clean: Floats) -> _Sighting | None:
    """A plain patch has no pattern, but it covers the same small area in the same colour."""
    codes = [
        np.tensordot(np.floor(images / COLOR_STEP), COLOR_PLACES, (1, 0)).astype(np.int16)
        for images in (marked, clean)
    ]
    own, other = (
        np.stack([np.bincount(image.ravel(), minlength=COLORS) / image.size for image in side]).T
        for side in codes
    )  # [colours, images]
    usual = np.quantile(own, 1 - LEAST_SHARE / 2, axis=1, keepdims=True)
    is_small = (usual > PATCH_AREAS[0]) & (usual < PATCH_AREAS[1])
    has_patch = is_small & (np.abs(own - usual) < SAME_AREA * usual)
    # A colour made common by clipping or a curve varies in area, unlike a stamp's.
    has_patch &= (has_patch.sum(axis=1) > (own > usual / 4).sum(axis=1) / 2)[:, None]
    best = _one_sided(has_patch, np.abs(other - usual) < SAME_AREA * usual)
    if best is None:
        return None
    rows = np.flatnonzero(has_patch[best])
    centres = np.array([np.median(np.argwhere(codes[0][row] == best), axis=0) for row in rows])
    likeness = (-np.abs(own[best] - usual[best]), -np.abs(other[best] - usual[best]))
    return _Sighting(rows, ((centres + 1) * STEP).astype(int), likeness)


def _spots(smooth: Floats) -> tuple[Floats, Integers]:
    """Each image's most distinct spots: looks `[n, SPOTS, width]`, centres `[n, SPOTS, 2]`."""
    places = torch.cat([_peaks(batch) for batch in torch.from_numpy(smooth).split(16)]).numpy()
    window = 2 * SPOT_RADIUS + 1
    windows = sliding_window_view(smooth, (window, window), axis=(2, 3))
    images = np.arange(len(smooth))[:, None]
    looks = windows[images, :, places[..., 0], places[..., 1]].reshape(len(smooth), SPOTS, -1)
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
    """`[queries, n, SPOTS]`, relative to each query's variance. A plain query matches nothing."""
    variance = queries.reshape(len(queries), 3, -1).var(axis=2).mean(axis=1)
    flat = torch.from_numpy(looks.reshape(-1, looks.shape[-1]))
    squared = torch.cdist(torch.from_numpy(queries), flat).square().numpy() / looks.shape[-1]
    relative = squared / np.maximum(variance, 1)[:, None]
    relative[_fine_variance(queries) < np.maximum(LEAST_CONTRAST**2, LEAST_DETAIL * variance)] = 1
    return relative.reshape(len(queries), *looks.shape[:2])


def _fine_variance(looks: Floats) -> Floats:
    """The variance of each spot that its nine smoothest waves leave over."""
    window = 2 * SPOT_RADIUS + 1
    spectra = dctn(looks.reshape(-1, 3, window, window), axes=(2, 3), norm="ortho")
    spectra[..., :3, :3] = 0
    return np.square(spectra).mean(axis=(1, 2, 3))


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
