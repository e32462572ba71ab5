"""Cutting a network into stages that run one after another.

Maps, masks, patches, view pooling and partial training all need to stop or start midway.
"""

from collections.abc import Iterator
from typing import Any

import torch
from timm.models.vision_transformer import VisionTransformer
from torch import Tensor, nn

from rootshift.errors import RootshiftError


def cut_into_stages(network: nn.Module, size: int) -> list[nn.Module]:
    """Stages that share the network's modules. One that cannot be cut is a single stage."""
    probe = torch.rand(2, 3, size, size, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        try:
            expected = network(probe.clone())
        except (RuntimeError, AssertionError, ValueError) as error:
            raise RootshiftError(f"the backbone cannot take {size} px images: {error}") from error
        if not isinstance(expected, Tensor):
            raise RootshiftError(f"the backbone returns a {type(expected).__name__}, not a tensor")
        for stages in _candidate_cuts(network):
            if _reproduces(stages, probe.clone(), expected):
                return stages
    return [network]


def has_weights(module: nn.Module) -> bool:
    """Whether it holds a convolution or a matrix, as opposed to a norm or nothing."""
    return any(parameter.ndim > 1 for parameter in module.parameters())


def _candidate_cuts(network: Any) -> Iterator[list[nn.Module]]:
    if type(network) is VisionTransformer:
        yield [_Tokens(network), *network.blocks, network.norm, _TokenPool(network)]
    stages: list[list[nn.Module]] = []
    for layer in _layers(network):
        # Norms and activations stay with the weights before them.
        if not stages or has_weights(layer) or _pools_globally(layer):
            stages.append([])
        stages[-1].append(layer)
    yield [nn.Sequential(*layers) for layers in stages]


def _layers(module: nn.Module) -> Iterator[nn.Module]:
    for child in module if isinstance(module, nn.Sequential) else module.children():
        if type(child) is nn.Sequential:
            yield from _layers(child)
        else:
            yield child


def _pools_globally(layer: nn.Module) -> bool:
    return isinstance(layer, nn.Flatten) or "Adaptive" in type(layer).__name__


def _reproduces(stages: list[nn.Module], probe: Tensor, expected: Tensor) -> bool:
    try:
        actual = nn.Sequential(*stages)(probe)
        return torch.allclose(actual.flatten(1), expected.flatten(1), rtol=1e-4, atol=1e-6)
    except Exception:  # Children that do not chain fail in any way they like.
        return False


class _Tokens(nn.Module):
    """A vision transformer up to its first block."""

    def __init__(self, network: VisionTransformer) -> None:
        super().__init__()
        self.patch_embed = network.patch_embed
        self.norm = network.norm_pre
        self._network = (network,)  # In a tuple, so that its blocks are not counted as ours.

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self._network[0]._pos_embed(self.patch_embed(images)))


class _TokenPool(nn.Module):
    """A vision transformer after its last norm."""

    def __init__(self, network: VisionTransformer) -> None:
        super().__init__()
        self._network = (network,)

    def forward(self, tokens: Tensor) -> Tensor:
        return self._network[0].forward_head(tokens, pre_logits=True)
