"""The linear SVM, and the Domain Adaptation Machine that carries it to the target."""

import warnings
from collections.abc import Sequence
from typing import NamedTuple

import torch
from sklearn.svm import LinearSVC
from torch import Tensor

_SVM_TOLERANCE = 0.01
_DAM_TRUST = 10.0  # Duan et al.'s lambda: how closely to follow the source's margins.
_DAM_MOST_ITEMS = 4000


class Affine(NamedTuple):
    weight: Tensor  # [features, outputs]
    bias: Tensor  # [outputs]

    def __call__(self, features: Tensor) -> Tensor:
        return features @ self.weight + self.bias


def linear_svm(features: Tensor, labels: Tensor) -> Affine:
    """One against the rest, with a margin for each class."""
    # liblinear penalises the intercept, which centred features hardly need.
    mean, svm = features.mean(dim=0), LinearSVC(tol=_SVM_TOLERANCE, random_state=0)
    with warnings.catch_warnings(action="ignore"):  # It takes one item a class for a mistake.
        svm.fit((features - mean).cpu(), labels.cpu())
    weight, bias = features.new_tensor(svm.coef_.T), features.new_tensor(svm.intercept_)
    if len(bias) == 1:  # For two classes it gives the second one's margin alone.
        weight, bias = torch.cat([-weight, weight], dim=1), torch.cat([-bias, bias])
    return Affine(weight, bias - mean @ weight)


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
