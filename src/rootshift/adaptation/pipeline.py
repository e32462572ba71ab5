"""Fitting a model by any method, and saying what it is worth."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.models.model import Decisions, Model, Predictions, decide, embed
from rootshift.adaptation.outcome import (
    Adaptation,
    ClassOutlook,
    Embeddings,
    Measurements,
    ShownItem,
)
from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine.frozen_methods import refine_problem
from rootshift.adaptation.refine.refinement import Refinement
from rootshift.adaptation.uncertainty.estimate import Estimates, class_accuracy, estimate_accuracy
from rootshift.adaptation.uncertainty.spot_check import MeasuredAccuracy, items_to_label
from rootshift.data.classes import listed
from rootshift.engine.fetching import thumbnails

_PLOTTED_A_SIDE = 300
_ITEMS_SHOWN = 18

# A method is also given `refine` on the backbone's features, to start from or to learn from.
FitMethod = Callable[[Problem, Refinement], Fit]


@dataclass(frozen=True)
class CheckedFit:
    fit: Fit
    before: Tensor  # [target items], the class indices of the model that it is compared with
    after: Decisions
    estimates: Estimates


def fit_and_estimate(
    problem: Problem, fit_method: FitMethod, *, before: Tensor | None = None
) -> CheckedFit:
    """`before` is another model's target class indices; by default the source-only model's."""
    frozen = refine_problem(problem)
    fit = fit_method(problem, frozen)
    if before is None:
        before = decide(frozen.baseline, problem.target.features, "target").class_indices
    target = fit.features[1]
    after = decide(fit.head, target, "target").class_indices
    estimates = Estimates(*(estimate_accuracy(found, fit.reference) for found in (before, after)))
    fit.head.calibrate(target, estimates.after)
    return CheckedFit(fit, before, decide(fit.head, target, "target"), estimates)


def adapt_with(
    method: str,
    fit_method: FitMethod,
    problem: Problem,
    *,
    target_labels: Mapping[str, str],
    settings: dict[str, Any],
    notes: Sequence[str],
) -> Adaptation:
    """`target_labels` only score the result."""
    checked = fit_and_estimate(problem, fit_method)
    fit, source = checked.fit, problem.source.collection
    width = fit.features[1].shape[1]
    model = Model(method, source.classes, width, fit.extractor, fit.head, problem.scales)
    as_given = np.argsort(problem.target.positions)
    target = problem.target.collection.select(as_given)
    predictions = model.predictions(target, Decisions(*(part[as_given] for part in checked.after)))
    before = [model.classes[index] for index in checked.before[as_given].tolist()]
    changed = [row for row, label in enumerate(predictions.labels) if label != before[row]]
    unfamiliar = [row for row, found in enumerate(predictions.predictions) if found.unfamiliar]

    def shown(rows: Sequence[int]) -> tuple[ShownItem, ...]:
        """Evenly spaced, so that the pictures are typical and not the best cases."""
        rows = rows[:: len(rows) // (_ITEMS_SHOWN + 1) + 1][:_ITEMS_SHOWN]
        pictures = thumbnails([target.items[row] for row in rows], model.preprocessing)
        return tuple(
            ShownItem(predictions.predictions[row], before[row], picture)
            for row, picture in zip(rows, pictures, strict=True)
        )

    return Adaptation(
        method=method,
        settings=settings,
        adapted=fit.adapted,
        reason=fit.reason,
        experts=dict(fit.experts),
        source={"name": source.name, "count": len(source)},
        target={"name": target.name, "count": len(target)},
        estimate=checked.estimates,
        measured=_measure(predictions, before, target_labels),
        classes=_outlooks(problem, checked),
        changed=len(changed),
        unfamiliar=len(unfamiliar),
        skipped=(*source.skipped, *target.skipped),
        notes=(
            *dict.fromkeys(source.notes + target.notes),
            *notes,
            *_copy_notes(problem),
            *fit.notes,
        ),
        model=model,
        predictions=predictions,
        changed_examples=shown(changed),
        unfamiliar_examples=shown(unfamiliar),
        to_label=items_to_label(problem.target.collection, seed=problem.seed),
        embeddings=_embeddings(problem, fit),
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


def _outlooks(problem: Problem, checked: CheckedFit) -> tuple[ClassOutlook, ...]:
    classes, fit = problem.source.collection.classes, checked.fit
    shares = problem.source.labels.bincount() / len(problem.source), fit.class_mix
    accuracies = [None] * len(classes)
    if checked.estimates.after.reliable:
        estimated = class_accuracy(checked.after.class_indices, fit.reference)
        accuracies = estimated.nan_to_num().tolist()
    rows = zip(classes, *(side.tolist() for side in shares), accuracies, strict=True)
    return tuple(ClassOutlook(*row) for row in rows)


def _copy_notes(problem: Problem) -> list[str]:
    source, target = problem.source.digests, problem.target.digests
    counts = {
        "Source items that repeat another": len(source) - len(set(source)),
        "Target items that repeat another": len(target) - len(set(target)),
        "Items that are in both the source and the target": len(set(source) & set(target)),
    }
    notes = [f"{finding}: {count:,}." for finding, count in counts.items() if count]
    collection, firsts = problem.source.collection, dict[str, int]()
    clashes = [
        f"{collection.items[firsts[digest]].name} = {collection.items[row].name}"
        for row, digest in enumerate(source)
        if collection.labels[firsts.setdefault(digest, row)] != collection.labels[row]
    ]
    clash_note = f"Identical source files have different labels: {listed(clashes)}."
    return [*notes, clash_note] if clashes else notes


def _embeddings(problem: Problem, fit: Fit) -> Embeddings:
    # Rows are in order of a hash of their content, so the first ones are a random sample.
    frozen = torch.cat([side[:_PLOTTED_A_SIDE] for side in problem.features])
    source, target = (side[:_PLOTTED_A_SIDE] for side in fit.features)
    adapted = torch.cat([embed(fit.head, source, "source"), embed(fit.head, target, "target")])
    return Embeddings(torch.nn.functional.normalize(frozen).numpy(), adapted.numpy(), len(source))
