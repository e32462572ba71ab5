"""The default backbone in 8-bit integers, which an x86 processor multiplies twice as fast.

The ranges of the activations are fixed and ship with the package, so an item's features depend on
nothing but the item. The class token stays in floating point: it holds the outliers, it is what
the features are read from, and it is only one token of 257.
"""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.encoders.dinov2 import attend
from rootshift.encoders.weights import are_same_weights, signature

CALIBRATED_SIZE = 224
CALIBRATION_FILE = "dinov2-small.ranges"
LEVELS = 255
LAYERS = "attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"
_ROWS = 8


class Ranges(NamedTuple):
    """Of each input channel of a linear layer. Level `n` stands for `low + n * step`."""

    low: Tensor
    step: Tensor
    mean: Tensor


class Int8Linear:
    def __init__(self, linear: nn.Linear, ranges: Ranges, gain: Tensor | None = None) -> None:
        """`gain` multiplies each output."""
        weight = linear.weight if gain is None else gain[:, None] * linear.weight
        bias = linear.bias if gain is None else gain * linear.bias
        stepped = weight * ranges.step
        # Without VNNI, neighbouring products are summed in 16 bits. This keeps them from overflow.
        pairs = stepped[:, ::2] + stepped[:, 1::2]
        reach = torch.maximum(stepped.abs().amax(dim=1), pairs.abs_().amax(dim=1))
        self._scales = reach.clamp(min=1e-20) / 127
        integers = stepped.div_(self._scales[:, None]).round_()
        # The mean input gets the exact output, whatever the rounding.
        mean_level = (ranges.mean - ranges.low) / ranges.step
        self._bias = bias + weight @ ranges.mean - self._scales * (integers @ mean_level)
        self._packed = torch.ops.onednn.qlinear_prepack(integers.to(torch.int8), None)
        self._zeros = torch.zeros(len(weight), dtype=torch.long)
        self._per_step, self._offset = 1 / ranges.step, 0.5 - ranges.low / ranges.step
        self._ranges = ranges

    def __call__(self, levels: Tensor) -> Tensor:
        return self._run(levels, 1.0, 0, torch.float32, "none", [], "")

    def levels(self, inputs: Tensor) -> Tensor:
        return _as_levels(torch.addcmul(self._offset, inputs, self._per_step))

    def normed_levels(self, inputs: Tensor, norm: nn.LayerNorm) -> Tensor:
        """The levels of `norm(inputs)`, in one pass."""
        weight, bias = norm.weight * self._per_step, norm.bias * self._per_step + self._offset
        return _as_levels(F.layer_norm(inputs, norm.normalized_shape, weight, bias, norm.eps))

    def gelu_levels(self, levels: Tensor, following: Int8Linear) -> Tensor:
        """The input of the `following` layer, whose channels must all have one range."""
        low, step, _ = (float(values[0]) for values in following._ranges)
        return self._run(levels, step, round(-low / step), torch.uint8, "gelu", [], "none")

    def _run(self, levels: Tensor, *output: object) -> Tensor:
        weights = self._packed, self._scales, self._zeros, self._bias
        return torch.ops.onednn.qlinear_pointwise(levels, 1.0, 0, *weights, *output)


class Int8Block(nn.Module):
    """One of the transformer's blocks, for inference."""

    def __init__(self, block: Any, ranges: Mapping[str, Ranges], dtype: torch.dtype) -> None:
        """`dtype` is that of the attention."""
        super().__init__()
        self.block, self._dtype = block, dtype
        self._qkv = Int8Linear(block.attn.qkv, ranges["attn.qkv"])
        self._proj = Int8Linear(block.attn.proj, ranges["attn.proj"], block.ls1.gamma)
        self._fc1 = Int8Linear(block.mlp.fc1, ranges["mlp.fc1"])
        self._fc2 = Int8Linear(block.mlp.fc2, ranges["mlp.fc2"], block.ls2.gamma)

    def forward(self, tokens: Tensor) -> Tensor:
        block = self.block
        qkv = self._qkv(self._qkv.normed_levels(tokens, block.norm1))
        qkv[:, 0] = _in_equal_batches(block.attn.qkv, block.norm1(tokens[:, 0]))
        attended = attend(qkv.to(self._dtype), is_fused=self._dtype == torch.float32)
        first = tokens[:, 0] + block.ls1(_in_equal_batches(block.attn.proj, attended[:, 0].float()))
        tokens = self._proj(self._proj.levels(attended)).add_(tokens)
        hidden = self._fc1.gelu_levels(self._fc1.normed_levels(tokens, block.norm2), self._fc2)
        tokens += self._fc2(hidden)
        tokens[:, 0] = first + block.ls2(_in_equal_batches(block.mlp, block.norm2(first)))
        return tokens


class _OneAtATime(nn.Module):
    """A layer that stays in floating point, and gets the same shape whatever the batch."""

    def __init__(self, layer: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.layer, self._dtype = layer.to(dtype), dtype

    def forward(self, inputs: Tensor) -> Tensor:
        items = inputs.to(self._dtype).contiguous().split(1)
        return torch.cat([self.layer(item) for item in items]).float()


def quantise(network: Any, dtype: torch.dtype) -> bool:
    """Replace the middle blocks, if the weights are those that were calibrated.

    The first block cannot be rounded: on a plain background, that changes the features greatly.
    """
    saved, blocks = _calibration(), network.blocks
    if next(blocks.parameters()).dtype != torch.float32:
        return False
    if not are_same_weights(signature(blocks[:-1]), saved["signature"].tolist()):
        return False
    network.patch_embed = _OneAtATime(network.patch_embed, torch.float32)
    blocks[0] = _OneAtATime(blocks[0], dtype)
    for number in range(1, len(blocks) - 1):
        ranges = {layer: Ranges(*saved[f"{number}.{layer}"]) for layer in LAYERS}
        blocks[number] = Int8Block(blocks[number], ranges, dtype)
    return True


def is_quantised(network: nn.Module) -> bool:
    return any(isinstance(module, Int8Block) for module in network.modules())


@cache
def _calibration() -> dict[str, Tensor]:
    return safetensors.torch.load(
        files("rootshift.encoders").joinpath(CALIBRATION_FILE).read_bytes()
    )


def _as_levels(values: Tensor) -> Tensor:
    return values.clamp_(0, LEVELS).byte()


def _in_equal_batches(layer: nn.Module, rows: Tensor) -> Tensor:
    """The last bits of a product depend on its shape, and rounding to levels would magnify them."""
    padded = F.pad(rows, (0, 0, 0, -len(rows) % _ROWS))
    return torch.cat([layer(batch) for batch in padded.split(_ROWS)])[: len(rows)]
