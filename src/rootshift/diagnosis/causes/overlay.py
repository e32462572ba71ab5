"""Overlays in a fixed place: edges that survive averaging over a whole side."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Pixels, Side
from rootshift.diagnosis.causes.comparison import Measure, measured_cause
from rootshift.diagnosis.causes.imaging import as_pixels, box_mean, in_batches
from rootshift.diagnosis.causes.records import Cause, Sample, Simulation, other_side

STEP = 2  # edges are sought at half size
FAINT_EDGE = 3.0  # grey levels; any stronger edge has one vote, so that no image can dominate
UNSIGNED_WEIGHT = 0.5
SPARSE = 0.12  # the largest share of the cells that a border's edge can take
LEAST_Z = 5.5
LEAST_AGREEMENT = 0.15
LEAST_CELLS = 12
MARGIN = 2  # cells
DRIFT = 2  # cells by which blur or framing may move an edge that both sides have
WHOLE_RIM = 0.9
MOST_PARTS = 15  # of one mark
FIRM_EDGE = 0.8  # the mean vote at a mark's strongest edges, among the images that carry it
CLEAR_Z = 4.0
APART = 4  # cells beyond which an edge is not the mark's
MOST_ELSEWHERE = 0.5  # differing cells apart from a faint mark, for each of its own


@dataclass(frozen=True)
class Overlay(Simulation):
    gain: Floats  # [H, W, 1], how much of the picture shows through
    ink: Floats  # [H, W, 3]
    share: float

    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        marked = pixels.copy()
        for row in random.permutation(len(pixels))[: round(self.share * len(pixels))]:
            marked[row] = as_pixels(pixels[row] * self.gain + self.ink)
        return marked

    def augmentation(self) -> str:
        return "v2.RandomErasing(p=0.5, scale=(0.02, 0.2), value=128)"


@dataclass(frozen=True)
class Marking:
    """An overlay and the pixels that it hides, which must not count towards other causes."""

    cause: Cause
    hidden: dict[Side, Flags]  # each broadcasts to [n, H, W]
    picture_scale: float = 1.0  # inside a border on all four sides, the width left to the picture

    def outlined(self) -> Cause:
        source, target = self.hidden["source"], self.hidden["target"]

        def of(hidden: Flags, row: int) -> Flags:
            return hidden if hidden.ndim == 2 else hidden[row]

        pairs = tuple((of(source, left), of(target, right)) for left, right in self.cause.examples)
        return replace(self.cause, outlines=pairs)


def find_fixed_overlay(source: Sample, target: Sample) -> Marking | None:
    votes = [in_batches(_edge_votes, side.pixels) for side in (source, target)]  # [n, h, w, 4]
    means = [vote.mean(axis=0) for vote in votes]
    gap = means[1] - means[0]
    # The pooled variance, which does not shrink when a few images agree by chance.
    power = sum(np.einsum("nhwc,nhwc->hwc", vote, vote) for vote in votes)
    error = np.sqrt(power / (len(source) * len(target)))
    differs = np.abs(gap) > np.maximum(LEAST_Z * error, LEAST_AGREEMENT)
    only_in = [differs & _has_no_counterpart(own, other) for own, other in (means, means[::-1])]
    for found in only_in:
        # Pixelation and JPEG blocks make unsigned edges too, all over the image.
        unsigned = found[..., -1]
        unsigned &= unsigned.mean() < SPARSE and _covered_sides(_region(unsigned)) == 4
    in_target = only_in[1].sum() >= only_in[0].sum()
    edges = only_in[int(in_target)]
    cells = edges.any(axis=2)
    if cells.sum() < LEAST_CELLS:
        return None

    pattern = means[int(in_target)][edges]
    presence = Measure(*(vote[:, edges] @ pattern for vote in votes))
    side: Side = "source" if in_target else "target"
    clean, marked = (source, target) if in_target else (target, source)
    share = presence.separation
    carriers = np.argsort(-presence.of(other_side(side)))[: max(2, round(share * len(marked)))]
    agreement = votes[int(in_target)][:, edges][carriers].mean(axis=0)
    if _is_layout(cells, agreement, np.abs(gap) > CLEAR_Z * error):
        return None
    region = _region(cells).repeat(STEP, axis=0).repeat(STEP, axis=1)
    gain, ink = _blend(clean.pixels, marked.pixels[carriers], region)

    covered = _covered_sides(region)
    what = "a border" if covered >= 2 else _describe(region)
    direction = f"the target has {what}" if in_target else f"only the source has {what}"
    simulation = Overlay(side, gain, ink, share)
    cause = measured_cause("overlay", direction, presence, (source, target), simulation)
    inside = np.sqrt(1 - region.mean()) + MARGIN * STEP * 2 / len(region)
    picture_scale = float(inside) if covered == 4 else 1.0
    return Marking(cause, {"source": region, "target": region}, picture_scale)


def _has_no_counterpart(own: Floats, other: Floats) -> Flags:
    """Objects that always sit in one place, such as centred digits, make edges on both sides."""
    nearby = ndimage.maximum_filter(np.abs(other), (2 * DRIFT + 1, 2 * DRIFT + 1, 1))
    return np.abs(own) > np.maximum(3 * np.abs(other), 1.5 * nearby)


def _is_layout(cells: Flags, agreement: Floats, differs: Flags) -> bool:
    """Whether these are only the steadiest edges of objects that are framed alike on one side.

    Such edges wander from image to image, and the sides differ in many other places too.
    """
    apart = ~ndimage.binary_dilation(cells, iterations=APART)
    elsewhere = differs[apart, :-1].any(axis=1).sum()
    is_firm = np.quantile(np.abs(agreement), 0.9) >= FIRM_EDGE
    return bool(not is_firm and elsewhere > MOST_ELSEWHERE * cells.sum())


def _edge_votes(images: Tensor) -> Tensor:
    small = box_mean(images, STEP, stride=STEP)
    votes = (_above_surroundings(small, 1) / FAINT_EDGE).clamp(-1, 1)
    # A mid-grey border is as often lighter as darker than the picture, yet always makes an edge.
    votes = torch.cat([votes, UNSIGNED_WEIGHT * votes.abs().mean(dim=1, keepdim=True)], dim=1)
    votes = votes.contiguous(memory_format=torch.channels_last)
    # Skewed noise, such as dark specks on white, biases all votes one way. Remove that bias.
    return _above_surroundings(votes, 2).permute(0, 2, 3, 1)


def _above_surroundings(images: Tensor, radius: int) -> Tensor:
    padded = F.pad(images, (radius,) * 4, mode="replicate")
    return images - box_mean(padded, 2 * radius + 1, stride=1)


def _region(edges: Flags) -> Flags:
    """The edges and whatever they cut off from the picture."""
    parts, count = ndimage.label(~ndimage.binary_dilation(edges, iterations=MARGIN))
    # The picture is the part that fills most of the middle; a wide border may be the larger one.
    closeness = np.minimum(np.arange(len(edges)), np.arange(len(edges))[::-1])
    weights = np.minimum.outer(closeness, closeness) ** 2
    return parts != 1 + np.argmax(ndimage.sum_labels(weights, parts, range(1, max(count, 1) + 1)))


def _covered_sides(region: Flags) -> int:
    rims = (region[0], region[-1], region[:, 0], region[:, -1])
    return sum(bool(rim.mean() > WHOLE_RIM) for rim in rims)


def _blend(clean: Pixels, marked: Pixels, region: Flags) -> tuple[Floats, Floats]:
    """The gain and ink that give clean pixels the mean and spread of marked ones."""
    before, after = (pixels[:, region].astype(np.float32) for pixels in (clean, marked))
    gain = np.ones((*region.shape, 1), dtype=np.float32)
    ink = np.zeros((*region.shape, 3), dtype=np.float32)
    spreads = [values.std(axis=0).mean(axis=1, keepdims=True) for values in (before, after)]
    gain[region] = np.minimum(1, (spreads[1] + 1e-3) / (spreads[0] + 1e-3))
    ink[region] = after.mean(axis=0) - gain[region] * before.mean(axis=0)
    return gain, ink


def _describe(region: Flags) -> str:
    parts, count = ndimage.label(region)
    if count > MOST_PARTS:
        return "specks in the same places, such as dust on the lens"
    largest = parts == 1 + np.bincount(parts.ravel())[1:].argmax()
    row, column = (np.argwhere(largest).mean(axis=0) / region.shape * 3).astype(int)
    words = f"{('top', '', 'bottom')[row]} {('left', '', 'right')[column]}".strip()
    place = f"at the {words}" if words else "in the middle"
    return f"a fixed mark {place}, such as a stamp or something in front of the camera"
