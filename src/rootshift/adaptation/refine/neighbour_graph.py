"""A graph of target items that look alike, over which they share their evidence.

The weight of a link falls smoothly to zero at the edge of a neighbourhood, so a rounding error
cannot change an answer by changing who the neighbours are.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MOST_NEIGHBOURS = 15
_FEWEST_NEIGHBOURS = 2
_SHARE_OF_A_CLASS = 0.6  # A neighbourhood must fit inside a class of average size.
_RAMP = 0.2  # The outer part of a neighbourhood, where links fade.
_FADE = 0.1  # Of that ramp: where the last of an item's own neighbours fade too.
_NARROWEST_RAMP = 1e-4  # Well above the rounding error of a cosine.
_PULL = 0.92  # How much an item's neighbours count against its own evidence.
_SPREADING_STEPS = 5
_ROWS_AT_ONCE = 1024


class NeighbourGraph(NamedTuple):
    others: Tensor  # [items, neighbours], nearest first
    weights: Tensor  # [items, neighbours], in 0..1

    @classmethod
    def of(cls, directions: Tensor, classes: int) -> NeighbourGraph:
        """Link distinct unit vectors, at least four of them."""
        fitting = int(_SHARE_OF_A_CLASS * len(directions) / classes)
        neighbours = min(max(fitting, _FEWEST_NEIGHBOURS), MOST_NEIGHBOURS)
        cosines, others = nearest(directions, directions, neighbours + 2)
        cosines, others = cosines[:, 1:], others[:, 1:]  # The nearest is the item itself.
        return cls.linking(cosines, others, cosines[:, -1])

    @classmethod
    def linking(cls, cosines: Tensor, others: Tensor, edges_of_others: Tensor) -> NeighbourGraph:
        """The last column is the first item left out. A crowded neighbour is harder to link to."""
        cosines, own_edge, others = cosines[:, :-1], cosines[:, -1:], others[:, :-1]
        edge = (own_edge + edges_of_others[others]) / 2
        ramp = (_RAMP * (1 - edge)).clamp(min=_NARROWEST_RAMP)
        inside = ((cosines - edge) / ramp).clamp(0, 1)
        fade = ((cosines - own_edge) / (_FADE * ramp)).clamp(max=1)
        return cls(others, inside * fade)

    def total(self, values: Tensor) -> Tensor:
        """Each item's weighted sum of its neighbours' ``[items, columns]``."""
        return F.embedding_bag(self.others, values, mode="sum", per_sample_weights=self.weights)

    def smooth(self, own: Tensor) -> Tensor:
        """Spread probabilities ``[items, classes]`` along the links: label propagation."""
        degrees, smoothed = self.weights.sum(dim=1, keepdim=True) + 1, own
        for _ in range(_SPREADING_STEPS):
            smoothed = own.lerp((smoothed + self.total(smoothed)) / degrees, _PULL)
        return smoothed

    def disagreement(self, guesses: Tensor) -> float:
        """The share of links between items of different class indices."""
        return float((guesses[self.others] != guesses[:, None]).float().mean())

    def coherence(self, guesses: Tensor) -> float:
        """How often an item's neighbours share its class index: 0 by chance, and 1 always."""
        return agreement(guesses, guesses[self.others])


def nearest(queries: Tensor, items: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """For each unit vector in `queries`, the cosines and the rows of the nearest `items`."""
    blocks = [(block @ items.T).topk(count, dim=1) for block in queries.split(_ROWS_AT_ONCE)]
    cosines, rows = map(torch.cat, zip(*blocks, strict=True))
    return cosines, rows


def agreement(guesses: Tensor, votes: Tensor) -> float:
    """Cohen's kappa, at least 0, between class indices ``[items]`` and ``[items, votes]``."""
    classes = int(max(guesses.max(), votes.max())) + 1
    shares = [
        part.flatten().bincount(minlength=classes) / part.numel() for part in (guesses, votes)
    ]
    observed, chance = (votes == guesses[:, None]).float().mean(), shares[0] @ shares[1]
    return max(float((observed - chance) / (1 - chance).clamp(min=1e-3)), 0.0)
