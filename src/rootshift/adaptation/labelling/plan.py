"""The order in which to label a target, so that any first part of it is useful."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.labelling.principal_space import PrincipalSpace
from rootshift.adaptation.models.model import answer_in_blocks
from rootshift.adaptation.problem import Fit, Problem

# A chosen item teaches most, but is harder than the rest. Only a random one can measure.
Purpose = Literal["teach", "measure"]
_PATTERN: tuple[Purpose, ...] = ("teach", "measure", "teach")
_MOST_CANDIDATES = 1500
_NOISE = 0.1  # The variance of a label, where an item's own is 1.
_LEAST_DOUBT, _DOUBT_POWER = 0.1, 1.5


@dataclass(frozen=True)
class LabelRequest:
    path: str
    suggestion: str
    purpose: Purpose
    row: int  # In the problem's target.


def plan_labels(problem: Problem, fit: Fit, count: int) -> tuple[LabelRequest, ...]:
    """A longer plan starts with the shorter one."""
    target, classes = fit.features[1], problem.source.collection.classes
    candidates = target[:_MOST_CANDIDATES]  # In order of a hash, so a random sample.
    parts = candidates.tensor_split(fit.extractor.split()[1] if fit.extractor else [], dim=1)
    directions = torch.cat([PrincipalSpace.fit(part).directions(part) for part in parts], dim=1)
    doubts = _doubts(answer_in_blocks(fit.head, candidates, "target").probabilities)
    shuffled = np.random.default_rng(problem.seed).permutation(len(target)).tolist()
    plan = order_items(F.normalize(directions, dim=1), doubts, shuffled, count)
    guesses = answer_in_blocks(fit.head, target[[*plan]], "target").probabilities.argmax(dim=1)
    return tuple(
        LabelRequest(problem.target.collection.items[row].name, classes[guess], purpose, row)
        for (row, purpose), guess in zip(plan.items(), guesses.tolist(), strict=True)
    )


def order_items(
    directions: Tensor, doubts: Tensor, shuffled: list[int], count: int
) -> dict[int, Purpose]:
    """Choose the item that tells most about the doubtful ones, given those before it.

    That is the greatest fall in the weighted variance of a Gaussian process. The first rows have
    `directions` and `doubts`, and only they can be chosen. Random items follow `shuffled`.
    """
    covariance, is_free = directions @ directions.T, torch.ones(len(doubts), dtype=torch.bool)
    plan: dict[int, Purpose] = {}
    at_random = (row for row in shuffled if row not in plan)
    for position in range(min(count, len(shuffled))):
        purpose = _PATTERN[position % len(_PATTERN)]
        if purpose == "teach":
            gains = covariance.square() @ doubts / (covariance.diagonal() + _NOISE)
            row = int(gains.where(is_free, -1).argmax())
        else:
            row = next(at_random)
        plan[row] = purpose
        if row < len(doubts):
            is_free[row], shared = False, covariance[row].clone()
            covariance.addr_(shared, shared, alpha=-1 / float(shared[row] + _NOISE))
    return plan


def _doubts(probabilities: Tensor) -> Tensor:
    """By the rank of the margin, as the probabilities themselves may be badly calibrated."""
    first, second = probabilities.topk(2, dim=1).values.T
    ranks = (second - first).argsort(stable=True).argsort() / len(first)
    return (ranks + _LEAST_DOUBT) ** _DOUBT_POWER
