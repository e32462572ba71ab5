"""The target's class mix, and the bias that it justifies."""

from torch import Tensor

from rootshift.learning.temperature import temper

_PRIOR_STRENGTH = 0.5  # An estimated mix may be wrong, so its log prior counts half.
_RARE_SHARE = 0.1  # Of an even share: no class is treated as much rarer than this.
_MIX_POWER = 2.0  # Without sharpening, small probabilities add up for a class that is absent.


def class_mix(probabilities: Tensor) -> Tensor:
    """Each class's share of ``[items, classes]``."""
    return temper(probabilities, _MIX_POWER).mean(dim=0)


def prior_bias(counts: Tensor) -> Tensor:
    """Logits ``[classes]`` that lean toward the common classes."""
    bias = _PRIOR_STRENGTH * (counts + 1 + _RARE_SHARE * counts.mean()).log()
    return bias - bias.max()
