"""The `none` method: a classifier fitted to the source alone."""

import torch
from torch import Tensor
from torch.nn import functional

from rootshift.adaptation.feature_head import FeatureHead


def fit_baseline(
    source: Tensor, labels: Tensor, *, groups: Tensor | None = None, seed: int = 0
) -> FeatureHead:
    unit = functional.normalize(source.float(), dim=1)
    wanted = functional.one_hot(labels).float()
    head = FeatureHead(features=unit.shape[1], classes=wanted.shape[1])
    head.weight = torch.linalg.solve(unit.T @ unit + torch.eye(unit.shape[1]), unit.T @ wanted)
    head.weight = head.weight.contiguous()
    return head
