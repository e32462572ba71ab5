"""`predict`, `evaluate`, `export` and `features`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rootshift import defaults
from rootshift.adaptation.labelling.label_tables import random_items
from rootshift.adaptation.models.export import Export, export_onnx
from rootshift.adaptation.models.model import Predictions
from rootshift.aliases import Side
from rootshift.classifier.as_model import checked_on, classifier_model, require_images
from rootshift.classifier.checking import as_stated
from rootshift.classifier.description import Classifier
from rootshift.classifier.user_model import UserModel, open_user_model
from rootshift.data.collection import Collection
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.data.sources.memory import Features
from rootshift.defaults import PredictionFormat
from rootshift.encoders.backbones import BackboneLike
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError, check_at_least, check_choice
from rootshift.isolation import isolated
from rootshift.outputs import keep_if_edited
from rootshift.report.pages import PAGE_SIGNATURE
from rootshift.report.predictions import PREDICTIONS_SIGNATURE, write_predictions
from rootshift.report.relabelled import COCO_SIGNATURE, write_coco, write_yolo
from rootshift.retrieval.evaluation import Evaluation, evaluate_model
from rootshift.verbs.arguments import (
    ModelLike,
    PathLike,
    as_model,
    encoder_for,
    engine_for,
    file_if_given,
    folder_if_given,
)


@isolated
def predict(
    model: ModelLike | Classifier,
    items: CollectionLike,
    out: PathLike | None = None,
    *,
    format: PredictionFormat | None = None,
    side: Side = "target",
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Predictions:
    """Classify each item. Its answer does not depend on the other items.

    Args:
        model: A `Model`, a folder that `adapt` wrote, or your own `Classifier`.
        items: One image or shape, or anything that `open_collection` takes.
        out: The file to write, or for `yolo` the folder.
        format: `csv`, or for boxes also `coco` or `yolo`. By default `csv`, but `coco` for boxes
            if `out` ends in `.json`.
        side: Which collection the items are like, `source` or `target`.
        device, ray, engine: Where to compute. See `Engine`.

    Example:
        >>> rootshift.predict("model", "photo.png").labels
    """
    check_choice("side", side, Side)
    engine = engine_for(engine, device, ray)
    items = open_collection(items, name="the input")
    scenes = items.whole_images
    format = format or ("coco" if scenes and str(out).lower().endswith(".json") else "csv")
    check_choice("format", format, PredictionFormat)
    if format != "csv" and not scenes:
        raise RootshiftError(f"{items.name}: has no boxes or masks, which {format} needs")
    if isinstance(model, Classifier):
        model = classifier_model(as_stated(_open_classifier(model, items, (), engine)))
    model = as_model(model, engine)
    if format == "yolo":
        staged = folder_if_given(out, "YOLO data set")
    else:
        staged = file_if_given(out, COCO_SIGNATURE if format == "coco" else PREDICTIONS_SIGNATURE)
    with staged as written:
        predictions = model.predict(items, side, engine)
        if written and out:
            if scenes and format != "csv":
                write = write_coco if format == "coco" else write_yolo
                write(scenes, predictions, model.classes, written)
            else:
                write_predictions(predictions, written)
            if written.is_file() and (copy := keep_if_edited(Path(out), written, engine.cache)):
                note = f"{out} may have been edited, so it is kept as {copy}."
                predictions = replace(predictions, notes=(*predictions.notes, note))
    return predictions


@isolated
def evaluate(
    model: ModelLike | Classifier,
    labelled: CollectionLike,
    *,
    target_labels: PathLike | None = None,
    gallery: CollectionLike | None = None,
    html: PathLike | None = None,
    side: Side = "target",
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Evaluation:
    """Measure a model's accuracy on labelled items.

    Args:
        model: A `Model`, a folder that `adapt` wrote, or your own `Classifier`.
        labelled: The items. Their classes are matched to the model's by name.
        target_labels: A filled-in `to_label.csv`, in place of the items' own labels. Only its
            random items are scored, and the model does not learn from them.
        gallery: Labelled items for each one to rank, which gives MAP and First Tier.
        html: A file for a page with the table of classes and the precision-recall plot.
        side: Which collection the items are like, `source` or `target`.
        device, ray, engine: Where to compute. See `Engine`.

    Example:
        >>> rootshift.evaluate("model", "field", gallery="catalogue").map
    """
    check_choice("side", side, Side)
    engine = engine_for(engine, device, ray)
    labelled = open_collection(labelled, name="the labelled items")
    if isinstance(model, Classifier):
        if gallery is not None:
            raise RootshiftError("a gallery needs a search embedding, which a classifier lacks")
        classes = () if target_labels else labelled.only_labelled().classes
        opened = _open_classifier(model, labelled, classes, engine)
        classifier = (
            checked_on(opened, labelled.only_labelled(), side, engine)
            if classes
            else as_stated(opened)
        )
        model, labelled = classifier_model(classifier), labelled.noting(*classifier.notes)
    model = as_model(model, engine)
    if target_labels is not None:
        labelled = random_items(Path(target_labels), labelled, model.classes)
    gallery = None if gallery is None else open_collection(gallery, name="the gallery")
    with file_if_given(html, PAGE_SIGNATURE) as file:
        evaluation = evaluate_model(model, labelled, gallery, engine, side=side)
        if file:
            from rootshift.report.retrieval_report import (
                write_evaluation,  # Plotting is slow to import.
            )

            write_evaluation(evaluation, file)
    return evaluation


@isolated
def export(model: ModelLike, onnx: PathLike, *, side: Side = "target", views: int = 1) -> Export:
    """Write a model as an ONNX file. This needs the `onnx` extra.

    Args:
        model: A `Model`, or a folder that `adapt` wrote.
        onnx: The file to write.
        side: Which collection the file's inputs will be like.
        views: How many views each item has: 1 for images, and 12 for shapes.

    Example:
        >>> rootshift.export("model", "model.onnx").preprocessing
    """
    check_choice("side", side, Side)
    check_at_least(1, views=views)
    return export_onnx(as_model(model, Engine("cpu")), Path(onnx), side=side, views=views)


@isolated
def features(
    items: CollectionLike,
    *,
    backbone: BackboneLike = defaults.BACKBONE,
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
) -> Features:
    """A backbone's features, a row for each item in order, with the labels if there are any.

    Args:
        items: Anything that `open_collection` takes. An unreadable item is an error.
        backbone: A name, a `Backbone` or your own `nn.Module`.
        device, ray, engine: Where to compute. See `Engine`.

    Example:
        >>> rootshift.features("catalogue").values.shape
    """
    items = open_collection(items, name="the input")
    engine = engine_for(engine, device, ray)
    domain = engine.read(with_scales(items)[0], encoder_for(backbone, engine, items))
    if len(domain.collection) < len(items):
        # The rows would no longer line up with the caller's items.
        first = domain.collection.skipped[-1]
        raise RootshiftError(f"{items.name}: {first.path}: {first.reason}")
    read, paths = domain.collection, tuple(item.name for item in items.items)
    labels = items.labels if items.is_labelled else None
    return Features(domain.features.numpy(), labels, paths, read.skipped, read.notes)


def _open_classifier(
    classifier: Classifier, items: Collection, classes: Sequence[str], engine: Engine
) -> UserModel:
    require_images(items)
    if engine.ray:
        raise RootshiftError("your own classifier predicts on this machine; leave out --ray")
    return open_user_model(classifier, classes, engine.runtime.device)
