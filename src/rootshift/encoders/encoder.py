"""A backbone with its preprocessing, over items that have one view or several."""

import copy
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import accumulate, pairwise
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from rootshift.cache import cache_key
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.quantisation import CALIBRATED_SIZE, is_quantised, quantise
from rootshift.encoders.runtime import Runtime
from rootshift.encoders.stages import (
    cut_into_stages,
    has_weights,
    is_timms,
    is_transformer,
    pooling_shortcut,
)
from rootshift.errors import RootshiftError

OWN_MODULE = "module"
_NOISE_FLOOR = 4.0  # In grey levels. It keeps a blank image from being stretched into noise.


@dataclass(frozen=True)
class EncoderSpec:
    architecture: str
    preprocessing: Preprocessing
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # The views' final features are averaged, which leaves a shape comparable with one photo.
    # For shapes their maximum follows the mean, since a telling part may show in one view only.
    appends_maximum: bool = False
    # In place of both: how many stages see each view alone, before the element-wise maximum.
    stages_per_view: int | None = None
    # Or no pooling: this many views' features side by side, with some repeated or left out.
    kept_views: int | None = None
    # Each image is brought to a mean of 0 and a deviation of 1, in place of `mean` and `std`.
    standardises: bool = False


class Extractor(nn.Module):
    """Anything that maps uint8 pixels, `[items, views, H, W, 3]`, to an array for each item."""

    stays_local = False  # Its results are not cached, and it is not sent to Ray.

    @property
    def encoder(self) -> Encoder:
        return next(module for module in self.modules() if isinstance(module, Encoder))

    @property
    def preprocessing(self) -> Preprocessing:
        return self.encoder.spec.preprocessing

    def settings(self) -> object:
        """Whatever besides the weights decides the output."""
        return None

    def fingerprint(self) -> str:
        parts = [module for module in self.modules() if isinstance(module, Extractor)]
        return cache_key([(type(p).__name__, p.settings()) for p in parts], weights_digest(self))

    def split(self) -> tuple[list[Extractor], list[int]]:
        """The parts whose features lie side by side, and the columns between them."""
        return [self], []

    def for_inference(self, runtime: Runtime) -> Self:
        """A copy that runs as fast as it can and is no longer fit for training or saving."""
        fast = copy.deepcopy(self).cpu().eval().requires_grad_(False)
        for module in list(fast.modules()):
            if isinstance(module, Encoder):
                module.speed_up(runtime)
        return fast.to(runtime.device)


class Concatenation(Extractor):
    """Several extractors that take the same pixels, with their features side by side."""

    def __init__(self, parts: Mapping[str, Extractor], widths: Sequence[int]) -> None:
        super().__init__()
        self.parts: Any = nn.ModuleDict(parts)
        self.widths = list(widths)

    @property
    def preprocessing(self) -> Preprocessing:
        return next(iter(self.parts.values())).preprocessing

    def split(self) -> tuple[list[Extractor], list[int]]:
        return list(self.parts.values()), list(accumulate(self.widths[:-1]))

    def forward(self, pixels: Tensor) -> Tensor:
        return torch.cat([part(pixels) for part in self.parts.values()], dim=1)


