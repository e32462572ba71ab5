"""Scoring a model on labelled items: accuracy, and with a gallery how well it ranks."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from rootshift.adaptation.labelling.measurement import MeasuredAccuracy
from rootshift.adaptation.models.model import LEARNED_DIGITS, Model, decide, embed
from rootshift.adaptation.problem import require_classes
from rootshift.aliases import Side
from rootshift.data.classes import listed, match_classes
from rootshift.data.collection import Collection, Skipped
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError
from rootshift.results import Result
from rootshift.retrieval.measures import RankingScores, ranking_scores


@dataclass(frozen=True)
class ClassScore:
    name: str
    count: int
    accuracy: float
    most_taken_for: str | None


@dataclass(frozen=True)
class Evaluation(Result):
    # Over the items of classes that the model knows. None if there are none.
    accuracy: float | None
    low: float | None
    high: float | None
    count: int
    classes: tuple[ClassScore, ...]
    map: float | None
    first_tier: float | None
    ranking: RankingScores | None
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]
    classifier: str | None  # The name of the user's own, if the figures are its.

    @property
    def headline(self) -> str:
        sentences = []
        if self.accuracy is not None:
            whose = f" of {self.classifier}:" if self.classifier else ""
            sentences.append(
                f"Accuracy{whose} {self.accuracy:.1%} ({self.low:.1%} to {self.high:.1%}) "
                f"on {self.count:,} items."
            )
        if self.ranking:
            precisions = (f"precision at {k} {p:.3f}" for k, p in self.ranking.precision_at.items())
            sentences.append(
                f"MAP {self.map:.3f}, First Tier {self.first_tier:.3f}, {', '.join(precisions)}."
            )
        return " ".join(sentences)

    def rows(self) -> list[dict[str, Any]]:
        return [vars(score).copy() for score in self.classes]


def evaluate_model(
    model: Model, labelled: Collection, gallery: Collection | None, engine: Engine, *, side: Side
) -> Evaluation:
    labelled = labelled.only_labelled()
    match = match_classes(labelled.classes, model.classes)
    if not match.known_as and gallery is None:
        raise RootshiftError(
            f"{labelled.name}: none of its classes ({listed(labelled.classes)}) is one of the "
            f"model's ({listed(model.classes)})"
        )
    if gallery:
        gallery = gallery.only_labelled()
        require_classes(gallery)  # With one class, every ranking is perfect.
    domain = model.read(labelled, side, engine)
    unseen = np.flatnonzero([d[:LEARNED_DIGITS] not in model.learned for d in domain.digests])
    notes = [*domain.collection.notes, *match.notes(labelled.name, "the model")]
    if not len(unseen):
        raise RootshiftError(
            f"{labelled.name}: the model learned from the labels of all these items, so they "
            "cannot test it; its own report.html has the measured accuracy"
        )
    if seen := len(domain) - len(unseen):
        notes.append(f"Left out {seen:,} items whose labels the model learned from.")
        domain = domain.select(unseen)
    labelled, features = domain.collection, domain.features
    indices = decide(model.head, features, side).class_indices.tolist() if match.known_as else []
    predicted = [model.classes[index] for index in indices]
    pairs = [
        (guess, match.known_as[label])
        for guess, label in zip(predicted, labelled.labels, strict=False)
        if label in match.known_as
    ]
    if 0 < len(pairs) < len(labelled):
        left_out = len(labelled) - len(pairs)
        notes.append(f"Accuracy leaves out {left_out:,} items of classes that the model lacks.")
    ranking, skipped = None, labelled.skipped
    if gallery:
        gallery, gallery_embedding = model.embed(gallery, "source", engine)
        spelling = match_classes(labelled.classes, gallery.classes).known_as
        query_labels = [spelling.get(str(label), label) for label in labelled.labels]
        ranking = ranking_scores(
            embed(model.head, features, side), query_labels, gallery_embedding, gallery.labels
        )
        skipped += gallery.skipped
        notes += [note for note in gallery.notes if note not in notes]
        if alone := ranking.queries_without_match:
            notes.append(f"The ranking leaves out {alone:,} queries whose class the gallery lacks.")
    measured = MeasuredAccuracy.of(*zip(*pairs, strict=True)) if pairs else None
    return Evaluation(
        accuracy=measured.accuracy if measured else None,
        low=measured.low if measured else None,
        high=measured.high if measured else None,
        count=len(pairs),
        classes=_class_scores(pairs),
        map=ranking.map if ranking else None,
        first_tier=ranking.first_tier if ranking else None,
        ranking=ranking,
        skipped=skipped,
        notes=tuple(notes),
        classifier=model.name,
    )


def _class_scores(pairs: list[tuple[str, str]]) -> tuple[ClassScore, ...]:
    guesses: dict[str, Counter[str]] = {}
    for guess, label in pairs:
        guesses.setdefault(label, Counter())[guess] += 1
    scores = []
    for name, counts in sorted(guesses.items()):
        total, right = counts.total(), counts.pop(name, 0)
        taken_for = counts.most_common(1)[0][0] if counts else None
        scores.append(ClassScore(name, total, right / total, taken_for))
    return tuple(scores)
