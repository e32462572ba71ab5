"""A nearest-class-mean classifier, by cosine, in a space where classes are round."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.learning import TINY


class Scaling(NamedTuple):
    """How features become points."""

    scale: Tensor  # [features]
    angular: Tensor  # [], whether to bring each point to unit length

    @classmethod
    def blank(cls, features: int) -> Scaling:
        return cls(torch.ones(features), torch.tensor(False))

    def apply(self, features: Tensor) -> Tensor:
        scaled = features.float() * self.scale
        return torch.where(self.angular, F.normalize(scaled, dim=1), scaled)


class Space(NamedTuple):
    """How points become unit vectors."""

    origin: Tensor  # [features]
    projection: Tensor  # [features, features]
    # A constant extra coordinate. It lets a cosine see how far a point is from the origin, which
    # in few dimensions matters as much as its direction.
    lift: Tensor  # []

    @classmethod
    def blank(cls, features: int) -> Space:
        return cls(*map(torch.zeros, ((features,), (features, features), ())))

    def directions(self, points: Tensor) -> Tensor:
        """Unit vectors ``[items, features + 1]`` for points ``[items, features]``."""
        return self.direction_of(points - self.origin)

    def direction_of(self, offsets: Tensor) -> Tensor:
        whitened = offsets @ self.projection
        return F.normalize(torch.cat([whitened, self.lift.expand_as(whitened[:, :1])], 1), dim=1)


class PrototypeClassifier(NamedTuple):
    origin: Tensor  # With the next two, a `Space`.
    projection: Tensor
    lift: Tensor
    prototypes: Tensor  # [classes, features], in the features' own units, relative to the origin
    inverse_temperature: Tensor  # [], logits per unit of cosine
    bias: Tensor  # [classes]

    @classmethod
    def blank(cls, features: int, classes: int) -> PrototypeClassifier:
        return cls(*Space.blank(features), *map(torch.zeros, ((classes, features), (), (classes,))))

    @property
    def space(self) -> Space:
        return Space(self.origin, self.projection, self.lift)

    def directions(self, points: Tensor) -> Tensor:
        return self.space.directions(points)

    def cosines(self, directions: Tensor) -> Tensor:
        """``[items, classes]``."""
        return directions @ self.prototype_directions().T

    def prototype_directions(self) -> Tensor:
        return self.space.direction_of(self.prototypes)

    def logits(self, cosines: Tensor) -> Tensor:
        return self.inverse_temperature * cosines + self.bias


def joint_directions(directions: Sequence[Tensor], weights: Tensor) -> Tensor:
    """Unit vectors whose cosine is the weighted mean of the cosines of several `directions`."""
    return torch.cat([weights[i].sqrt() * part for i, part in enumerate(directions)], dim=1)


def class_means(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    """``[classes, features]``; zero for a class without items."""
    sums = points.new_zeros(classes, points.shape[1]).index_add_(0, labels, points)
    return sums / labels.bincount(minlength=classes).clamp(min=1)[:, None]


def scatter_shape(deviations: Tensor) -> Tensor:
    """The scatter matrix of ``[items, features]``, scaled so that its mean eigenvalue is 1."""
    scatter = deviations.T @ deviations
    return scatter / scatter.diagonal().mean().clamp(min=TINY)


def whitening(scatter: Tensor, shrinkage: float) -> Tensor:
    """A projection that makes `scatter` round, once `shrinkage` is added to its eigenvalues."""
    identity = torch.eye(len(scatter))
    scatter = scatter / scatter.diagonal().mean().clamp(min=TINY)
    factor = torch.linalg.cholesky(scatter + shrinkage * identity)
    return torch.linalg.solve_triangular(factor, identity, upper=False).T
