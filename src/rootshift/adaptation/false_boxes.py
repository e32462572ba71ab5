"""Teaching a model of boxes to flag those that hold no object."""

import torch
from torch import Tensor

from rootshift.adaptation.models.buffers import Stored
from rootshift.adaptation.models.head import Head
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.refine.prototypes import Scaling
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.data.annotations.empty_places import empty_boxes
from rootshift.data.collection import Collection
from rootshift.encoders.encoder import Extractor

_FEWEST_EMPTY, _MOST_EMPTY = 20, 200
_MOST_OBJECTS = 4000
_PENALTY = 1 / 30  # For points of unit length.
_SPARED = 0.95  # Of each class, at least. A class may look like background, or be unmarked in it.


def learn_background(
    problem: Problem, head: Head, extractor: Extractor | None, source: Tensor
) -> None:
    """Set the head's boundary between the source's objects and the empty places beside them.

    `source` has the objects' features from `extractor`, which are what the head takes.
    """
    if extractor is None:
        return
    empty = empty_boxes(problem.source.collection.items, _MOST_EMPTY, seed=problem.seed)
    if len(empty) < _FEWEST_EMPTY:
        return
    from sklearn.linear_model import LogisticRegression  # Slow to import, and only for boxes.

    stored = next(
        part
        for part in head.modules()
        if isinstance(part, Stored) and isinstance(part.get(), Familiarity)
    )
    familiarity: Familiarity = stored.get()
    background = problem.engine.read(Collection.of("empty places", empty), extractor).features
    objects = source[:_MOST_OBJECTS]
    features = torch.cat([objects, background])[:, : len(familiarity.scale)]
    points = Scaling(familiarity.scale, familiarity.angular).apply(features)
    penalty = _PENALTY * float(points.square().sum(dim=1).mean())
    boundary = LogisticRegression(alpha=penalty, class_weight="balanced", max_iter=1000)
    boundary.fit(points.numpy(), [False] * len(objects) + [True] * len(background))
    weights, labels = torch.tensor(boundary.coef_[0]).float(), problem.source.labels[:_MOST_OBJECTS]
    scores = points[: len(objects)] @ weights
    highest = max(float(scores[labels == label].quantile(_SPARED)) for label in labels.unique())
    familiarity.background[:-1] = weights
    familiarity.background[-1] = min(float(boundary.intercept_[0]), -highest)
