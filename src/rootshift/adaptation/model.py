"""What every method returns, so that prediction, search, saving and export are written once."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.head import Answers, Head
from rootshift.aliases import Side
from rootshift.data.collection import Collection, Skipped
from rootshift.data.reading import Reading
from rootshift.encoders.encoder import Extractor
from rootshift.encoders.extraction import extract
from rootshift.encoders.runtime import Runtime
from rootshift.errors import RootshiftError
from rootshift.results import Result

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Prediction:
    path: str
    label: str
    confidence: float
    unfamiliar: bool  # It looks like none of the known classes.


@dataclass(frozen=True)
class Predictions(Result):
    predictions: tuple[Prediction, ...]
    skipped: tuple[Skipped, ...]

    @property
    def labels(self) -> list[str]:
        return [prediction.label for prediction in self.predictions]

    @property
    def headline(self) -> str:
        unfamiliar = sum(prediction.unfamiliar for prediction in self.predictions)
        return (
            f"Predicted {len(self.predictions):,} items; {unfamiliar:,} look like no known class."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [vars(prediction).copy() for prediction in self.predictions]


@dataclass(frozen=True, eq=False)
class Model:
    method: str
    classes: tuple[str, ...]  # Empty for a plain backbone.
    feature_width: int
    extractor: Extractor | None = field(repr=False)  # None if fitted on the user's own features.
    head: Head = field(repr=False)

    @property
    def reading(self) -> Reading | None:
        return self.extractor.encoder.reading if self.extractor else None

    def answer(
        self, collection: Collection, side: Side, runtime: Runtime
    ) -> tuple[Collection, Answers]:
        """The items that could be read, and the answers for them."""
        extracted = extract(collection, self.extractor, runtime)
        if extracted.features.shape[1] != self.feature_width:
            raise RootshiftError(
                f"{collection.name}: has {extracted.features.shape[1]} features an item, "
                f"but the model takes {self.feature_width}"
            )
        return extracted.collection, answer_in_blocks(self.head, extracted.features, side)

    def predictions(self, collection: Collection, answers: Answers) -> Predictions:
        if not self.classes:
            raise RootshiftError("a plain backbone has no classes; make a model with adapt")
        confidences, places = answers.probabilities.max(dim=1)
        columns = places.tolist(), confidences.tolist(), answers.unfamiliar.tolist()
        predictions = (
            Prediction(item.name, self.classes[place], round(confidence, 4), bool(unfamiliar))
            for item, place, confidence, unfamiliar in zip(collection.items, *columns, strict=True)
        )
        return Predictions(tuple(predictions), collection.skipped)


class PlainHead(Head):
    """No classes: the embedding is the features, at unit length."""

    def settings(self) -> dict[str, Any]:
        return {}

    def forward(self, features: Tensor, side: Side) -> Answers:
        familiar = features.new_zeros(len(features), dtype=torch.bool)
        return Answers(features[:, :0], F.normalize(features, dim=1), familiar)


@torch.no_grad()
def answer_in_blocks(head: Head, features: Tensor, side: Side) -> Answers:
    blocks = [head(block.float(), side) for block in features.split(_ROWS_AT_ONCE)]
    return Answers(*map(torch.cat, zip(*blocks, strict=True)))
