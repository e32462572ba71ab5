"""`monitor`."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rootshift import defaults
from rootshift.adaptation.models.model import Model
from rootshift.aliases import Side
from rootshift.classifier.description import Classifier
from rootshift.data.collection import Collection
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.data.slices import slices_of
from rootshift.encoders.backbones import BackboneLike
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError, check_at_least, check_choice
from rootshift.isolation import isolated
from rootshift.monitoring.check import Monitoring
from rootshift.monitoring.given_labels import with_given_labels
from rootshift.monitoring.history import History, open_history
from rootshift.monitoring.recording import record_batches
from rootshift.monitoring.sameness import check_same, identities
from rootshift.monitoring.watch import FEWEST_IMAGES, Instruments, Watch
from rootshift.outputs import staged_folder
from rootshift.report.monitor_report import write_monitor
from rootshift.verbs.arguments import ModelLike, PathLike, as_model, engine_for
from rootshift.verbs.digging import explain_command


@isolated
def monitor(
    reference: CollectionLike | None,
    batch: CollectionLike,
    out: PathLike,
    *,
    name: str | None = None,
    by: str | None = None,
    model: ModelLike | Classifier | None = None,
    max_loss: float = defaults.MAX_LOSS,
    target_labels: PathLike | None = None,
    sample: int = defaults.MONITOR_SAMPLE,
    side: Side = "target",
    backbone: BackboneLike = defaults.BACKBONE,
    device: str = defaults.DEVICE,
    engine: Engine | None = None,
) -> Monitoring:
    """Check a batch against a reference, and raise an alarm if it is broken or will do harm.

    Args:
        reference: Images on which the model works, with labels if you have them. Only the first
            call reads them. After it, None will do.
        batch: The new images. Their own labels are never used, unless given as `target_labels`.
        out: The folder that keeps the reference, the history and `report.html`.
        name: What to call the batch. By default, its path.
        by: A column of the batch's table, or `folder`. Each of its values is then a batch.
        model: A `Model`, a folder that `adapt` wrote, or your own `Classifier`. Without one, the
            accuracy is that of a linear classifier on the reference's labels.
        max_loss: The points of accuracy that may be lost without an alarm.
        target_labels: A table, or class folders, with the labels of random images of the batch.
            They replace its estimate, also if it was checked before.
        sample: The most images to draw from the reference and from each batch.
        side: For a model from `adapt`: which of its collections the images are like.
        backbone: For the features by which the images are compared.
        device, engine: Where to compute. See `Engine`.

    Example:
        >>> rootshift.monitor("catalogue", "field", "watch").status
    """
    check_choice("side", side, Side)
    check_at_least(FEWEST_IMAGES, sample=sample)
    if not 0 < max_loss < 100:
        raise RootshiftError(f"max_loss is in points of accuracy, from 0 to 100, not {max_loss}")
    engine, out = engine_for(engine, device), Path(out)
    batch = _images(batch, "the batch", model)
    origin, batch = batch.origin, replace(batch.without_labels(), name=name or batch.name)
    watched = model if model is None or isinstance(model, Classifier) else as_model(model, engine)
    if isinstance(watched, Model) and not (watched.classes and watched.extractor):
        raise RootshiftError("monitor needs a model that classifies images; make one with adapt")
    instruments = Instruments(engine, engine.encoder(backbone), watched, side, sample)

    with staged_folder(out, "monitor", database=defaults.MONITOR_DATABASE) as folder:
        with open_history(out) as history:
            watch, notes = _watch(history, reference, instruments, out)
            description = watch.reference.description
            if target_labels is not None:
                batch = with_given_labels(batch, Path(target_labels), description["classes"])
            batch = batch.noting(*notes)
            result = record_batches(
                [*slices_of(batch, by).items()] if by else [(None, batch)],
                watch,
                history,
                max_loss=max_loss / 100,
                command_for=lambda value: explain_command(
                    description["origin"], origin, by and f"{by}={value}", watched
                ),
            )
        with open_history(out) as history:  # Anew, so that a failure from here on loses no batch.
            write_monitor(history, watch, folder, max_loss=max_loss / 100)
    return result


def _images(given: CollectionLike, name: str, model: object) -> Collection:
    """A model of annotated images classifies their objects, so then those are what is watched."""
    collection = open_collection(given, name=name, whole_images=model is None)
    if collection.holds_features or collection.holds_shapes:
        raise RootshiftError(f"{collection.name}: monitor needs images")
    return collection


def _watch(
    history: History, reference: CollectionLike | None, instruments: Instruments, out: Path
) -> tuple[Watch, Sequence[str]]:
    """With the notes on the reference, if it is read now."""
    if saved := history.reference():
        check_same(saved.description, reference, instruments, out)
        return Watch.resume(saved, instruments), ()
    if reference is None:
        raise RootshiftError(f"{out}: has no reference yet; give one")
    reference = _images(reference, "the reference", instruments.watched)
    watch = Watch.start(reference, instruments)
    watch.reference.description.update(identities(reference, instruments))
    history.start(watch.reference)
    return watch, watch.reference.description["notes"]
