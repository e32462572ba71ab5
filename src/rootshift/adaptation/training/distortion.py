"""Heavy augmentation: it leaves the outline of things, and little of how they were photographed.

Nothing is mirrored: that would change the class of a digit, a letter or an arrow.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.encoders.encoder import standardise

_MOST_LOG_ZOOM = 0.3
_MOST_WARP = 0.2  # Of each of stretch, turn, shear and shift.
_MOST_LOG_GAMMA = 0.7
_MOST_SHADING, _MOST_NOISE = 0.8, 0.5  # In standard deviations of the image.


def distort(images: Tensor) -> Tensor:
    """From `[items, 3, H, W]` in 0..255 to standardised grey. It draws from torch's global seed."""
    mixture = torch.empty_like(images[:, :, :1, :1]).exponential_()
    grey = _warp((images * F.normalize(mixture, p=1, dim=1)).sum(dim=1, keepdim=True))

    def uniform() -> Tensor:
        return torch.rand_like(grey[:, :, :1, :1])

    def now_and_then() -> Tensor:
        return uniform() * (uniform() < 0.5)

    grey = grey - grey.amin(dim=(2, 3), keepdim=True)
    grey = grey / (grey.amax(dim=(2, 3), keepdim=True) + 1)
    grey = grey ** (_MOST_LOG_GAMMA * (2 * uniform() - 1)).exp()
    # Between two chances of inversion, a dilation thickens strokes as often as it thins them.
    grey = torch.where(uniform() < 0.5, 1 - grey, grey)
    grey = grey.lerp(F.max_pool2d(grey, 3, 1, 1), now_and_then())
    grey = torch.where(uniform() < 0.5, 1 - grey, grey)
    grey = grey.lerp(F.avg_pool2d(grey, 3, 1, 1, count_include_pad=False), now_and_then())
    grey = standardise(255 * grey)
    shading = F.interpolate(torch.randn_like(grey[..., :3, :3]), grey.shape[2:], mode="bilinear")
    noise = torch.randn_like(grey)
    grey = grey + _MOST_SHADING * uniform() * shading + _MOST_NOISE * now_and_then() * noise
    return standardise(255 * grey)


def _warp(images: Tensor) -> Tensor:
    draws = 2 * torch.rand(6, len(images), device=images.device) - 1
    zoom = (_MOST_LOG_ZOOM * draws[0]).exp()
    stretch, turn, shear, right, down = _MOST_WARP * draws[1:]
    wide, high = zoom * stretch.exp(), zoom / stretch.exp()
    matrix = torch.stack(
        [
            *(wide * turn.cos(), shear - zoom * turn.sin(), right),
            *(zoom * turn.sin(), high * turn.cos(), down),
        ],
        dim=1,
    )
    grid = F.affine_grid(matrix.view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode="border", align_corners=False)
