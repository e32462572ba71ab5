"""`predict`, `evaluate`, `export` and `features`."""

from pathlib import Path

from rootshift import defaults
from rootshift.adaptation.models.export import Export, export_onnx
from rootshift.adaptation.models.model import Predictions
from rootshift.aliases import Side
from rootshift.data.memory import Features
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.encoders.backbones import BackboneLike
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError, check_at_least, check_choice
from rootshift.report.pages import PAGE_SIGNATURE
from rootshift.report.predictions import PREDICTIONS_SIGNATURE, write_predictions
from rootshift.retrieval.evaluation import Evaluation, evaluate_model
from rootshift.verbs.arguments import (
    ModelLike,
    PathLike,
    as_model,
    encoder_for,
    engine_for,
    file_if_given,
)


def predict(
    model: ModelLike,
    items: CollectionLike,
    out: PathLike | None = None,
    *,
    side: Side = "target",
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Predictions:
    """Classify each item on its own. `side` says which collection the items are like."""
    check_choice("side", side, Side)
    engine = engine_for(engine, device, ray)
    model, items = as_model(model, engine), open_collection(items, name="the input")
    with file_if_given(out, PREDICTIONS_SIGNATURE) as file:
        predictions = model.predict(items, side, engine)
        if file:
            write_predictions(predictions, file)
    return predictions


def evaluate(
    model: ModelLike,
    labelled: CollectionLike,
    *,
    gallery: CollectionLike | None = None,
    html: PathLike | None = None,
    side: Side = "target",
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Evaluation:
    """Measure accuracy. With a labelled `gallery`, also how well each item ranks it.

    Args:
        html: A file for a page with the table of classes and the precision-recall plot.
    """
    check_choice("side", side, Side)
    engine = engine_for(engine, device, ray)
    model, labelled = as_model(model, engine), open_collection(labelled, name="the labelled items")
    gallery = None if gallery is None else open_collection(gallery, name="the gallery")
    with file_if_given(html, PAGE_SIGNATURE) as file:
        evaluation = evaluate_model(model, labelled, gallery, engine, side=side)
        if file:
            from rootshift.report.retrieval_report import (
                write_evaluation,  # Plotting is slow to import.
            )

            write_evaluation(evaluation, file)
    return evaluation


def export(model: ModelLike, onnx: PathLike, *, side: Side = "target", views: int = 1) -> Export:
    """Write a model as an ONNX file. For shapes, `views` is how many each item has."""
    check_choice("side", side, Side)
    check_at_least(1, views=views)
    return export_onnx(as_model(model, Engine("cpu")), Path(onnx), side=side, views=views)


def features(
    items: CollectionLike,
    *,
    backbone: BackboneLike = defaults.BACKBONE,
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Features:
    """A backbone's features, a row for each item in order, with the labels if there are any."""
    items = open_collection(items, name="the input")
    engine = engine_for(engine, device, ray)
    domain = engine.read(items, encoder_for(backbone, engine, items))
    if len(domain.collection) < len(items):
        # An array has no place to list what was skipped, and its rows would no longer line up.
        first = domain.collection.skipped[-1]
        raise RootshiftError(f"{items.name}: {first.path}: {first.reason}")
    return Features(domain.features.numpy(), items.labels if items.is_labelled else None)
