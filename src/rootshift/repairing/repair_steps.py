"""The steps of `repair` once there is a teacher: train, test, and describe the change."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.models.model import Prediction
from rootshift.adaptation.outcome import ShownItem
from rootshift.adaptation.uncertainty.estimate import Estimates, Reference
from rootshift.aliases import Integers
from rootshift.classifier.as_model import pixels_of
from rootshift.classifier.description import Classifier
from rootshift.classifier.image_classifier import ImageClassifier
from rootshift.data.classes import listed, match_classes
from rootshift.data.collection import Collection
from rootshift.engine.domain import Domain
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError
from rootshift.repairing.distillation import with_defaults
from rootshift.repairing.repair_outcome import Change, ClassChange, Repair
from rootshift.repairing.student import Course, Examples, PixelNetwork
from rootshift.repairing.teachers import Teacher
from rootshift.repairing.workers import train_on

_HELD_OUT_SHARE = 0.2
_FEWEST_HELD_OUT, _MOST_HELD_OUT = 10, 300
_MOST_COMPARED = 1000
_ITEMS_SHOWN = 18


@dataclass(frozen=True)
class RepairSettings:
    steps: int | None
    learning_rate: float | None
    workers: int | None
    seed: int


def repair_with(
    classifier: ImageClassifier,
    teacher: Teacher,
    settings: RepairSettings,
    engine: Engine,
) -> Repair:
    checkpoint, normalisation = classifier.model.checkpoint, classifier.normalisation
    assert checkpoint and normalisation
    to_outputs = _as_outputs(teacher.classes, classifier, teacher.name)
    held_out, order = _held_out_first(teacher.target)
    target = teacher.target.select(order)

    def examples(side: Domain, beliefs: Tensor) -> Examples:
        # Centred on each side alone, so that the network is not asked to tell the sides apart.
        hints = F.normalize(side.features.flatten(1).float())
        pixels = pixels_of(side, classifier.size[0], engine)
        return Examples(pixels, beliefs, hints - hints.mean(dim=0))

    on_target, on_source = examples(target, to_outputs[teacher.labels[order]]), None
    source = None
    if teacher.source:
        source = teacher.source.collection
        labels = _as_outputs(source.classes, classifier, source.name)[teacher.source.labels]
        on_source = examples(teacher.source, labels)
    original = PixelNetwork(classifier, on_target.pixels)
    course = Course(
        *(original, on_source, on_target, held_out),
        *(settings.steps, settings.learning_rate, settings.seed),
    )
    course = with_defaults(course, engine.runtime)
    student, workers = train_on(engine, course, settings.workers)

    versions = [version.to(engine.runtime.device) for version in (original, student.learner)]
    before, after = (v.logits(on_target.pixels[:_MOST_COMPARED]).softmax(dim=1) for v in versions)
    old, new, tested = before.argmax(dim=1), after.argmax(dim=1), student.held_out_answers.cpu()
    estimate = agreement = source_accuracy = None
    if held_out:
        agreement = _change(on_target.beliefs[:held_out], old[:held_out], tested)
    if held_out and teacher.reference:
        estimate = _estimates(teacher.reference, order, to_outputs, old, tested)
    if on_source:
        pixels, labels, _ = (part[:_MOST_COMPARED] for part in on_source)
        source_accuracy = _change(labels, *(v.logits(pixels).argmax(dim=1) for v in versions))
    network, sides = student.learner.network.cpu(), [*filter(None, (source, target.collection))]
    names = [name or "" for name in classifier.order]
    shares = (answers.bincount(minlength=len(names)) / len(answers) for answers in (old, new))
    classes = map(ClassChange, names, *(share.tolist() for share in shares), strict=True)
    return Repair(
        model=classifier.name,
        architecture=checkpoint.library_name,
        teacher=teacher.name,
        trusted=teacher.is_trusted,
        source={"name": source.name, "count": len(source)} if source else None,
        target={"name": target.collection.name, "count": len(target)},
        steps=course.steps or 0,
        workers=workers,
        estimate=estimate,
        agreement=agreement,
        source_accuracy=source_accuracy,
        changed=float((old != new).float().mean()),
        classes=tuple(change for change in classes if change.name),
        skipped=tuple(file for side in sides for file in side.skipped),
        notes=(
            *dict.fromkeys(note for side in sides for note in side.notes),
            *classifier.notes,
            *_untaught_notes(course, names),
        ),
        weights=checkpoint.with_weights_of(network),
        network=network,
        classifier=Classifier(
            network, None, classifier.size[0], *normalisation, classes=classifier.order
        ),
        changed_examples=_changed_examples(target.collection, on_target.pixels, names, old, after),
        to_label=teacher.to_label,
    )


def _as_outputs(classes: Sequence[str], classifier: ImageClassifier, owner: str) -> Tensor:
    """`[classes, outputs]`: a 1 at each class's output, if the classifier has one for it."""
    known_as = match_classes(classes, classifier.classes).known_as
    if not known_as:
        raise RootshiftError(
            f"{owner}: none of its classes ({listed(classes)}) is one of {classifier.name}'s "
            f"({listed(classifier.classes)})"
        )
    wanted = [known_as.get(name, "") for name in classes]
    return torch.tensor(
        [[output == name for output in classifier.order] for name in wanted]
    ).float()


