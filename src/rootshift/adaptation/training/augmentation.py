"""Random changes of framing and colour, made on the device for a whole batch at once.

Nothing is mirrored: that would change the class of a digit, a letter or an arrow.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.encoders.descriptors import shrink

_MOST_ZOOM = 1.35
_MOST_STRETCH = 1.15
_MOST_SHIFT = 0.15  # Of the half width.
_MOST_TURN = math.radians(12)
_MOST_COLOUR_CHANGE = 0.3
_MOST_SHRINKING = 8
_MOST_LOG_GAMMA = 0.7


def augment(pixels: Tensor, generator: torch.Generator, *, spared: float = 0.0) -> Tensor:
    """Change `[items, views, H, W, 3]` in 0..255. An item's views all change alike.

    Each item has the chance `spared` of staying as it is.
    """
    items, views = pixels.shape[:2]
    draws = torch.rand(8, items, generator=generator) * 2 - 1
    draws *= torch.rand(items, generator=generator) >= spared
    draws = draws.repeat_interleave(views, dim=1).to(pixels.device, non_blocking=True)
    images = pixels.flatten(0, 1).permute(0, 3, 1, 2).float()
    images = _recolour(_reframe(images, draws[:5]), draws[5:])
    return images.permute(0, 2, 3, 1).unflatten(0, (items, views))


def degrade(pixels: Tensor, generator: torch.Generator) -> Tensor:
    """A stronger `augment`, for one item: a closer crop, and often no colour or no fine detail."""
    draws = (torch.rand(8, 1, generator=generator) * 2 - 1).to(pixels.device)
    zoom, colour, detail, gamma = torch.rand(4, generator=generator).tolist()
    draws[0] -= zoom
    images, size = pixels[0].permute(0, 3, 1, 2).float(), pixels.shape[2]
    draws = draws.expand(-1, len(images))
    images = _recolour(_reframe(images, draws[:5]), draws[5:])
    if colour < 0.5:
        images = images.mean(dim=1, keepdim=True).expand(-1, 3, -1, -1)
    if detail < 0.5:
        images = shrink(shrink(images, max(round(size / _MOST_SHRINKING ** (2 * detail)), 1)), size)
    images = 255 * (images / 255).clamp(0, 1) ** math.exp(_MOST_LOG_GAMMA * (2 * gamma - 1))
    return images.permute(0, 2, 3, 1)[None]


def _reframe(images: Tensor, draws: Tensor) -> Tensor:
    zoom, stretch, turn = _MOST_ZOOM ** draws[0], _MOST_STRETCH ** draws[1], _MOST_TURN * draws[2]
    across, down = zoom * stretch, zoom / stretch
    matrix = torch.stack(
        [
            *(across * turn.cos(), -across * turn.sin(), _MOST_SHIFT * draws[3]),
            *(down * turn.sin(), down * turn.cos(), _MOST_SHIFT * draws[4]),
        ],
        dim=1,
    )
    grid = F.affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
    # What comes into the frame takes the colour of the corners, most often the background's.
    last_row, last_column = images.shape[2] - 1, images.shape[3] - 1
    fill = images[:, :, ::last_row, ::last_column].mean(dim=(2, 3), keepdim=True)
    return F.grid_sample(images - fill, grid, align_corners=False).add_(fill)


def _recolour(images: Tensor, draws: Tensor) -> Tensor:
    brightness, contrast, saturation = (1 + _MOST_COLOUR_CHANGE * draws)[..., None, None, None]
    grey = images.mean(dim=1, keepdim=True)
    images = torch.lerp(grey, images, saturation)
    images = torch.lerp(grey.mean(dim=(2, 3), keepdim=True), images, contrast)
    return images.mul_(brightness).clamp_(0, 255)
