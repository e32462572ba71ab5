"""The linear SVM, and the Domain Adaptation Machine that carries it to the target."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

_SVM_COST = 1.0
_SVM_ITERATIONS = 150
_DAM_TRUST = 10.0  # Duan et al.'s lambda: how closely to follow the source's margins.
_DAM_MOST_ITEMS = 4000


class Affine(NamedTuple):
    weight: Tensor  # [features, outputs]
    bias: Tensor  # [outputs]

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


def linear_svm(features: Tensor, labels: Tensor) -> Affine:
    """One against the rest with the squared hinge, all classes in one optimisation."""
    signs = 2 * F.one_hot(labels.to(features.device)).float() - 1
    mean = features.mean(dim=0)
    centred = features - mean
    weight = features.new_zeros(features.shape[1], signs.shape[1], requires_grad=True)
    bias = signs.mean(dim=0).requires_grad_()
    optimiser = torch.optim.LBFGS(
        [weight, bias], max_iter=_SVM_ITERATIONS, history_size=10, line_search_fn="strong_wolfe"
    )

    def objective() -> Tensor:
        optimiser.zero_grad()
        hinge = (1 - signs * (centred @ weight + bias)).relu()
        loss = weight.square().sum() / 2 + _SVM_COST * hinge.square().sum()
        loss.backward()
        return loss.detach()

    optimiser.step(objective)
    return Affine(weight.detach(), (bias - mean @ weight).detach())


def adapted_pairs(classifiers: Sequence[Affine], targets: Sequence[Tensor]) -> list[Affine]:
    """Each classifier's machine for each target in turn. A target's kernel is solved once."""
    joined = Affine(*(torch.cat(parts, dim=-1) for parts in zip(*classifiers, strict=True)))
    machines = [adaptation_machine(joined, target) for target in targets]
    return [
        Affine(*(part.chunk(len(classifiers), dim=-1)[index] for part in machine))
        for index in range(len(classifiers))
        for machine in machines
    ]


def adaptation_machine(classifier: Affine, target: Tensor) -> Affine:
    """Kernel ridge regression on the target's items toward the source classifier's margins.

    That is the machine with one source, no target labels, a linear kernel and an epsilon of 0.
    """
    target = target[:: len(target) // _DAM_MOST_ITEMS + 1]
    margins, mean = classifier(target), target.mean(dim=0)
    centred = target - mean
    kernel = centred @ centred.T + torch.eye(len(target), device=target.device) / _DAM_TRUST
    weight = centred.T @ torch.linalg.solve(kernel, margins - margins.mean(dim=0))
    return Affine(weight, margins.mean(dim=0) - mean @ weight)
