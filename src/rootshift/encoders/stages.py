"""Cutting a network into stages that run one after another.

Maps, masks, patches, view pooling and partial training all need to stop or start midway.
"""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from rootshift.encoders.dinov2 import Dinov2
from rootshift.errors import RootshiftError

_PROBE_TOKENS = 16


@torch.no_grad()
def cut_into_stages(network: nn.Module, size: int) -> list[nn.Module]:
    """Stages that share the network's modules. One that cannot be cut is a single stage."""
    if isinstance(network, Dinov2):
        return _cut(network)
    probe, tried = _probe(2, 3, size, size), network
    if is_transformer(network):
        # The blocks are a plain chain and nearly all of the work, so the trial leaves them out.
        tried = copy.deepcopy(network, {id(network.blocks): nn.Sequential()})
    try:
        expected = tried(probe.clone())
    except (RuntimeError, AssertionError, ValueError) as error:
        raise RootshiftError(f"the backbone cannot take {size} px images: {error}") from error
    if not isinstance(expected, Tensor):
        raise RootshiftError(f"the backbone returns a {type(expected).__name__}, not a tensor")
    return _cut(network) if _reproduces(_cut(tried), probe.clone(), expected) else [network]


@torch.no_grad()
def pooling_shortcut(stages: list[nn.Module]) -> list[nn.Module]:
    """The same pooled features for less work, where a transformer reads its class token alone."""
    if not isinstance(stages[0], _Tokens):
        return stages
    *early, last_block, norm, pool = stages
    shortened = [*early, _ClassToken(last_block), norm, pool]
    if isinstance(stages[0].networks[0], Dinov2):
        return shortened
    # Weights that are yet to be loaded can leave a block so faint that any shortcut would pass.
    tried = copy.deepcopy(last_block)
    for parameter in tried.parameters():
        parameter.copy_((_probe(*parameter.shape) - 0.5) / 2)
    tokens = _probe(2, _PROBE_TOKENS, stages[0].width)
    is_same = _reproduces([_ClassToken(tried), norm, pool], tokens, pool(norm(tried(tokens))))
    return shortened if is_same else stages


def is_timms(module: nn.Module, name: str) -> bool:
    """Whether it is just that class of timm's, which is slow to import."""
    return type(module).__name__ == name and type(module).__module__.startswith("timm.")


def is_transformer(network: nn.Module) -> bool:
    return isinstance(network, Dinov2) or is_timms(network, "VisionTransformer")


def has_weights(module: nn.Module) -> bool:
    """Whether it holds a convolution or a matrix, as opposed to a norm or nothing."""
    return any(parameter.ndim > 1 for parameter in module.parameters())


def _probe(*shape: int) -> Tensor:
    return torch.rand(shape, generator=torch.Generator().manual_seed(0))


def _cut(network: Any) -> list[nn.Module]:
    if is_transformer(network):
        return [_Tokens(network), *network.blocks, network.norm, _TokenPool(network)]
    stages: list[list[nn.Module]] = []
    for layer in _layers(network):
        # Norms and activations stay with the weights before them.
        if not stages or has_weights(layer) or _pools_globally(layer):
            stages.append([])
        stages[-1].append(layer)
    return [nn.Sequential(*layers) for layers in stages]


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
        return torch.allclose(
            actual.flatten(1),
            expected.flatten(1),
            rtol=1e-4,
            atol=1e-4 * float(expected.abs().max()),
        )
    except Exception:  # Children that do not chain fail in any way they like.
        return False


class _Tokens(nn.Module):
    """A vision transformer up to its first block."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.patch_embed = network.patch_embed
        self.norm = network.norm_pre
        self.width = network.embed_dim
        self.networks = (network,)  # In a tuple, so that its blocks are not counted as ours.

    def forward(self, images: Tensor) -> Tensor:
        # timm has no public step for the position embedding. Should this one change, the trial
        # in `cut_into_stages` fails, and the network runs as a single stage.
        return self.norm(self.networks[0]._pos_embed(self.patch_embed(images)))


class _ClassToken(nn.Module):
    """A transformer block, computed for the first token only.

    One query needs no key or value of any token: the key matrix is applied to the query, and the
    value matrix to the tokens' weighted mean. The key's bias is the same for all, and drops out.
    """

    def __init__(self, block: Any) -> None:
        super().__init__()
        self.block = block

    def forward(self, tokens: Tensor) -> Tensor:
        block, attention = self.block, self.block.attn
        by_head = 3, attention.num_heads, -1
        _, to_key, to_value = attention.qkv.weight.unflatten(0, by_head)  # [heads, D, C]
        value_bias = attention.qkv.bias.unflatten(0, by_head)[2]
        normed = block.norm1(tokens)
        query = attention.qkv(normed[:, 0]).unflatten(1, by_head)[:, 0] * attention.scale
        weights = (torch.einsum("nhd,hdc->nhc", query, to_key) @ normed.mT).softmax(dim=2)
        attended = torch.einsum("nhc,hdc->nhd", weights @ normed, to_value) + value_bias
        token = tokens[:, :1] + block.ls1(attention.proj(attended.flatten(1)[:, None]))
        return token + block.ls2(block.mlp(block.norm2(token)))


class _TokenPool(nn.Module):
    """A vision transformer after its last norm."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self._network = (network,)

    def forward(self, tokens: Tensor) -> Tensor:
        return self._network[0].forward_head(tokens, pre_logits=True)