class Encoder(Extractor):
    mean: Tensor
    std: Tensor

    def __init__(self, spec: EncoderSpec, network: nn.Module) -> None:
        super().__init__()
        self.spec = spec
        self.network = network.eval()
        self._cut()
        self.dtype = torch.float32
        self.register_buffer("mean", torch.tensor(spec.mean) * 255, persistent=False)
        self.register_buffer("std", torch.tensor(spec.std) * 255, persistent=False)

    def settings(self) -> object:
        # Two modules can hold the same weights and compute different things with them.
        return asdict(self.spec), self.probe().tolist() if self.is_own_module else None

    @torch.no_grad()
    def probe(self) -> Tensor:
        """The features of a fixed pattern: a fingerprint of what the network computes."""
        size = self.preprocessing.size
        return self((torch.arange(size * size * 3) ** 2 % 251).view(1, 1, size, size, 3))

    @property
    def is_own_module(self) -> bool:
        return self.spec.architecture == OWN_MODULE

    @property
    def has_patch_tokens(self) -> bool:
        return is_transformer(self.network) and len(self.stages) > 1

    @property
    def has_batch_norm(self) -> bool:
        return any(isinstance(module, nn.BatchNorm2d) for module in self.modules())

    @property
    def weighted_stages(self) -> list[int]:
        """The indices of the stages that hold a convolution or a matrix."""
        return [index for index, stage in enumerate(self.stages) if has_weights(stage)]

    @property
    def first_dense_stage(self) -> int | None:
        """The stage after the last convolution, if fully connected layers follow it."""
        convolutional = [
            index
            for index in self.weighted_stages
            if any(isinstance(module, nn.Conv2d) for module in self.stages[index].modules())
        ]
        is_followed = len(convolutional) > 1 and convolutional[-1] != self.weighted_stages[-1]
        return convolutional[-1] + 1 if is_followed else None

    def with_spec(self, **changes: Any) -> Encoder:
        """Another encoder around the same network."""
        changed = copy.copy(self)
        changed.spec = replace(self.spec, **changes)
        return changed

    def forward(self, pixels: Tensor) -> Tensor:
        """Pooled features, `[items, width]`."""
        return self.run(self.normalise(pixels)).float()

    def normalise(self, pixels: Tensor) -> Tensor:
        """From `[..., H, W, 3]` in 0..255 to the network's input, `[..., 3, H, W]`."""
        if self.spec.standardises:
            return standardise(pixels.float()).to(self.dtype).movedim(-1, -3)
        # As whole rows, since torch would loop over three values at a time.
        mean, std = (values.repeat(pixels.shape[-2], 1) for values in (self.mean, self.std))
        return ((pixels.float() - mean) / std).to(self.dtype).movedim(-1, -3)

    def run(self, inputs: Tensor, start: int = 0, stop: int | None = None) -> Tensor:
        """Run `stages[start:stop]` on `[items, views, ...]`.

        Without `stop` the result is `[items, width]`. With it, the views axis stays.
        """
        items, values = inputs.shape[0], inputs.flatten(0, 1)
        stages = self._pooling_stages if stop is None else self.stages
        for number, stage in list(enumerate(stages, start=1))[start:stop]:
            values = stage(values)
            if number == (self.spec.stages_per_view or len(self.stages)):
                values = self._pool_views(values.unflatten(0, (items, -1)))
        return values.flatten(1) if stop is None else values.unflatten(0, (items, -1))

    def activations(self, images: Tensor, *, coarsest: int = 1) -> tuple[list[Tensor], Tensor]:
        """The last `[images, C, h, w]` at each resolution, finest first, and the last output.

        With `coarsest`, the run ends early, where the grid has fewer than that many cells a side.
        """
        by_side: dict[int, Tensor] = {}
        # Our own stages serve unless the network could not be cut, or has its channels last.
        is_unusual = len(self.stages) == 1 or getattr(self.network, "output_fmt", "") == "NHWC"
        if is_unusual and hasattr(self.network, "forward_intermediates"):
            network: Any = self.network
            last, grids = network.forward_intermediates(images, output_fmt="NCHW")
            fine = [grid for grid in grids if grid.shape[-1] >= coarsest] or grids[:1]
            by_side = {grid.shape[-1]: grid for grid in fine}
            return list(by_side.values()), network.forward_head(last)
        values, job = images, (images.shape[-1], coarsest)
        for number, stage in enumerate(self.stages[: self._needed_stages.get(job)]):
            values = stage(values)
            grid = self._as_grid(values)
            if grid is not None and (grid.shape[-1] >= coarsest or not by_side):
                by_side[grid.shape[-1]] = grid
            elif coarsest > 1:
                self._needed_stages[job] = number  # Later runs leave this stage out.
                break
        return list(by_side.values()), values

    @torch.no_grad()
    def require_grids(self, job: str) -> None:
        size = self.preprocessing.size
        if not self.activations(self.normalise(self.mean.expand(1, size, size, 3)))[0]:
            raise RootshiftError(
                f"{job} needs a backbone's feature maps, and none can be taken from this "
                f"{self.spec.architecture}; use another, such as resnet18 or dinov2-small"
            )

    def speed_up(self, runtime: Runtime) -> None:
        # Nothing is known about what precision or layout a user's module tolerates.
        if self.is_own_module or self.dtype != torch.float32:
            return
        is_calibrated = self.has_patch_tokens and self.preprocessing.size == CALIBRATED_SIZE
        self.choose_attention(runtime)
        # Another encoder may share the network, and have got to it first.
        if is_quantised(self.network) or (
            runtime.quantises and is_calibrated and quantise(self.network, runtime.dtype)
        ):
            self._cut()
            return
        if is_timms(self.network, "ResNet"):
            _fold_batch_norm(self.network)
            self._cut()
        self.network.to(runtime.dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.dtype = runtime.dtype

    def choose_attention(self, runtime: Runtime) -> None:
        """On a CPU in bfloat16, two plain products take half the time of torch's fused kernel."""
        if not self.is_own_module:
            is_fused = not (runtime.is_cpu and runtime.dtype == torch.bfloat16)
            for module in self.network.modules():
                if self.has_patch_tokens and hasattr(module, "fused_attn"):
                    module.fused_attn = is_fused  # type: ignore[assignment]

    def _cut(self) -> None:
        # Plain lists, so that saved weights keep the network's own names.
        self.stages = cut_into_stages(self.network, self.preprocessing.size)
        self._pooling_stages = pooling_shortcut(self.stages)
        self._needed_stages: dict[tuple[int, int], int] = {}

    def _pool_views(self, views: Tensor) -> Tensor:
        if self.spec.stages_per_view:
            return views.amax(dim=1)
        if kept := self.spec.kept_views:
            return views[:, torch.arange(kept) * views.shape[1] // kept].flatten(1)
        return mean_and_maximum(views) if self.spec.appends_maximum else views.float().mean(dim=1)

    def _as_grid(self, values: Tensor) -> Tensor | None:
        if values.ndim == 3:  # A transformer's tokens.
            patches = values[:, getattr(self.network, "num_prefix_tokens", 0) :]
            side = math.isqrt(patches.shape[1])
            if side * side == patches.shape[1]:
                return patches.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        is_grid = values.ndim == 4 and values.shape[2] == values.shape[3] > 1
        return values if is_grid else None


def mean_and_maximum(views: Tensor) -> Tensor:
    """From `[items, views, width]` to `[items, 2 * width]`."""
    return torch.cat([views.float().mean(dim=1), views.amax(dim=1)], dim=1)


def standardise(images: Tensor) -> Tensor:
    """Give each image in 0..255, the last three axes, a mean of 0 and a deviation of about 1."""
    axes = -3, -2, -1
    centred = images - images.mean(dim=axes, keepdim=True)
    return centred / (centred.square().mean(dim=axes, keepdim=True).sqrt() + _NOISE_FLOOR)


def weights_digest(module: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in module.state_dict().items():
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _fold_batch_norm(network: nn.Module) -> None:
    """Fold each batch norm of a timm ResNet into the convolution that is declared before it."""
    for parent in list(network.modules()):
        children = list(parent.named_children())
        for (conv_name, conv), (norm_name, norm) in pairwise(children):
            if type(conv) is nn.Conv2d and type(norm) is nn.BatchNorm2d:
                setattr(parent, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(parent, norm_name, nn.Identity())
