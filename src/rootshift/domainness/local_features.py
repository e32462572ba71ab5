"""What the domain classifier sees of each cell of an image."""

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.encoders.encoder import Encoder, Extractor

IMAGE_SIZE = 256
GRID = 16

_STATISTICS = 19
_TEXTURE_WINDOWS = (3, 7)
# Deep layers describe what is in the picture, which a few hundred images are quick to overfit.
_EMPHASIS = {"statistics": 3.0, "early": 0.5, "deep": 0.15}


class LocalFeatures(Extractor):
    """`[items, GRID, GRID, width]`: pixel statistics, then a frozen network's layers in order."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        encoder.require_grids("the map of a shift")
        self.backbone = encoder

    def settings(self) -> object:
        return GRID, _STATISTICS

    def forward(self, pixels: Tensor) -> Tensor:
        return local_features(self.backbone, pixels)


def local_features(encoder: Encoder, pixels: Tensor) -> Tensor:
    layers, _ = encoder.activations(encoder.normalise(pixels[:, 0]), coarsest=GRID)
    # A compressed range keeps faint texture visible beside strong edges, and fits float16.
    cells = [(10 * _means(layer).float()).asinh() for layer in layers]
    statistics = _pixel_statistics(pixels[:, 0].permute(0, 3, 1, 2).contiguous().float())
    return torch.cat([statistics, *cells], dim=1).permute(0, 2, 3, 1).half().contiguous()


def deep_channels(width: int) -> slice:
    return slice((width + _STATISTICS) // 2, None)


def emphasis(width: int) -> Tensor:
    """How much each channel counts once it is standardised."""
    weights = torch.full((width,), _EMPHASIS["early"])
    weights[:_STATISTICS], weights[deep_channels(width)] = (
        _EMPHASIS["statistics"],
        _EMPHASIS["deep"],
    )
    return weights


def _pixel_statistics(images: Tensor) -> Tensor:
    """Colour, tint and fine texture, which a network trained to name objects learns to ignore."""
    logs = (images + 8).log()
    tint = 5 * (logs - logs.mean(dim=1, keepdim=True))
    colour, grey = images / 128 - 1, images.mean(dim=1, keepdim=True)
    smoothed = [
        F.avg_pool2d(grey, side, stride=1, padding=side // 2, count_include_pad=False)
        for side in _TEXTURE_WINDOWS
    ]
    texture = (grey - torch.cat(smoothed, dim=1)).abs()
    return torch.cat(
        [
            *(_means(tint), _peaks(tint), _peaks(-tint), _means(colour), _peaks(colour)),
            *((_means(texture) + 0.1).log(), (_peaks(texture) + 0.3).log()),
        ],
        dim=1,
    )


def _means(values: Tensor) -> Tensor:
    return F.adaptive_avg_pool2d(values, GRID)


def _peaks(values: Tensor) -> Tensor:
    return F.adaptive_max_pool2d(values, GRID)
