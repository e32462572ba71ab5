"""The user's classifier as a `Model`, so that `predict` and `evaluate` treat both alike."""

from typing import Any, Self

import torch
from torch import Tensor

from rootshift import defaults
from rootshift.adaptation.models.head import Answers, Head
from rootshift.adaptation.models.model import Model
from rootshift.aliases import Side
from rootshift.classifier.checking import as_stated, fit_to_source, require_preprocessing
from rootshift.classifier.image_classifier import ImageClassifier
from rootshift.classifier.user_model import UserModel
from rootshift.data.collection import Collection
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.descriptors import Descriptor
from rootshift.encoders.runtime import Runtime
from rootshift.engine.domain import Domain
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError


class _Squares(Descriptor):
    stays_local = True

    def forward(self, pixels: Tensor) -> Tensor:
        return pixels[:, 0]


class _Probabilities(Descriptor):
    stays_local = True

    def __init__(self, classifier: ImageClassifier) -> None:
        super().__init__(Preprocessing(max(classifier.size)))
        self._classifier = classifier

    def for_inference(self, runtime: Runtime) -> Self:
        return self

    def forward(self, pixels: Tensor) -> Tensor:
        classifier = self._classifier
        found = classifier.probabilities(pixels[:, 0].cpu().numpy(), classifier.classes)
        if not found[:, :-1].any(axis=1).all():
            raise RootshiftError(f"{classifier.name}: gave an answer that is none of its classes")
        return torch.from_numpy(found[:, :-1])


class _AsGiven(Head):
    def settings(self) -> dict[str, Any]:
        return {}

    def forward(self, features: Tensor, side: Side) -> Answers:
        return Answers(features, features, features.new_zeros(len(features), dtype=torch.bool))


def classifier_model(classifier: ImageClassifier) -> Model:
    classes, extractor = classifier.classes, _Probabilities(classifier)
    return Model("classifier", classes, len(classes), extractor, _AsGiven(), name=classifier.name)


def require_images(*collections: Collection) -> None:
    for collection in collections:
        if collection.holds_features or collection.holds_shapes:
            raise RootshiftError(f"{collection.name}: your own classifier needs images")


def read_pixels(collection: Collection, side: int, engine: Engine) -> Domain:
    """Its features are the images themselves: `[items, side, side, 3]`."""
    return engine.read(collection, _Squares(Preprocessing(side)))


def pixels_of(domain: Domain, side: int, engine: Engine) -> Tensor:
    return engine.read_again(domain, _Squares(Preprocessing(side)))


def checked_on(
    model: UserModel, labelled: Collection, side: Side, engine: Engine
) -> ImageClassifier:
    """A target's labels may confirm a class order, but must not choose the preprocessing."""
    if side == "target":
        require_preprocessing(model)
        if model.is_order_stated:
            return as_stated(model)
    (sample,) = with_scales(labelled.sample(defaults.SAMPLE, seed=0))
    read = read_pixels(sample, max(model.sizes[-1]), engine)
    return fit_to_source(
        model, read.collection.classes, read.features.numpy(), read.labels.numpy()
    )[0]
