"""Small image operations that several causes share."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Pixels

LUMA = np.array([0.299, 0.587, 0.114], dtype=np.float32)
_BATCH = 16


def in_batches(function: Callable[[Tensor], Tensor], pixels: Pixels) -> Floats:
    """Run `function` on `[batch, 3, H, W]` floats in 0..255, a few images at a time."""
    batches = (pixels[start : start + _BATCH] for start in range(0, len(pixels), _BATCH))
    images = (torch.from_numpy(batch.astype(np.float32)).permute(0, 3, 1, 2) for batch in batches)
    return torch.cat([function(batch) for batch in images]).numpy()


def grey(images: Tensor) -> Tensor:
    """From `[n, 3, H, W]` to `[n, 1, H, W]`."""
    return (images.permute(0, 2, 3, 1) @ torch.from_numpy(LUMA))[:, None]


def box_mean(images: Tensor, size: int, *, stride: int) -> Tensor:
    """As `avg_pool2d`, which is several times slower when there are only three channels."""
    channels = images.shape[1]
    kernel = torch.full((channels, 1, size, size), size**-2)
    return F.conv2d(images, kernel, stride=stride, groups=channels)


def shrink(pixels: Pixels, factor: int) -> Floats:
    """Average squares of `factor` pixels: `[n, H / factor, W / factor, 3]`."""
    return in_batches(
        lambda images: box_mean(images, factor, stride=factor).permute(0, 2, 3, 1), pixels
    )


def coverage(masks: Flags, factor: int) -> Floats:
    """The share of each square of `factor` pixels that the mask covers."""
    return shrink(masks[..., None].view(np.uint8), factor)[..., 0]


def as_pixels(values: Floats) -> Pixels:
    return values.round().clip(0, 255).astype(np.uint8)
