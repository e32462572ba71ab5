"""Cheap descriptors of shape and texture, for shifts that blind a large backbone.

Each works on a grey copy of the image, so that no change of colour or exposure reaches it. All
take the same 224 px input as the backbone, so an image is decoded once for all of them.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.encoder import Encoder, Extractor, standardise

_LUMA = (0.299, 0.587, 0.114)
# Standardised images get the level and the contrast of an ordinary photo.
_GREY_MEAN, _GREY_STD = 115.0, 50.0


def shrink(images: Tensor, size: int) -> Tensor:
    """Resize `[items, C, H, W]` to a square, averaging over what falls between its pixels."""
    return F.interpolate(images, (size, size), mode="bilinear", antialias=True)


def grey_copy(pixels: Tensor, size: int) -> Tensor:
    """From `[items, 1, H, W, 3]` to `[items, 1, size, size]`."""
    values = pixels.float()
    return shrink(values @ values.new_tensor(_LUMA), size)


def as_pixels(standardised: Tensor) -> Tensor:
    """What an `Encoder` takes: `[items, 1, H, W, 3]`, around the middle of 0..255."""
    return (_GREY_MEAN + _GREY_STD * standardised)[..., None].expand(-1, -1, -1, -1, 3)


class Descriptor(Extractor):
    width: int

    def __init__(self, preprocessing: Preprocessing) -> None:
        super().__init__()
        self._preprocessing = preprocessing

    @property
    def preprocessing(self) -> Preprocessing:
        return self._preprocessing

    def settings(self) -> object:
        return self._preprocessing


class GradientHistograms(Descriptor):
    """Histograms of oriented gradients (Dalal and Triggs, 2005), on overlapping cells.

    The orientations are unsigned, so a dark mark on white equals a white one on dark.
    """

    SIZE, CELLS, BINS = 48, 6, 9
    _SELECTIVITY = 12  # The power of a cosine that halves at one bin's distance.
    width = BINS * CELLS**2

    def forward(self, pixels: Tensor) -> Tensor:
        grey = F.pad(grey_copy(pixels, self.SIZE), (1, 1, 1, 1), mode="replicate")
        across = grey[..., 1:-1, 2:] - grey[..., 1:-1, :-2]
        down = grey[..., 2:, 1:-1] - grey[..., :-2, 1:-1]
        magnitude = (across.square() + down.square() + 1e-6).sqrt()
        angles = torch.arange(self.BINS, device=grey.device)[:, None, None] * math.pi / self.BINS
        alignment = (across * angles.cos() + down * angles.sin()) / magnitude
        # The floor keeps the power clear of denormal numbers, which are very slow.
        votes = magnitude * alignment.abs().clamp(min=0.01) ** self._SELECTIVITY
        return F.normalize(shrink(votes, self.CELLS).flatten(1).sqrt(), dim=1)


class Textures(Descriptor):
    """A ResNet's third stage on a 3 x 3 grid, randomly projected. Its last stage is dropped."""

    SIZE, width = 112, 576
    projection: Tensor

    def __init__(self, preprocessing: Preprocessing, resnet: Encoder) -> None:
        super().__init__(preprocessing)
        network: Any = resnet.network
        network.layer4 = network.global_pool = nn.Identity()
        self.resnet = Encoder(resnet.spec, network)
        with torch.no_grad():
            inputs = self._grid(torch.zeros(1, 1, self.SIZE, self.SIZE, 3)).shape[1]
        projection = torch.randn(inputs, self.width, generator=torch.Generator().manual_seed(0))
        self.register_buffer("projection", projection / math.sqrt(self.width))

    def forward(self, pixels: Tensor) -> Tensor:
        return self._grid(pixels) @ self.projection

    def _grid(self, pixels: Tensor) -> Tensor:
        grey = as_pixels(standardise(grey_copy(pixels, self.SIZE)))
        maps = self.resnet.network(self.resnet.normalise(grey[:, 0]))
        return F.avg_pool2d(maps.float(), 3, stride=2).sqrt().flatten(1)


class SmallNetworkFeatures(Descriptor):
    """A small network that was trained on the source, run on an image and on its negative."""

    SIZE, width = 32, 128

    def __init__(self, preprocessing: Preprocessing, network: Encoder) -> None:
        super().__init__(preprocessing)
        self.network = network

    def forward(self, pixels: Tensor) -> Tensor:
        grey = standardise(grey_copy(pixels, self.SIZE))
        return (self.network(as_pixels(grey)) + self.network(as_pixels(-grey))) / 2
