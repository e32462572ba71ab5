"""Learning from all of the user's labels, and measuring on the random ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from rootshift.adaptation.labelling.candidates import Candidates
from rootshift.adaptation.labelling.label_tables import NO_CLASS, Answer
from rootshift.adaptation.labelling.measurement import MeasuredAccuracy, Measurements
from rootshift.adaptation.labelling.residual import Residual, fit_correction
from rootshift.learning import TINY

_FOLDS = 10
_SAMPLE = 2000
_RECENT = 20  # Labels.
_FEW_CHANGES = 0.02  # Of the target's predictions.
_NARROW = 0.2


@dataclass(frozen=True)
class Lesson:
    classes: tuple[str, ...]  # The source's, and then any new ones.
    correction: Residual
    rows: tuple[int, ...]  # Of the target items that it learned from.
    measured: Measurements | None
    notes: tuple[str, ...]


@dataclass(frozen=True)
class LabelLearner:
    """Made once for a target. It can then learn from any set of labels, quickly."""

    candidates: Candidates
    classes: tuple[str, ...]
    before: Tensor  # [target items], the source-only model's class indices

    def learn(self, answers: Mapping[int, Answer]) -> Lesson:
        """`answers` are by row, in the order in which they were asked for. One has a label."""
        labels = {row: label for row, (label, _) in answers.items() if label}
        classes = (*self.classes, *sorted({*labels.values()} - {*self.classes, NO_CLASS}))
        outputs = (*classes, NO_CLASS) if NO_CLASS in labels.values() else classes
        rows, truth = torch.tensor([*labels]), torch.tensor([*map(outputs.index, labels.values())])
        beliefs, directions = self.candidates.inputs(rows)

        def fit(used: Tensor | slice) -> Residual:
            inputs = beliefs[:, used], directions[used], self.candidates.widths
            return fit_correction(*inputs, truth[used], len(outputs))

        correction, measured = fit(slice(None)), None
        is_random = torch.tensor([answers[row].purpose == "measure" for row in labels])
        if len(tested := torch.where(is_random & (truth < len(classes)))[0]):
            folds = tested.tensor_split(min(_FOLDS, len(tested)))
            held_out = [
                fit(~torch.isin(torch.arange(len(rows)), fold)).scores(
                    beliefs[:, fold], directions[fold]
                )
                for fold in folds
            ]
            scores, expected = torch.cat(held_out)[:, : len(classes)], truth[tested]
            measured = Measurements(
                MeasuredAccuracy.of(self.before[rows[tested]].tolist(), expected.tolist()),
                MeasuredAccuracy.of(beliefs[0, tested].argmax(dim=1).tolist(), expected.tolist()),
                MeasuredAccuracy.given_confidence(
                    (scores.argmax(dim=1) == expected).numpy(),
                    _confidences(scores).numpy(),
                    self._mean_confidence(correction, rows, len(classes)),
                ),
            )
        return Lesson(classes, correction, tuple(labels), measured, _notes([*answers.values()]))

    def is_enough(self, answers: Mapping[int, Answer], lesson: Lesson) -> bool:
        """Whether the interval is narrow, and the latest labels have changed hardly anything."""
        earlier = {row: answers[row] for row in lesson.rows[:-_RECENT]}
        found = lesson.measured and lesson.measured.after
        if not (earlier and found and found.high - found.low <= _NARROW):
            return False
        old, new = (self.guesses(each, self._sample) for each in (self.learn(earlier), lesson))
        return sum(a != b for a, b in zip(old, new, strict=True)) <= _FEW_CHANGES * len(old)

    def guesses(self, lesson: Lesson, inputs: tuple[Tensor, Tensor]) -> list[str]:
        scores = lesson.correction.scores(*inputs)[:, : len(lesson.classes)]
        return [lesson.classes[index] for index in scores.argmax(dim=1).tolist()]

    def likeliest(self, lesson: Lesson | None, row: int, count: int) -> list[str]:
        beliefs, directions = self.candidates.inputs(torch.tensor([row]))
        classes = lesson.classes if lesson else self.classes
        scores = lesson.correction.scores(beliefs, directions) if lesson else beliefs[0]
        best = scores[0, : len(classes)].topk(min(count, len(classes))).indices
        return [classes[index] for index in best.tolist()]

    @cached_property
    def _sample(self) -> tuple[Tensor, Tensor]:
        return self.candidates.inputs(torch.arange(min(_SAMPLE, len(self.before))))

    def _mean_confidence(
        self, correction: Residual, labelled: Tensor, classes: int
    ) -> float | None:
        """Of the items without labels. None if they are too few to be a population."""
        confidences = _confidences(correction.scores(*self._sample)[:, :classes])
        others = confidences[~torch.isin(torch.arange(len(confidences)), labelled)]
        return float(others.mean()) if len(others) > len(labelled) else None


def _confidences(scores: Tensor) -> Tensor:
    first, second = scores.topk(2, dim=1).values.clamp(min=TINY).T
    return first / (first + second)


def _notes(answers: Sequence[Answer]) -> tuple[str, ...]:
    last = max(position for position, answer in enumerate(answers) if answer.label)
    at_random = [label for label, purpose in answers[: last + 1] if purpose == "measure"]
    counts = {
        "Random items that were skipped: {}. If they are hard ones, the measured accuracy is too "
        "high.": at_random.count(None),
        "The measured accuracy leaves out {} random items of no class.": at_random.count(NO_CLASS),
    }
    return tuple(note.format(count) for note, count in counts.items() if count)
