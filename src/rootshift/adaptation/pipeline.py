"""Fitting a model by any method, and saying what it is worth."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.false_boxes import learn_background
from rootshift.adaptation.labelling.candidates import Candidates
from rootshift.adaptation.labelling.label_tables import Answer
from rootshift.adaptation.labelling.lessons import LabelLearner, Lesson
from rootshift.adaptation.labelling.measurement import FEWEST_FOR_A_FIGURE
from rootshift.adaptation.labelling.plan import LabelRequest, plan_labels
from rootshift.adaptation.models.model import (
    LEARNED_DIGITS,
    Decisions,
    Model,
    decide,
    embed,
)
from rootshift.adaptation.outcome import (
    Adaptation,
    ClassOutlook,
    Embeddings,
    ShownItem,
)
from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine.frozen_methods import refine_problem
from rootshift.adaptation.refine.refinement import Refinement
from rootshift.adaptation.uncertainty.estimate import (
    AccuracyEstimate,
    Estimates,
    class_accuracy,
    estimate_accuracy,
    estimate_by_agreement,
)
from rootshift.data.classes import listed
from rootshift.engine.fetching import thumbnails

_PLOTTED_A_SIDE = 300
_ITEMS_SHOWN = 18
ITEMS_TO_LABEL = 100

# A method is also given `refine` on the backbone's features, to start from or to learn from.
FitMethod = Callable[[Problem, Refinement], Fit]


@dataclass(frozen=True)
class CheckedFit:
    frozen: Refinement
    fit: Fit
    before: Tensor  # [target items], the class indices of the model that it is compared with
    after: Decisions
    estimates: Estimates


def fit_and_estimate(
    problem: Problem, fit_method: FitMethod, *, before: Tensor | None = None
) -> CheckedFit:
    """`before` is the user's model's target class indices; by default the source-only model's."""
    frozen = refine_problem(problem)
    fit = fit_method(problem, frozen)
    learn_background(problem, fit.head, fit.extractor, fit.features[0])
    target = fit.features[1]
    after = decide(fit.head, target, "target").class_indices
    if before is None:
        before = decide(frozen.baseline, problem.target.features, "target").class_indices
        estimates = Estimates(*(estimate_accuracy(one, fit.reference) for one in (before, after)))
    else:
        estimates = estimate_by_agreement(before, after, fit.reference)
    fit.head.calibrate(target, estimates.after)
    return CheckedFit(frozen, fit, before, decide(fit.head, target, "target"), estimates)


def student_for(problem: Problem, checked: CheckedFit, *, with_experts: bool) -> LabelLearner:
    candidates = Candidates.of(problem, checked.frozen, checked.fit, with_experts=with_experts)
    return LabelLearner(candidates, problem.source.collection.classes, checked.before)


def answers_by_row(
    problem: Problem, answers: Mapping[str, Answer], plan: Sequence[LabelRequest]
) -> dict[int, Answer]:
    """In a table without purposes, every item is taken as random but those that the plan chose."""
    rows = {item.name: row for row, item in enumerate(problem.target.collection.items)}
    planned = {request.path: request.purpose for request in plan}
    return {
        rows[name]: Answer(label, purpose or planned.get(name, "measure"))
        for name, (label, purpose) in answers.items()
        if name in rows
    }


def adapt_with(
    method: str,
    problem: Problem,
    checked: CheckedFit,
    *,
    answers: Mapping[str, Answer],
    with_experts: bool,
    settings: dict[str, Any],
    notes: Sequence[str],
) -> Adaptation:
    """The model learns from the user's `answers`, if any has a label."""
    plan = plan_labels(problem, checked.fit, ITEMS_TO_LABEL)
    by_row, source, lesson = answers_by_row(problem, answers, plan), problem.source.collection, None
    if any(answer.label for answer in by_row.values()):
        student = student_for(problem, checked, with_experts=with_experts)
        lesson = student.learn(by_row)
        checked, notes = _after_lesson(checked, student, lesson), [*notes, *lesson.notes]
    fit, classes = checked.fit, lesson.classes if lesson else source.classes
    labelled = lesson.rows if lesson else ()
    learned = frozenset(problem.target.digests[row][:LEARNED_DIGITS] for row in labelled)
    width = fit.features[1].shape[1]
    model = Model(method, classes, width, fit.extractor, fit.head, problem.scales, learned)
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
        labels_learned=len(labelled),
        measured=lesson.measured if lesson else None,
        classes=_outlooks(problem, checked, classes, is_estimated=not lesson),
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
        to_label=plan,
        embeddings=_embeddings(problem, fit),
    )


def _after_lesson(checked: CheckedFit, student: LabelLearner, lesson: Lesson) -> CheckedFit:
    fit = student.candidates.corrected(lesson.correction, len(lesson.classes))
    estimate = checked.estimates.after
    if lesson.measured and (found := lesson.measured.after).count >= FEWEST_FOR_A_FIGURE:
        # Laplace's rule, so that a sample without errors does not make every answer certain.
        accuracy = (found.accuracy * found.count + 1) / (found.count + 2)
        estimate = AccuracyEstimate(accuracy, found.low, found.high, reliable=True)
    fit.head.calibrate(fit.features[1], estimate)
    after = decide(fit.head, fit.features[1], "target")
    mix = after.class_indices.bincount(minlength=len(lesson.classes)) / len(after.class_indices)
    return replace(checked, fit=replace(fit, class_mix=mix), after=after)


def _outlooks(
    problem: Problem, checked: CheckedFit, classes: Sequence[str], *, is_estimated: bool
) -> tuple[ClassOutlook, ...]:
    counts, fit = problem.source.labels.bincount(minlength=len(classes)), checked.fit
    shares = counts / len(problem.source), fit.class_mix
    accuracies = [None] * len(classes)
    if is_estimated and checked.estimates.after.reliable:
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
