"""Automatic object masks, from a vision transformer's patch features and the colours."""

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from rootshift.aliases import Flags, Floats, Pixels
from rootshift.errors import RootshiftError

BATCH = 32
PROBE_IMAGES = 160
PROBE_RIDGE = 1e-3
TWO_MEANS_ROUNDS = 5
OUTLINE_SIZE = 112
COLOR_LEVELS = 16
COLOR_ROUNDS = 3
COLOR_WEIGHT = 0.55  # the most by which colour can move a score
CUT = 0.8  # high, because patches next to an object also attend to it
EPSILON = 1e-6
MAIN_PART = 0.8  # of a mask's area
IN_ONE_PIECE = 0.6  # of a side's masks
MOST_ON_RIM = 0.08


def object_masks(patches: Floats, pixels: Pixels) -> Flags:
    """Mark the main object of each image: `[n, H, W]`, the size of `pixels`.

    `patches` is `[n, rows, columns, width]`. Pass both collections in one call, so that one
    notion of "object" serves both. Patches unlike the image's rim give a first guess. A linear
    probe fitted to the guesses of all images corrects those where the object touches the rim
    or the background is cluttered. Each image's colours then settle the outline.
    """
    if patches.ndim != 4 or len(patches) != len(pixels) or len(pixels) == 0:
        raise RootshiftError(
            f"Masks need one grid of patch features per image: got features of shape "
            f"{patches.shape} for {len(pixels)} images"
        )
    probe = _fit_probe(_unit(patches[:: -(-len(patches) // PROBE_IMAGES)]))
    masks = np.empty(pixels.shape[:3], dtype=bool)
    for start in range(0, len(pixels), BATCH):
        rows = slice(start, start + BATCH)
        features = _unit(patches[rows])
        probed = _stretch(features @ probe)
        scores = (probed + _unlike_rim(features, (1 - probed) ** 2)) / 2
        masks[rows] = _outline(scores, torch.tensor(pixels[rows])).numpy()
    return masks


def show_one_object(source: Flags, target: Flags) -> bool:
    """Whether automatic masks can be trusted. In scenes and textures they are scraps or spill out.

    Objects may leave the frame on one side, as they do when the camera is closer.
    """
    sides = [masks[:, ::2, ::2] for masks in (source, target)]
    are_whole = all(np.mean([_is_one_piece(m) for m in masks]) >= IN_ONE_PIECE for masks in sides)
    rims = (np.hstack([m[:, 0], m[:, -1], m[:, :, 0], m[:, :, -1]]).mean(axis=1) for m in sides)
    return are_whole and any(np.median(rim) <= MOST_ON_RIM for rim in rims)


def _is_one_piece(mask: Flags) -> bool:
    areas = np.bincount(ndimage.label(mask)[0].ravel())[1:]
    return bool(areas.max(initial=0) > MAIN_PART * areas.sum())


def _unit(patches: Floats) -> Tensor:
    return functional.normalize(torch.tensor(patches, dtype=torch.float32), dim=-1)


def _stretch(scores: Tensor) -> Tensor:
    """Rescale each image's scores to 0..1, with 0.5 midway between its two modes."""
    flat = scores.flatten(1)
    cut = flat.mean(1, keepdim=True)
    for _ in range(TWO_MEANS_ROUNDS):
        above = (flat > cut).float()
        high, low = (
            (flat * part).sum(1, keepdim=True) / part.sum(1, keepdim=True).clamp(min=1)
            for part in (above, 1 - above)
        )
        cut = (high + low) / 2
    return ((flat - low) / (high - low).clamp(min=EPSILON)).clamp(0, 1).view_as(scores)


def _unlike_rim(features: Tensor, trust: Tensor) -> Tensor:
    """How unlike each patch is to the rim's, each counted by its `trust`: `[n, rows, columns]`."""
    weights = trust + EPSILON
    weights[:, 1:-1, 1:-1] = 0
    rim = torch.einsum("nhw,nhwd->nd", weights, features)
    return _stretch(-torch.einsum("nhwd,nd->nhw", features, rim))


def _fit_probe(features: Tensor) -> Tensor:
    # Patch features encode their position. Centring each position keeps the probe from
    # learning "the middle" in place of "the object".
    guess = _unlike_rim(features, torch.ones(features.shape[:3]))
    shrinkage = len(features) / (len(features) + 1)  # or one image alone would be centred away
    inputs = (features - shrinkage * features.mean(0)).flatten(0, 2)
    outputs = (guess - shrinkage * guess.mean(0)).flatten()
    ridge = PROBE_RIDGE * len(inputs) * torch.eye(inputs.shape[1])
    return torch.linalg.solve(inputs.T @ inputs + ridge, inputs.T @ outputs)


def _outline(scores: Tensor, pixels: Tensor) -> Tensor:
    """Move the coarse boundary to where the object's colours give way to the background's."""
    size = (OUTLINE_SIZE, OUTLINE_SIZE)
    small = functional.interpolate(pixels.permute(0, 3, 1, 2), size, mode="bilinear")
    red, green, blue = (small // (256 // COLOR_LEVELS)).long().flatten(2).unbind(1)
    color = (red * COLOR_LEVELS + green) * COLOR_LEVELS + blue  # [n, pixels]
    prior = functional.interpolate(scores[:, None], size, mode="bilinear")
    empty = torch.zeros(len(color), COLOR_LEVELS**3)
    belief = prior
    for _ in range(COLOR_ROUNDS):
        is_object = (belief > CUT).float().flatten(1)
        inside, outside = (
            functional.normalize(empty.scatter_add(1, color, part), p=1, dim=1)
            for part in (is_object, 1 - is_object)
        )
        vote = ((inside - outside) / (inside + outside + EPSILON)).gather(1, color)
        belief = prior + COLOR_WEIGHT * vote.view_as(prior)
    # Deep inside the object, a colour that the background shares is still the object's.
    halves = functional.interpolate(scores[:, None], scale_factor=2, mode="bilinear")
    core = -functional.max_pool2d(-halves, 5, stride=1, padding=2)
    belief = belief.maximum(functional.interpolate(core, size, mode="bilinear"))
    belief = functional.avg_pool2d(belief, 3, stride=1, padding=1, count_include_pad=False)
    return functional.interpolate(belief, pixels.shape[1:3], mode="bilinear")[:, 0] > CUT
