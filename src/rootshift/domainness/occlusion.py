"""The occlusion map of Tommasi et al.: cover a square, and see how far the features move."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, fx, nn

from rootshift import defaults
from rootshift.aliases import Floats, Pixels
from rootshift.domainness.windows import WindowedNetwork
from rootshift.encoders.encoder import Encoder
from rootshift.encoders.runtime import Runtime
from rootshift.errors import RootshiftError

_CPU_COPIES_AT_ONCE = 128
_CPU_WHOLE_COPIES_AT_ONCE = 16
_ACCELERATOR_COPIES_AT_ONCE = 1024
MAX_POSITIONS = 20_000


class Occlusion:
    """Maps for one network and one grid of squares. The setup is shared by all images."""

    def __init__(
        self,
        encoder: Encoder,
        runtime: Runtime,
        *,
        square: int = defaults.OCCLUSION_SQUARE,
        stride: int = defaults.OCCLUSION_STRIDE,
    ) -> None:
        self._encoder = encoder.for_inference(runtime)
        self._device = runtime.device
        bands = square_bands(encoder.preprocessing.size, square, stride).to(runtime.device)
        # The share that each position has in each pixel's mean, along one axis.
        self._shares = bands / bands.sum(dim=0)
        network = self._encoder.network
        traced = _trace_convolutional(network)
        if not runtime.is_cpu:
            at_once = _ACCELERATOR_COPIES_AT_ONCE
        else:
            at_once = _CPU_COPIES_AT_ONCE if traced else _CPU_WHOLE_COPIES_AT_ONCE
        self._passes: list[Callable[[Tensor, Tensor], Tensor]] = []
        for positions in torch.arange(len(bands) ** 2).split(at_once):
            rows, columns = bands[positions // len(bands)], bands[positions % len(bands)]
            covered = rows[:, :, None] & columns[:, None, :]
            self._passes.append(
                WindowedNetwork(traced, covered) if traced else partial(_whole, network, covered)
            )

    @torch.inference_mode()
    def __call__(self, pixels: Pixels) -> Floats:
        """For each pixel of `[H, W, 3]`, the mean change over the squares that cover it."""
        image = self._encoder.normalise(torch.tensor(pixels, device=self._device))
        fill = image.new_zeros(3)  # The mean colour, once normalised.
        changes = []
        for run in self._passes:
            features = run(image, fill).flatten(1).float()
            changes.append((features[1:] - features[0]).norm(dim=1))
        grid = torch.cat(changes).view(len(self._shares), -1)
        return (self._shares.T @ grid @ self._shares).cpu().numpy()


def square_bands(size: int, square: int, stride: int) -> Tensor:
    """`[positions, size]`, true where the square lies. The last may hang over the edge."""
    if not 1 <= stride <= square <= size:
        raise RootshiftError(
            f"occlusion needs 1 <= stride <= square <= {size}, not stride {stride}, square {square}"
        )
    starts = torch.arange(0, size - square + stride, stride)[:, None]
    if len(starts) ** 2 > MAX_POSITIONS:
        raise RootshiftError(
            f"stride {stride} gives {len(starts) ** 2} positions, over the limit of {MAX_POSITIONS}"
        )
    return (starts <= torch.arange(size)) & (torch.arange(size) < starts + square)


def _trace_convolutional(network: nn.Module) -> fx.GraphModule | None:
    """None for networks that cannot be traced or that attend globally: they run on whole copies."""
    if any("Attention" in type(module).__name__ for module in network.modules()):
        return None
    try:
        return fx.symbolic_trace(network)
    except Exception:  # Tracing runs the network's own code, which may raise anything.
        return None


def _whole(network: nn.Module, covered: Tensor, image: Tensor, fill: Tensor) -> Tensor:
    copies = torch.where(covered[:, None], fill[:, None, None], image)
    return network(torch.cat([image[None], copies]))
