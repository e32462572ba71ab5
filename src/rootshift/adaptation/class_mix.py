"""The target's class mix, and the biases that it justifies."""

import torch
from torch import Tensor

_PRIOR_STRENGTH = 0.5  # An estimated mix is only half believed.
_RARE_SHARE = 0.1  # Of an even share: no class is treated as much rarer than this.
_LIKE_MIX_DISPERSION = 0.15  # Where balancing has fallen to half its strength.
_LARGEST_BALANCING_BIAS = 2.0  # In logits, so that a confident item keeps its class.
_BALANCING_STEPS = 20
_BALANCING_RATE = 0.4


def prior_bias(counts: Tensor) -> Tensor:
    """Logits ``[classes]`` that lean toward the common classes."""
    bias = _PRIOR_STRENGTH * (counts + 1 + _RARE_SHARE * counts.mean()).log()
    return bias - bias.max()


def target_bias(logits: Tensor, counts: Tensor, source_mix: Tensor, *, lean: float) -> Tensor:
    """Logits ``[classes]`` for a target whose classes seem to have `counts` items.

    As far as the counts resemble the even mix or the source's, what is left of the difference is
    taken for the classifier's error, and balanced away. As far as they resemble neither, they are
    taken to be real, and followed with strength `lean`.
    """
    even = torch.full_like(source_mix, 1 / len(source_mix))
    mix = min(even, source_mix, key=lambda candidate: _dispersion(counts, candidate))
    likeness = 1 / (1 + (_dispersion(counts, mix) / _LIKE_MIX_DISPERSION) ** 2)
    prior = prior_bias(counts.lerp(mix * len(logits), likeness))
    return _balancing_bias(logits, mix, likeness) + lean * prior


def share_a_mix(counts: Tensor, source_counts: Tensor) -> bool:
    """Whether two samples differ in their class mix by little more than chance."""
    pooled = (counts + source_counts) / (counts + source_counts).sum()
    sizes = counts.sum(), source_counts.sum()
    gap = ((counts / sizes[0] - source_counts / sizes[1]).square() / pooled).sum()
    by_chance = (len(counts) - 1) * (1 / sizes[0] + 1 / sizes[1])
    return bool(gap - by_chance < _LIKE_MIX_DISPERSION)


def _dispersion(counts: Tensor, mix: Tensor) -> float:
    """How far `counts` are from `mix`, beyond sampling noise, as a squared relative spread."""
    expected = mix * counts.sum()
    chi_square = ((counts - expected).square() / expected).sum()
    return max(float((chi_square - (len(mix) - 1)) / counts.sum()), 0.0)


def _balancing_bias(logits: Tensor, mix: Tensor, strength: float) -> Tensor:
    """Logits ``[classes]`` that move the predicted mix part of the way toward `mix`.

    Each class gets `strength` times the log of its shortfall, as measured with the bias applied.
    """
    wanted, bias = mix * len(logits) + 1, torch.zeros_like(mix)
    for _ in range(_BALANCING_STEPS):
        found = (logits + bias).softmax(dim=1).sum(dim=0) + 1
        bias = bias.lerp(strength * (wanted / found).log(), _BALANCING_RATE)
    return bias.clamp(-_LARGEST_BALANCING_BIAS, _LARGEST_BALANCING_BIAS)
