"""Fitting a model by any method, and saying what it is worth."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rootshift.adaptation.estimate import (
    AccuracyEstimate,
    Reference,
    class_accuracy,
    estimate_accuracy,
)
from rootshift.adaptation.model import Decisions, Model, Predictions, decide, embed
from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine import Refinement
from rootshift.adaptation.spot_check import MeasuredAccuracy, items_to_label
from rootshift.data.collection import Collection, Skipped
from rootshift.results import Result

_PLOTTED_A_SIDE = 300
_ABSENT_BELOW = 0.05


@dataclass(frozen=True)
class Estimates:
    before: AccuracyEstimate  # Of the source-only model.
    after: AccuracyEstimate


@dataclass(frozen=True)
class Measurements:
    before: MeasuredAccuracy
    after: MeasuredAccuracy


@dataclass(frozen=True)
class ClassOutlook:
    name: str
    source_share: float
    target_share: float  # By the model's own predictions.
    accuracy: float | None  # Estimated, and None where the estimate is not reliable.

    @property
    def is_present(self) -> bool:
        """Whether the target seems to hold enough of the class for its accuracy to mean much."""
        return self.target_share > _ABSENT_BELOW * self.source_share


@dataclass(frozen=True)
class Change:
    row: int  # In the target.
    before: str
    after: str
    confidence: float


@dataclass(frozen=True)
class Embeddings:
    """A sample of the source's items and then of the target's, for a picture."""

    before: Tensor
    after: Tensor
    source_count: int


@dataclass(frozen=True, eq=False)
class Adaptation(Result):
    method: str
    adapted: bool
    reason: str
    experts: dict[str, float]  # Their weights. Empty unless the default method chose them.
    source: dict[str, Any]
    target: dict[str, Any]
    estimate: Estimates
    measured: Measurements | None
    classes: tuple[ClassOutlook, ...]
    changed: int
    unfamiliar: int
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    model: Model = field(repr=False)
    predictions: Predictions = field(repr=False)
    changes: tuple[Change, ...] = field(repr=False)
    to_label: tuple[str, ...] = field(repr=False)
    target_items: Collection = field(repr=False)
    embeddings: Embeddings = field(repr=False)

    @property
    def is_accuracy_known(self) -> bool:
        return bool(self.measured) or self.estimate.after.reliable

    @property
    def headline(self) -> str:
        if self.is_accuracy_known:
            return self.finding
        return (
            f"{self.finding} To measure it, label the {len(self.to_label)} items in to_label.csv, "
            "and run again with --target-labels."
        )

    @property
    def finding(self) -> str:
        if not self.is_accuracy_known:
            return (
                "The model's accuracy on the target cannot be told without labels: it may be "
                f"anywhere from {self.estimate.after.low:.0%} to {self.estimate.after.high:.0%}."
            )
        scores = self.measured or self.estimate
        basis = (
            f"Measured on {self.measured.after.count} labelled target items"
            if self.measured
            else "Estimated without target labels"
        )
        after = f"{scores.after.accuracy:.0%} ({scores.after.low:.0%} to {scores.after.high:.0%})"
        if not self.adapted:
            return f"{basis}, the source-only model's accuracy is {after}."
        return f"{basis}, accuracy goes from {scores.before.accuracy:.0%} to {after}."

    def rows(self) -> list[dict[str, Any]]:
        return [vars(outlook).copy() for outlook in self.classes]


def fit_source_only(problem: Problem) -> Fit:
    return Fit(problem.encoder, problem.refinement.baseline, False, "No adaptation was asked for.")


def fit_refined(problem: Problem) -> Fit:
    refinement = problem.refinement
    return Fit(problem.encoder, refinement.head, refinement.adapted, refinement.reason)


def adapt_with(
    method: str,
    fit_method: Callable[[Problem], Fit],
    problem: Problem,
    *,
    target_order: Collection,
    target_labels: Mapping[str, str],
    notes: tuple[str, ...],
) -> Adaptation:
    """`target_labels` only score the result. `target_order` is the order of the predictions."""
    fit = fit_method(problem)
    trained, refinement = fit.trained or problem, fit.refinement or problem.refinement
    source, target = fit.features or (trained.source.features, trained.target.features)
    references = [refinement.reference]
    if trained is not problem:
        references.append(trained.refinement.reference)
    old = decide(problem.refinement.baseline, problem.target.features, "target").places
    new = decide(fit.head, target, "target").places
    estimates = Estimates(_estimate(old, references), _estimate(new, references))
    fit.head.calibrate(target, estimates.after)
    after = decide(fit.head, target, "target")

    classes, items = problem.source.collection.classes, problem.target.collection
    model = Model(method, classes, target.shape[1], fit.extractor, fit.head)
    places = {id(item): place for place, item in enumerate(target_order.items)}
    order = sorted(range(len(items)), key=lambda row: places[id(items.items[row])])
    predictions = model.predictions(items.select(order), Decisions(*(a[order] for a in after)))
    old_names = [classes[place] for place in old[order].tolist()]
    changes = tuple(
        Change(row, was, now.label, now.confidence)
        for row, (was, now) in enumerate(zip(old_names, predictions.predictions, strict=True))
        if was != now.label
    )
    return Adaptation(
        method=method,
        adapted=fit.adapted,
        reason=fit.reason,
        experts=dict(fit.experts),
        source={"name": problem.source.collection.name, "count": len(source)},
        target={"name": items.name, "count": len(target)},
        estimate=estimates,
        measured=_measure(predictions, old_names, target_labels),
        classes=_outlooks(
            problem, refinement, new, references[-1] if estimates.after.reliable else None
        ),
        changed=len(changes),
        unfamiliar=int(after.unfamiliar.sum()),
        skipped=(*problem.source.collection.skipped, *items.skipped),
        notes=(*notes, *_copy_notes(problem), *fit.notes),
        model=model,
        predictions=predictions,
        changes=changes,
        to_label=items_to_label(items, seed=problem.seed),
        target_items=items.select(order),
        embeddings=_embeddings(problem, fit, source, target),
    )


def _estimate(predicted: Tensor, references: list[Reference]) -> AccuracyEstimate:
    """Average them: frozen features run low for a trained network, and its own run high."""
    estimates = [estimate_accuracy(predicted, reference) for reference in references]
    return AccuracyEstimate(
        sum(estimate.accuracy for estimate in estimates) / len(estimates),
        min(estimate.low for estimate in estimates),
        max(estimate.high for estimate in estimates),
        all(estimate.reliable for estimate in estimates),
    )


def _measure(
    predictions: Predictions, before: list[str], labels: Mapping[str, str]
) -> Measurements | None:
    labelled = [
        (was, now.label, labels[now.path])
        for was, now in zip(before, predictions.predictions, strict=True)
        if now.path in labels
    ]
    if not labelled:
        return None
    old, new, truth = zip(*labelled, strict=True)
    return Measurements(MeasuredAccuracy.of(old, truth), MeasuredAccuracy.of(new, truth))


def _outlooks(
    problem: Problem, refinement: Refinement, predicted: Tensor, reference: Reference | None
) -> tuple[ClassOutlook, ...]:
    classes = problem.source.collection.classes
    shares = problem.labels.bincount() / len(problem.labels), refinement.class_mix
    accuracies = [None] * len(classes)
    if reference:
        accuracies = class_accuracy(predicted, reference).nan_to_num().tolist()
    rows = zip(classes, *(side.tolist() for side in shares), accuracies, strict=True)
    return tuple(ClassOutlook(*row) for row in rows)


def _copy_notes(problem: Problem) -> list[str]:
    source, target = problem.source.digests, problem.target.digests
    counts = {
        "Source items that repeat another": len(source) - len(set(source)),
        "Target items that repeat another": len(target) - len(set(target)),
        "Items that are in both the source and the target": len(set(source) & set(target)),
    }
    return [f"{finding}: {count:,}." for finding, count in counts.items() if count]


def _embeddings(problem: Problem, fit: Fit, source: Tensor, target: Tensor) -> Embeddings:
    # Rows are in order of a hash of their content, so the first ones are a random sample.
    first = slice(_PLOTTED_A_SIDE)
    frozen = torch.cat([problem.source.features[first], problem.target.features[first]])
    adapted = embed(fit.head, source[first], "source")
    return Embeddings(
        torch.nn.functional.normalize(frozen, dim=1),
        torch.cat([adapted, embed(fit.head, target[first], "target")]),
        len(adapted),
    )
