"""Target items that look alike share their evidence.

The weight of a link falls smoothly to zero at the edge of a neighbourhood, so a rounding error
cannot change an answer by changing who the neighbours are.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.prototypes import TINY

MOST_NEIGHBOURS = 15
_FEWEST_NEIGHBOURS = 2
_SHARE_OF_A_CLASS = 0.6  # A neighbourhood must fit inside a class of average size.
_RAMP = 0.2  # The outer part of a neighbourhood, where links fade.
_FADE = 0.1  # Of that ramp: where the last of an item's own neighbours fade too.
_NARROWEST_RAMP = 1e-4  # Well above the rounding error of a cosine.
_STRONGEST_PULL = 0.8
_SPREADING_STEPS = 10
_LEAST_DIVERSITY = 1e-3
_ROWS_AT_ONCE = 1024


class Links(NamedTuple):
    others: Tensor  # [items, neighbours], nearest first
    weights: Tensor  # [items, neighbours], in 0..1

    def total(self, values: Tensor) -> Tensor:
        """Each item's weighted sum of its neighbours' ``[others, columns]``."""
        columns = zip(self.others.unbind(1), self.weights.unbind(1), strict=True)
        return sum((weight[:, None] * values[other] for other, weight in columns), torch.zeros(()))

    def agreement(self, guesses: Tensor) -> Tensor:
        """The share of the links' weight that joins items with the same guess."""
        same = guesses[self.others] == guesses[:, None]
        return (self.weights * same).sum() / self.weights.sum().clamp(min=TINY)

    def coherence(self, guesses: Tensor) -> float:
        """Agreement on a scale where chance is 0 and always is 1."""
        chance = (guesses.bincount() / len(guesses)).square().sum()
        return float((self.agreement(guesses) - chance) / (1 - chance).clamp(min=_LEAST_DIVERSITY))


class Memory(NamedTuple):
    """Target items with their smoothed probabilities, for new items to consult."""

    directions: Tensor  # [anchors, width]
    edges: Tensor  # [anchors], the cosine at which each one's neighbourhood ends
    probabilities: Tensor  # [anchors, classes]
    pull: Tensor  # [], how much neighbours count against an item's own evidence

    @classmethod
    def blank(cls, anchors: int, width: int, classes: int) -> "Memory":
        return cls(*map(torch.zeros, ((anchors, width), (anchors,), (anchors, classes), ())))

    def consult(self, directions: Tensor, own: Tensor, neighbours: int) -> Tensor:
        """What one more item, with probabilities `own`, would get from `Graph.smooth`."""
        cosines, others = (directions @ self.directions.T).topk(neighbours + 1, dim=1)
        links = _link(cosines, others, self.edges)
        return _blend(own, self.probabilities, links, self.pull)


class Graph(NamedTuple):
    directions: Tensor  # [items, width]
    edges: Tensor  # [items]
    links: Links

    @classmethod
    def of(cls, directions: Tensor, classes: int) -> "Graph":
        """Link distinct unit vectors, at least four of them."""
        fitting = int(_SHARE_OF_A_CLASS * len(directions) / classes)
        neighbours = min(max(fitting, _FEWEST_NEIGHBOURS), MOST_NEIGHBOURS)
        blocks = []
        for start in range(0, len(directions), _ROWS_AT_ONCE):
            block = directions[start : start + _ROWS_AT_ONCE] @ directions.T
            block.diagonal(start).fill_(-torch.inf)
            blocks.append(block.topk(neighbours + 1, dim=1))
        cosines, others = map(torch.cat, zip(*blocks, strict=True))
        edges = cosines[:, -1]
        return cls(directions, edges, _link(cosines, others, edges))

    def smooth(self, own: Tensor) -> Memory:
        """Spread probabilities ``[items, classes]``, as far as neighbours tend to agree."""
        pull = _STRONGEST_PULL * self.links.agreement(own.argmax(dim=1))
        smoothed = own
        for _ in range(_SPREADING_STEPS):
            smoothed = _blend(own, smoothed, self.links, pull)
        return Memory(self.directions, self.edges, smoothed, pull)


def _link(cosines: Tensor, others: Tensor, edges_of_others: Tensor) -> Links:
    """The last column is the first item left out. A crowded neighbour is harder to link to."""
    cosines, own_edge, others = cosines[:, :-1], cosines[:, -1:], others[:, :-1]
    edge = (own_edge + edges_of_others[others]) / 2
    ramp = (_RAMP * (1 - edge)).clamp(min=_NARROWEST_RAMP)
    inside = ((cosines - edge) / ramp).clamp(0, 1)
    fade = ((cosines - own_edge) / (_FADE * ramp)).clamp(max=1)
    return Links(others, inside * fade)


def _blend(own: Tensor, known: Tensor, links: Links, pull: Tensor) -> Tensor:
    linked = links.weights.sum(dim=1, keepdim=True)
    return F.normalize((1 - pull) * (linked + 1) * own + pull * links.total(known), p=1, dim=1)
