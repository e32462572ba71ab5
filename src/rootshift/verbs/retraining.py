"""`repair`."""

from importlib.util import find_spec
from pathlib import Path

from rootshift import defaults
from rootshift.adaptation.models.model import Model
from rootshift.adaptation.problem import require_classes
from rootshift.classifier.as_model import checked_on, require_images
from rootshift.classifier.checking import as_stated
from rootshift.classifier.description import ClassifierLike, as_classifier
from rootshift.classifier.user_model import open_user_model
from rootshift.data.collection import Collection
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError, check_at_least
from rootshift.isolation import isolated
from rootshift.repairing.repair_outcome import Repair
from rootshift.repairing.repair_steps import RepairSettings, repair_with
from rootshift.repairing.saving import write_onnx, write_weights
from rootshift.repairing.self_teaching import self_teacher
from rootshift.repairing.teachers import adapted_teacher, saved_teacher
from rootshift.report.adapt_report import TO_LABEL
from rootshift.report.repair_report import write_repair
from rootshift.verbs.arguments import (
    ModelLike,
    PathLike,
    as_model,
    engine_for,
    folder_if_given,
    python_call,
)
from rootshift.verbs.recipe import Recipe

_MOST_IMAGES = 10_000  # A side. They are held in memory, and training draws on few more.


@isolated
def repair(
    source: CollectionLike | None,
    target: CollectionLike,
    out: PathLike | None = None,
    *,
    classifier: ClassifierLike,
    teacher: ModelLike | None = None,
    steps: int | None = None,
    learning_rate: float | None = None,
    workers: int | None = None,
    device: str = defaults.DEVICE,
    ray: str | None = None,
    engine: Engine | None = None,
    seed: int = defaults.SEED,
    command: str | None = None,
) -> Repair:
    """Retrain your own network so that it works on the target too. The original is not changed.

    Args:
        source: The labelled images. With None, the network learns from its own predictions.
        target: The images on which it must work. Their labels are not used.
        out: A folder for `weights.safetensors`, `model.onnx` and `report.html`.
        classifier: A `Classifier` with a PyTorch checkpoint and its architecture, or a module.
        teacher: A model from `adapt` or `label`. By default, `adapt` is run for one.
        steps, learning_rate: Of the training. By default they suit the network and the device.
        workers: How many processes share the training. By default, one for each GPU, up to 4.
        device, ray, engine: Where to compute. See `Engine`.
        seed: One seed gives one result on one machine.
        command: What the report gives as the way to repeat the run. By default, this call.

    Example:
        >>> mine = rootshift.Classifier("mine.pt", architecture="resnet18", size=32)
        >>> rootshift.repair("catalogue", "field", "repaired", classifier=mine, steps=20).headline
    """
    command = command or python_call(repair, locals())
    check_at_least(0, seed=seed, learning_rate=learning_rate)
    check_at_least(1, steps=steps, workers=workers)
    described, engine = as_classifier(classifier), engine_for(engine, device, ray)
    if out and not callable(described.model):
        _refuse_to_replace(Path(described.model), Path(out))
    labelled = None
    if source is not None:
        require_classes(labelled := open_collection(source, name="the source").only_labelled())
    unlabelled = open_collection(target, name="the target").without_labels()
    require_images(*filter(None, (labelled, unlabelled)))
    model = open_user_model(described, labelled.classes if labelled else (), engine.runtime.device)
    if not model.checkpoint:
        raise RootshiftError(
            f"{model.name}: cannot be trained; give its PyTorch checkpoint and --architecture"
        )
    saved = None if teacher is None else as_model(teacher, engine)
    labelled, unlabelled = labelled and _sampled(labelled, seed), _sampled(unlabelled, seed)

    with folder_if_given(out, "repaired model", keep_edits=(TO_LABEL,)) as folder:
        ready = checked_on(model, labelled, "source", engine) if labelled else as_stated(model)
        if saved:
            name = "your adapted model" if isinstance(teacher, Model) else str(teacher)
            teaching = saved_teacher(saved, name, labelled, unlabelled, engine)
        elif labelled:
            teaching = adapted_teacher(*Recipe(seed=seed).fit(labelled, unlabelled, engine))
        else:
            teaching = self_teacher(ready, unlabelled, engine, seed=seed)
        settings = RepairSettings(steps, learning_rate, workers, seed)
        result = repair_with(ready, teaching, settings, engine)
        if folder:
            write_weights(result, folder)
            if find_spec("onnxscript"):
                result = write_onnx(result, folder)
            write_repair(result, folder, command=command)
    return result


def _refuse_to_replace(file: Path, out: Path) -> None:
    if file.resolve().is_relative_to(out.resolve()):
        raise RootshiftError(f"{out}: holds {file.name}, which must stay; choose another --out")


def _sampled(collection: Collection, seed: int) -> Collection:
    if len(collection) <= _MOST_IMAGES:
        return collection
    note = f"Used {_MOST_IMAGES:,} of the {len(collection):,} images in {collection.name}."
    return collection.sample(_MOST_IMAGES, seed=seed).noting(note)