def _held_out_first(target: Domain) -> tuple[int, Integers]:
    """How many items to test on, and an order that has them first. Copies stay together."""
    groups = target.groups[: min(int(_HELD_OUT_SHARE * len(target)), _MOST_HELD_OUT)]
    is_held_out = np.isin(target.groups, groups)
    if len(np.unique(groups)) < _FEWEST_HELD_OUT or is_held_out.mean() > 0.5:
        is_held_out[:] = False
    return min(int(is_held_out.sum()), _MOST_COMPARED), np.argsort(~is_held_out, kind="stable")


def _change(beliefs: Tensor, before: Tensor, after: Tensor) -> Change:
    """Over the items that have a class."""
    count, rows = beliefs.sum().clamp(min=1), torch.arange(len(beliefs))
    old, new = (float(beliefs[rows, answers].sum() / count) for answers in (before, after))
    return Change(old, new, int(count))


def _estimates(
    reference: Reference, order: Integers, to_outputs: Tensor, *answers: Tensor
) -> Estimates:
    """Each of `answers` has an output's index for the first items in `order`."""
    places = torch.from_numpy(np.argsort(order))[reference.rows]
    class_indices = F.pad(to_outputs, (0, 0, 1, 0)).argmax(dim=0) - 1  # -1 for no class
    return Estimates(
        *(
            replace(reference, beliefs=reference.beliefs[places < len(some)]).estimate(
                class_indices[some[places[places < len(some)]]]
            )
            for some in answers
        )
    )


def _untaught_notes(course: Course, names: Sequence[str]) -> list[str]:
    counts = torch.cat([side.beliefs for side in (course.source, course.target) if side]).sum(0)
    untaught = [name for name, count in zip(names, counts, strict=True) if name and not count]
    note = f"No image had these classes, so the model has forgotten them: {listed(untaught)}."
    return [note] if untaught else []


def _changed_examples(
    target: Collection, pixels: Tensor, names: Sequence[str], old: Tensor, probabilities: Tensor
) -> tuple[ShownItem, ...]:
    """The items are in random order, so the first are typical."""
    confidences, new = probabilities.max(dim=1)
    return tuple(
        ShownItem(
            Prediction(
                target.items[row].name, names[int(new[row])], float(confidences[row]), False
            ),
            names[int(old[row])],
            Image.fromarray(pixels[row].numpy()),
        )
        for row in (old != new).nonzero()[:_ITEMS_SHOWN, 0].tolist()
    )
