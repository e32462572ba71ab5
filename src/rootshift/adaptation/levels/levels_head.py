"""The fusion: the mean of the nine pairs' margins, plus the whole image's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.adaptation.levels.patches import LEVELS, split_features
from rootshift.adaptation.models.head import Answers, Head, TemperedHead
from rootshift.adaptation.models.memory_head import MemoryHead
from rootshift.adaptation.refine.feature_head import FeatureHead
from rootshift.aliases import Side

PAIRS = len(LEVELS) ** 2  # Source level first, target level second: LL, LM, LH, ML, ...


def _refined_head(settings: dict[str, Any]) -> Head:
    return MemoryHead(**settings) if "anchors" in settings else FeatureHead(**settings)


class LevelsHead(TemperedHead):
    """Each pair is a linear map. It gives margins, or the input of that pair's refined head."""

    whole_weight: Tensor
    whole_bias: Tensor
    pair_weights: Tensor  # [PAIRS, level width, outputs]
    pair_biases: Tensor

    def __init__(
        self,
        *,
        whole_shape: list[int],
        pair_shape: list[int],
        whole_head: dict[str, Any],
        pair_heads: list[dict[str, Any]],
    ) -> None:
        super().__init__()
        self.register_buffer("whole_weight", torch.zeros(whole_shape))
        self.register_buffer("whole_bias", torch.zeros(whole_shape[1]))
        self.register_buffer("pair_weights", torch.zeros(PAIRS, *pair_shape))
        self.register_buffer("pair_biases", torch.zeros(PAIRS, pair_shape[1]))
        # It always gives the embedding and the flag, and the margins too if the pairs are refined.
        self.whole_head = _refined_head(whole_head)
        self.pair_heads: Any = nn.ModuleList(map(_refined_head, pair_heads))

    def settings(self) -> dict[str, Any]:
        return {
            "whole_shape": list(self.whole_weight.shape),
            "pair_shape": list(self.pair_weights.shape[1:]),
            "whole_head": self.whole_head.settings(),
            "pair_heads": [head.settings() for head in self.pair_heads],
        }

    def margins(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The whole image's `[items, classes]`, and the pairs' `[PAIRS, items, classes]`."""
        whole, levels = split_features(features, len(self.whole_weight))
        pairs = [
            levels[pair % len(LEVELS)] @ self.pair_weights[pair] + self.pair_biases[pair]
            for pair in range(PAIRS)
        ]
        if not self.pair_heads:
            return F.normalize(whole, dim=1) @ self.whole_weight + self.whole_bias, torch.stack(
                pairs
            )
        heads = zip([self.whole_head, *self.pair_heads], [whole, *pairs], strict=True)
        margins = torch.stack([2 * head(part, "target").probabilities - 1 for head, part in heads])
        return margins[0], margins[1:]

    def logits(self, features: Tensor) -> Tensor:
        whole, pairs = self.margins(features)
        return whole + pairs.mean(dim=0)

    def forward(self, features: Tensor, side: Side) -> Answers:
        answers = self.whole_head(features[:, : len(self.whole_weight)], side)
        return answers._replace(probabilities=self.calibrated(self.logits(features)))
