"""Accuracy on the target, estimated without its labels."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Reference:
    beliefs: Tensor  # [items, classes]


@dataclass(frozen=True)
class AccuracyEstimate:
    accuracy: float
    low: float
    high: float


def estimate_accuracy(predicted: Tensor, reference: Reference) -> AccuracyEstimate:
    chances = reference.beliefs[torch.arange(len(predicted)), predicted] * (predicted >= 0)
    accuracy = float(chances.mean())
    return AccuracyEstimate(accuracy, max(accuracy - 0.07, 0.0), min(accuracy + 0.07, 1.0))


def class_accuracy(predicted: Tensor, reference: Reference) -> Tensor:
    beliefs = reference.beliefs
    hits = predicted[:, None] == torch.arange(beliefs.shape[1])
    return (beliefs * hits).sum(0) / beliefs.sum(0)
