"""Measuring accuracy on a small random sample of the target, which the user labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from rootshift.data.classes import listed, match_classes
from rootshift.data.collection import Collection
from rootshift.data.tables import read_rows
from rootshift.errors import RootshiftError

SAMPLE_SIZE = 100


@dataclass(frozen=True)
class MeasuredAccuracy:
    accuracy: float
    low: float  # Wilson's 95% interval.
    high: float
    count: int

    @classmethod
    def of(cls, predicted: Sequence[str], truth: Sequence[str]) -> "MeasuredAccuracy":
        right = sum(guess == label for guess, label in zip(predicted, truth, strict=True))
        interval = stats.binomtest(right, len(truth)).proportion_ci(method="wilson")
        return cls(right / len(truth), float(interval.low), float(interval.high), len(truth))


def items_to_label(target: Collection, *, seed: int) -> tuple[str, ...]:
    """In random order, so that whoever stops halfway still has a random sample."""
    rows = np.random.default_rng(seed).permutation(len(target))[:SAMPLE_SIZE]
    return tuple(target.items[row].name for row in rows)


def read_target_labels(
    file: Path, target: Collection, classes: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    """Each labelled item's class, spelled as in the source, and notes. Blank rows are left out."""
    names = {item.name for item in target.items}
    labels: dict[str, str] = {}
    for row in read_rows(file):
        if row.label is None:
            continue
        if row.path not in names:
            raise RootshiftError(f"{file}, line {row.line}: {row.path} is not in {target.name}")
        if labels.setdefault(row.path, row.label) != row.label:
            raise RootshiftError(f"{file}, line {row.line}: {row.path} has two different labels")
    if not labels:
        raise RootshiftError(f"{file}: has no labels yet; fill in its label column")
    match = match_classes(sorted(set(labels.values())), classes)
    if not match.known_as:
        raise RootshiftError(f"{file}: none of its labels is a source class: {listed(classes)}")
    note = f"Labels in {file} that are not source classes count as errors: {listed(match.unknown)}."
    known = {path: match.known_as.get(label, label) for path, label in labels.items()}
    return known, [note] if match.unknown else []
