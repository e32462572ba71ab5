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


def dispersion(counts: Tensor, mix: Tensor) -> float:
    """How far `counts` are from `mix`, beyond sampling noise, as a squared relative spread."""
    expected = mix * counts.sum()
    chi_square = ((counts - expected).square() / expected).sum()
    return max(float((chi_square - (len(mix) - 1)) / counts.sum()), 0.0)


def resembles(counts: Tensor, mix: Tensor) -> bool:
    return dispersion(counts, mix) < _LIKE_MIX_DISPERSION


def likely_mix(counts: Tensor, source_mix: Tensor) -> tuple[Tensor, float]:
    """The even mix or the source's, whichever `counts` resemble more, and how much, in 0..1."""
    even = torch.full_like(source_mix, 1 / len(source_mix))
    mix = min(even, source_mix, key=lambda candidate: dispersion(counts, candidate))
    return mix, 1 / (1 + (dispersion(counts, mix) / _LIKE_MIX_DISPERSION) ** 2)


def balancing_bias(logits: Tensor, mix: Tensor, strength: float) -> Tensor:
    """Logits ``[classes]`` that move the predicted mix part of the way toward `mix`.

    Each class gets `strength` times the log of its shortfall, as measured with the bias applied.
    """
    wanted, bias = mix * len(logits) + 1, torch.zeros_like(mix)
    for _ in range(_BALANCING_STEPS):
        found = (logits + bias).softmax(dim=1).sum(dim=0) + 1
        bias = bias.lerp(strength * (wanted / found).log(), _BALANCING_RATE)
    return bias.clamp(-_LARGEST_BALANCING_BIAS, _LARGEST_BALANCING_BIAS)
