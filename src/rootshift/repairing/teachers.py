"""What a repaired network learns from: the default method's model, or a saved one."""

from dataclasses import dataclass

from torch import Tensor

from rootshift.adaptation.labelling.plan import LabelRequest, plan_labels
from rootshift.adaptation.models.head import Answers
from rootshift.adaptation.models.model import Model, answer_in_blocks
from rootshift.adaptation.pipeline import ITEMS_TO_LABEL, CheckedFit
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.uncertainty.estimate import Reference
from rootshift.data.collection import Collection
from rootshift.engine.domain import Domain
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError

_LEAST_ACCURACY = 0.7
_MOST_UNFAMILIAR = 0.2


@dataclass(frozen=True)
class Teacher:
    name: str
    classes: tuple[str, ...]
    source: Domain | None
    target: Domain  # In order of content, which is a random order.
    labels: Tensor  # [items], its index in `classes` for each
    is_trusted: bool
    reference: Reference | None = None  # For estimating accuracy.
    to_label: tuple[LabelRequest, ...] = ()


def adapted_teacher(problem: Problem, checked: CheckedFit) -> Teacher:
    fit = checked.fit
    answers = answer_in_blocks(fit.head, fit.features[1], "target")
    is_trusted = fit.reference.reliable and _seems_good(answers)
    return Teacher(
        "the default model of rootshift adapt",
        problem.source.collection.classes,
        problem.source,
        problem.target,
        answers.probabilities.argmax(dim=1),
        is_trusted,
        fit.reference,
        () if is_trusted else plan_labels(problem, fit, ITEMS_TO_LABEL),
    )


def saved_teacher(
    model: Model, name: str, source: Collection | None, target: Collection, engine: Engine
) -> Teacher:
    if not model.classes:
        raise RootshiftError(f"{name}: has no classes to teach; make a model with adapt")
    domain = model.read(target, "target", engine).in_content_order()
    answers = answer_in_blocks(model.head, domain.features, "target")
    # A model's confidences reach 1 only if its accuracy was reliably estimated, or measured.
    is_checked = float(getattr(model.head, "ceiling", 0)) == 1
    is_trusted = is_checked and _seems_good(answers)
    labelled = model.read(source, "source", engine).in_content_order() if source else None
    labels = answers.probabilities.argmax(dim=1)
    return Teacher(name, model.classes, labelled, domain, labels, is_trusted)


def _seems_good(answers: Answers) -> bool:
    """Its mean confidence is calibrated to its accuracy, on the target that it was made for."""
    accuracy, unfamiliar = answers.probabilities.amax(dim=1), answers.unfamiliar.float()
    return bool(accuracy.mean() >= _LEAST_ACCURACY and unfamiliar.mean() <= _MOST_UNFAMILIAR)
