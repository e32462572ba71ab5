"""Measuring accuracy on a small random sample of the target, which the user labels."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import stats

from rootshift.data.classes import class_names, listed, match_classes
from rootshift.data.collection import Collection
from rootshift.data.sources.trees import DiskFolder
from rootshift.data.tabular.columns import PATH_NAMES, choose_labels, named_column
from rootshift.data.tabular.finder import path_text
from rootshift.data.tabular.table_files import read_table
from rootshift.errors import RootshiftError

SAMPLE_SIZE = 100
_CODE_PAGES = ("cp1252", "latin-1")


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
    table = read_table(str(file), DiskFolder(file.parent), file.name)
    column = named_column(table.columns, PATH_NAMES) or next(iter(table.columns))
    others = [other for other in table.columns if other != column]
    choice = choose_labels(table, others, others[0] if len(others) == 1 else None)
    if choice.ambiguity:
        raise RootshiftError(f"{file}: needs one column named label")
    given, notes = class_names(choice.cells or [None] * len(table), folders=classes)
    paths = list(map(path_text, table.columns[column]))
    names = [item.name for item in target.items]
    name_of = match_classes(paths, names).known_as
    if any(label and path not in name_of for path, label in zip(paths, given, strict=True)):
        name_of = _matched_loosely(paths, names) | name_of
    labels: dict[str, str] = {}
    for row, (path, label) in enumerate(zip(paths, given, strict=True)):
        if label is not None and path not in name_of:
            raise RootshiftError(f"{file}, {table.place(row)}: {path} is not in {target.name}")
        if label is not None and labels.setdefault(name_of[path], label) != label:
            raise RootshiftError(f"{file}, {table.place(row)}: {path} has two different labels")
    if not labels:
        raise RootshiftError(f"{file}: has no labels yet; fill in its label column")
    match = match_classes(sorted(set(labels.values())), classes)
    if not match.known_as:
        raise RootshiftError(f"{file}: none of its labels is a source class: {listed(classes)}")
    note = f"Labels in {file} that are not source classes count as errors: {listed(match.unknown)}."
    known = {path: match.known_as.get(label, label) for path, label in labels.items()}
    return known, [*notes, note] if match.unknown else notes


def _matched_loosely(paths: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Apart from what a table may do to a name: change its spaces, or misread its bytes."""
    by_key: dict[str, list[str]] = {}
    for name in names:
        for spelling in {name, *(os.fsencode(name).decode(c, "replace") for c in _CODE_PAGES)}:
            by_key.setdefault(_loose(spelling), []).append(name)
    found = {path: set(by_key.get(_loose(path), ())) for path in paths}
    return {path: names.pop() for path, names in found.items() if len(names) == 1}


def _loose(path: str) -> str:
    return re.sub(r"\s+", " ", path_text(path)).strip()
