"""The model that a monitor watches: a saved one, or the user's own classifier."""

from dataclasses import replace
from typing import Any

from rootshift.adaptation.models.model import Model
from rootshift.classifier.as_model import checked_on, classifier_model
from rootshift.classifier.checking import as_stated
from rootshift.classifier.description import Classifier
from rootshift.classifier.image_classifier import ImageClassifier
from rootshift.classifier.user_model import Normalisation, open_user_model
from rootshift.data.collection import Collection
from rootshift.engine.engine import Engine

Usage = dict[str, Any]  # How a classifier is fed and read, as JSON values.


def settle_usage(
    classifier: Classifier, reference: Collection, engine: Engine
) -> tuple[Usage, list[str]]:
    """What was not stated is found on the reference, if that has labels. With notes on it."""
    is_labelled = reference.is_labelled and len(reference.classes) > 1 and not reference.ambiguity
    opened = open_user_model(classifier, reference.classes * is_labelled, engine.runtime.device)
    if is_labelled:
        settled = checked_on(opened, reference.only_labelled(), "source", engine)
    else:
        settled = as_stated(opened)
    usage = {name: getattr(settled, name) for name in ("size", "normalisation", "output", "order")}
    return usage, settled.notes


def model_for(classifier: Classifier, usage: Usage, engine: Engine) -> Model:
    opened = open_user_model(replace(classifier, classes=usage["order"]), (), engine.runtime.device)
    normalisation = usage["normalisation"] and Normalisation(*map(tuple, usage["normalisation"]))
    size, output, order = tuple(usage["size"]), usage["output"], tuple(usage["order"])
    return classifier_model(ImageClassifier(opened, size, normalisation, output, order))
