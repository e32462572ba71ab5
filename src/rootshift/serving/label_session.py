"""The state of `label`: what has been answered, and what to ask next."""

import threading
from pathlib import Path
from typing import Any, Literal

import torch
from torch.nn import functional as F

from rootshift.adaptation.labelling.label_tables import (
    NO_CLASS,
    Answer,
    near_miss,
    read_label_table,
    write_answers,
)
from rootshift.adaptation.labelling.lessons import Lesson
from rootshift.adaptation.labelling.plan import plan_labels
from rootshift.adaptation.pipeline import CheckedFit, answers_by_row, student_for
from rootshift.adaptation.problem import Problem
from rootshift.data.classes import class_key, class_names, match_classes
from rootshift.errors import RootshiftError
from rootshift.report.adapt_report import TO_LABEL

LABELS = "labels.csv"
AnswerKind = Literal["class", "new", "surely new", "none", "skip"]
_MOST_ITEMS = 500
_LIKELY_CLASSES = 5
_EXAMPLES = 3


class Conflict(RootshiftError):
    """The answer was not recorded, and the user must decide."""


class LabelSession:
    """Its methods may be called from several threads."""

    def __init__(
        self, folder: Path, problem: Problem, checked: CheckedFit, *, with_experts: bool
    ) -> None:
        self.problem, self._file = problem, folder / LABELS
        self._student = student_for(problem, checked, with_experts=with_experts)
        plan = plan_labels(problem, checked.fit, _MOST_ITEMS)
        self._plan = {request.row: request.purpose for request in plan}
        self._examples = _typical_rows(problem)
        saved = self._saved_answers(folder)
        self._answers = answers_by_row(problem, saved, plan)
        readable = {item.name for item in problem.target.collection.items}
        self._of_unreadable = {name: saved[name] for name in saved if name not in readable}
        self._lesson: Lesson | None = None
        self._lock = threading.Lock()
        if self._answers:
            self._save(self._answers)

    @property
    def label_count(self) -> int:
        return sum(bool(answer.label) for answer in self._answers.values())

    def state(self) -> dict[str, Any]:
        answers = self._answers
        waiting = [row for row in self._plan if row not in answers]
        return {
            "classes": self._classes(),
            "labelled": self.label_count,
            "last": next(reversed(answers), None),
            "item": self._question(waiting[0]) if waiting else None,
            "next": waiting[1] if waiting[1:] else None,
        }

    def answer(self, row: int, kind: AnswerKind, name: str) -> None:
        if row not in self._plan:
            raise RootshiftError(f"item {row} was not asked for")
        with self._lock:
            label = {"none": NO_CLASS, "skip": None}.get(kind, name)
            if kind in ("new", "surely new"):
                label = self._new_class(name, is_sure=kind == "surely new")
            elif kind == "class" and name not in self._classes():
                raise RootshiftError(f"{name} is not a class")
            if (old := self._answers.get(row)) and old.label and old.label != label:
                raise Conflict(f"Another tab labelled that picture as {old.label}, which was kept.")
            self._save(self._answers | {row: Answer(label, self._plan[row])})

    def undo(self, row: int) -> None:
        with self._lock:
            self._save({other: answer for other, answer in self._answers.items() if other != row})

    def learn(self) -> dict[str, Any]:
        """Update the model. This is slower than an answer, so the page asks for it separately."""
        answers = self._answers
        if not any(answer.label for answer in answers.values()):
            self._lesson = None
            return {"finding": "", "enough": False}
        self._lesson = lesson = self._student.learn(answers)
        return {
            "finding": lesson.measured.finding if lesson.measured else "",
            "enough": self._student.is_enough(answers, lesson),
        }

    def _save(self, answers: dict[int, Answer]) -> None:
        """They count only once they are on disk."""
        items = self.problem.target.collection.items
        named = {items[row].name: answer for row, answer in answers.items()}
        write_answers(self._file, self._of_unreadable | named, self._student.classes)
        self._answers = answers

    def _question(self, row: int) -> dict[str, Any]:
        classes = self._classes()
        likely = self._student.likeliest(self._lesson, row, _LIKELY_CLASSES)
        return {
            "row": row,
            "name": self.problem.target.collection.items[row].name,
            "likely": [
                {"name": name, "examples": self._examples.get(name, [])}
                for name in likely
                if name in classes
            ],
        }

    def _classes(self) -> list[str]:
        labels = (answer.label for answer in self._answers.values())
        named = (label for label in labels if label and label != NO_CLASS)
        return [*dict.fromkeys([*self._student.classes, *named])]

    def _new_class(self, typed: str, *, is_sure: bool) -> str:
        (name,), _ = class_names([" ".join(typed.split())])
        if not (name and name.isprintable()) or class_key(name) == NO_CLASS:
            raise RootshiftError("Type another name for the new class.")
        if known := match_classes([name], self._classes()).known_as:
            return known[name]
        if not is_sure and (meant := near_miss(name, self._classes())):
            raise Conflict(f"Did you mean {meant}? If {name} is a new class, choose that again.")
        return name

    def _saved_answers(self, folder: Path) -> dict[str, Answer]:
        """The rows that are filled in in `to_label.csv`, and over them this page's own."""
        answers: dict[str, Answer] = {}
        for file in filter(Path.exists, (folder / TO_LABEL, self._file)):
            table = read_label_table(file, self.problem.target.collection, self._student.classes)
            for name, answer in table.answers.items():
                if answer.label or (file == self._file and name not in answers):
                    answers[name] = answer
        return answers


def _typical_rows(problem: Problem) -> dict[str, list[int]]:
    """For each class, the source items that lie nearest to its mean."""
    typical = {}
    for index, name in enumerate(problem.source.collection.classes):
        (rows,) = torch.where(problem.source.labels == index)
        features = F.normalize(problem.source.features[rows], dim=1)
        nearest = (features @ features.mean(dim=0)).argsort(descending=True)
        typical[name] = rows[nearest[:_EXAMPLES]].tolist()
    return typical
