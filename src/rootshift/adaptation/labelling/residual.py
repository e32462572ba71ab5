"""Learning from a few labels: ridge regression on what a model's probabilities get wrong.

There are several models to start from, and several kinds of features to regress on. Every
combination is fitted, and they are averaged by how well each predicts labels that it has not seen.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_RIDGES = (0.03, 0.2, 1.0)
_TRUSTS = (1.0, 0.6, 0.3)  # How much of a model's probabilities is kept.
_CONSTANT = 0.15  # A feature that all items share, so that a class can grow as a whole.
_ERROR_FLOOR = 0.5  # Or a few lucky labels would give one combination all the weight.
_SHARPNESS = 0.5
_FIRST_MODELS_LEAD = 2.0  # In log odds. The labels must outweigh it.
_LEAST_WEIGHT = 0.05  # A lighter model is not worth running.


class Residual(NamedTuple):
    trusts: Tensor  # [models]
    weight: Tensor  # [all the spaces' axes, outputs]
    bias: Tensor  # [outputs]

    def scores(self, beliefs: Tensor, directions: Tensor) -> Tensor:
        """From `[models, items, classes]` and the spaces' directions side by side."""
        blend = (self.trusts[:, None, None] * beliefs).sum(dim=0)
        blend = F.pad(blend, (0, len(self.bias) - blend.shape[1]))
        return blend + directions @ self.weight + self.bias


def as_beliefs(probabilities: Tensor) -> Tensor:
    """Calibration without labels is cautious, which would let a single label overturn too much."""
    return F.normalize(probabilities.square(), p=1, dim=1)


def fit_correction(
    beliefs: Tensor, directions: Tensor, widths: Sequence[int], labels: Tensor, outputs: int
) -> Residual:
    """A label may be past the models' last class, up to `outputs`."""
    trusts, ridges = torch.tensor(_TRUSTS), torch.tensor(_RIDGES)[:, None]
    if not len(labels):
        first = torch.eye(len(beliefs))[0]
        return Residual(first, torch.zeros(sum(widths), outputs), torch.zeros(outputs))
    beliefs = F.pad(beliefs, (0, outputs - beliefs.shape[2]))
    # [models, trusts, labels, outputs]
    residuals = F.one_hot(labels, outputs) - trusts[:, None, None] * beliefs[:, None]
    solvers, errors = [], []
    for scales in _column_scales(widths):
        inputs = F.pad(directions * scales, (0, 1), value=_CONSTANT)
        left, values, right = torch.linalg.svd(inputs, full_matrices=False)
        shrinkages = values.square() / (values.square() + ridges)  # [ridges, rank]
        projected = left.T @ residuals
        for shrinkage, inverse in zip(shrinkages, values / (values.square() + ridges), strict=True):
            leverages = left.square() @ shrinkage
            left_out = (residuals - (left * shrinkage) @ projected) / (1 - leverages[:, None])
            errors.append(left_out.square().sum(dim=(2, 3)))
            solvers.append((F.pad(scales, (0, 1), value=_CONSTANT), right, inverse, projected))

    evidence = -_SHARPNESS * len(labels) * (torch.stack(errors) + _ERROR_FLOOR).log()
    evidence[:, 0] += _FIRST_MODELS_LEAD
    weights = (evidence - evidence.max()).exp()  # [spaces x ridges, models, trusts]
    weights *= (weights.sum(dim=(0, 2)) >= _LEAST_WEIGHT * weights.sum())[:, None]
    weights /= weights.sum()
    solution = sum(
        scales[:, None] * (right.T * inverse) @ torch.einsum("mt,mtro->ro", shares, projected)
        for shares, (scales, right, inverse, projected) in zip(weights, solvers, strict=True)
    )
    solution = torch.as_tensor(solution)
    return Residual(weights.sum(dim=0) @ trusts, solution[:-1], solution[-1])


def _column_scales(widths: Sequence[int]) -> Tensor:
    """Each space alone, and then all of them together."""
    alone = torch.eye(len(widths)).repeat_interleave(torch.tensor(widths), dim=1)
    together = torch.full_like(alone[:1], len(widths) ** -0.5)
    return torch.cat([alone, together]) if len(widths) > 1 else alone
