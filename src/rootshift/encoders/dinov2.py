"""The default backbone, under timm's names for its weights.

Importing timm takes longer than importing torch, and most commands need no other network.
"""

import math
from collections import OrderedDict
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

DINOV2_SMALL = "vit_small_patch14_dinov2.lvd142m"
_WIDTH, _HEADS, _DEPTH, PATCH = 384, 6, 12, 14
_EPSILON = 1e-6


class _Linear(nn.Linear):
    def reset_parameters(self) -> None:
        """Random weights would only be overwritten."""


class _Gain(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(_WIDTH))

    def forward(self, tokens: Tensor) -> Tensor:
        return tokens * self.gamma


class _Attention(nn.Module):
    num_heads, scale, fused_attn = _HEADS, (_WIDTH / _HEADS) ** -0.5, True

    def __init__(self) -> None:
        super().__init__()
        self.qkv, self.proj = _Linear(_WIDTH, 3 * _WIDTH), _Linear(_WIDTH, _WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.proj(attend(self.qkv(tokens), is_fused=self.fused_attn))


def attend(qkv: Tensor, *, is_fused: bool) -> Tensor:
    query, key, value = qkv.unflatten(2, (3, _HEADS, -1)).permute(2, 0, 3, 1, 4).unbind()
    if is_fused:
        attended = F.scaled_dot_product_attention(query, key, value)
    else:
        attended = ((query * _Attention.scale) @ key.mT).softmax(dim=-1) @ value
    return attended.transpose(1, 2).flatten(2)


class _Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.norm1, self.attn, self.ls1 = nn.LayerNorm(_WIDTH, _EPSILON), _Attention(), _Gain()
        self.norm2 = nn.LayerNorm(_WIDTH, _EPSILON)
        widen, narrow = _Linear(_WIDTH, 4 * _WIDTH), _Linear(4 * _WIDTH, _WIDTH)
        self.mlp = nn.Sequential(OrderedDict(fc1=widen, act=nn.GELU(), fc2=narrow))
        self.ls2 = _Gain()

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.ls1(self.attn(self.norm1(tokens)))
        return tokens + self.ls2(self.mlp(self.norm2(tokens)))


class _Patches(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.proj = nn.Conv2d(3, _WIDTH, PATCH, PATCH)

    def forward(self, images: Tensor) -> Tensor:
        return self.proj(images).flatten(2).mT


class Dinov2(nn.Module):
    """Its weights are not set until they are loaded."""

    embed_dim = num_features = _WIDTH
    num_prefix_tokens = 1

    def __init__(self, size: int) -> None:
        super().__init__()
        self._side = size // PATCH
        self.cls_token = nn.Parameter(torch.empty(1, 1, _WIDTH))
        self.pos_embed = nn.Parameter(torch.empty(1, 1 + self._side**2, _WIDTH))
        self.patch_embed, self.norm_pre = _Patches(), nn.Identity()
        self.blocks = nn.Sequential(*(_Block() for _ in range(_DEPTH)))
        self.norm = nn.LayerNorm(_WIDTH, _EPSILON)

    def load_published(self, state: Mapping[str, Tensor]) -> None:
        """Its position embedding is for larger images."""
        first, grid = state["pos_embed"].float().tensor_split([1], dim=1)
        grid = grid.mT.unflatten(2, (math.isqrt(grid.shape[1]), -1))
        grid = F.interpolate(grid, (self._side, self._side), mode="bicubic", antialias=True)
        self.load_state_dict({**state, "pos_embed": torch.cat([first, grid.flatten(2).mT], dim=1)})

    def forward(self, images: Tensor) -> Tensor:
        return self.forward_head(self.forward_features(images))

    def forward_features(self, images: Tensor) -> Tensor:
        return self.norm(self.blocks(self._pos_embed(self.patch_embed(images))))

    def forward_head(self, tokens: Tensor, *, pre_logits: bool = True) -> Tensor:
        return tokens[:, 0]

    def _pos_embed(self, patches: Tensor) -> Tensor:
        first = self.cls_token.expand(patches.shape[0], -1, -1)
        return torch.cat([first, patches], dim=1) + self.pos_embed
