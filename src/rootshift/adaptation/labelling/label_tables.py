"""Reading and writing the tables in which the user labels target items."""

import difflib
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple, get_args

from rootshift.adaptation.labelling.plan import LabelRequest, Purpose
from rootshift.data.classes import class_key, class_names, folded, listed, match_classes
from rootshift.data.collection import Collection
from rootshift.data.sources.trees import DiskFolder
from rootshift.data.tabular.columns import PATH_NAMES, choose_labels, named_column
from rootshift.data.tabular.finder import path_text
from rootshift.data.tabular.table import Table
from rootshift.data.tabular.table_files import read_table
from rootshift.data.tabular.writing import write_table
from rootshift.errors import RootshiftError
from rootshift.outputs import staged_file

NO_CLASS = "none of these"
NEW = "new: "
COLUMNS = ("path", "label", "suggestion", "purpose")
_CODE_PAGES = ("cp1252", "latin-1")
_NEAR_MISS = 0.8  # The share of letters that two names have in common.
_SHORTEST_PART = 4


class Answer(NamedTuple):
    label: str | None  # A class as the source spells it, a new one, `NO_CLASS`, or None if blank.
    purpose: Purpose | None  # None if the table does not say.


class LabelTable(NamedTuple):
    answers: dict[str, Answer]  # By the item's name, in the table's order.
    notes: list[str]


def write_requests(file: Path, requests: Iterable[LabelRequest]) -> None:
    write_table(file, COLUMNS, ((r.path, "", r.suggestion, r.purpose) for r in requests))


def write_answers(file: Path, answers: Mapping[str, Answer], classes: Sequence[str]) -> None:
    """A new class is marked, so that no reader takes it for a mistake."""
    header, unmarked = ("path", "label", "purpose"), {*classes, NO_CLASS, None}
    rows = (
        (path, label or "" if label in unmarked else f"{NEW}{label}", purpose)
        for path, (label, purpose) in answers.items()
    )
    signature = f"{','.join(header)}\r\n".encode()
    with staged_file(file, signature=signature) as staged:
        write_table(staged, header, rows)


def read_target_labels(file: Path, target: Collection, classes: Sequence[str]) -> LabelTable:
    """As `read_label_table`, but it must hold labels."""
    table = read_label_table(file, target, classes)
    if not any(answer.label for answer in table.answers.values()):
        raise RootshiftError(f"{file}: has no labels yet; fill in its label column")
    return table


def random_items(file: Path, target: Collection, classes: Sequence[str]) -> Collection:
    """Those of the target's items that have a label in `file` and can measure, with that label."""
    answers, notes = read_target_labels(file, target, classes)
    labels = {name: label for name, (label, why) in answers.items() if label and why != "teach"}
    if not labels:
        raise RootshiftError(f"{file}: no row whose purpose is measure has a label yet")
    found = target.select(row for row, item in enumerate(target.items) if item.name in labels)
    if chosen := sum(bool(label) for label, _ in answers.values()) - len(labels):
        notes.append(f"Left out {chosen:,} items that were chosen to teach, as they are harder.")
    named = tuple(labels[item.name] for item in found.items)
    return replace(found, labels=named, ambiguity=None).noting(*notes)


def read_label_table(file: Path, target: Collection, classes: Sequence[str]) -> LabelTable:
    table = read_table(str(file), DiskFolder(file.parent), file.name)
    column = named_column(table.columns, PATH_NAMES) or next(iter(table.columns))
    ours = {column, *(named_column(table.columns, [name]) for name in COLUMNS[2:])}
    others = [other for other in table.columns if other not in ours]
    choice = choose_labels(table, others, others[0] if len(others) == 1 else None)
    if choice.ambiguity:
        raise RootshiftError(f"{file}: needs one column named label")
    given, notes = class_names(choice.cells or [None] * len(table), folders=classes)
    labels, class_notes = _as_classes(given, classes, table)
    paths = list(map(path_text, table.columns[column]))
    names = [item.name for item in target.items]
    name_of = match_classes(paths, names, key=folded).known_as
    if any(label and path not in name_of for path, label in zip(paths, given, strict=True)):
        name_of = _matched_loosely(paths, names) | name_of
    answers: dict[str, Answer] = {}
    for row, (path, *answer) in enumerate(zip(paths, labels, _purposes(table), strict=True)):
        new, place = Answer(*answer), f"{file}, {table.place(row)}"  # type: ignore[arg-type]
        if path not in name_of:
            if new.label:
                raise RootshiftError(f"{place}: {path} is not in {target.name}")
            continue
        old = answers.get(name_of[path], new)
        if old.label and new.label and old.label != new.label:
            raise RootshiftError(f"{place}: {path} has two different labels")
        answers[name_of[path]] = old if old.label else new
    return LabelTable(answers, [*notes, *class_notes])


def near_miss(name: str, classes: Sequence[str]) -> str | None:
    """The class that someone who typed `name` may have meant."""
    key, by_key = class_key(name), {class_key(known): known for known in classes}
    parts = (
        k for k in by_key if min(len(k), len(key)) >= _SHORTEST_PART and (key in k or k in key)
    )
    closest = [*difflib.get_close_matches(key, by_key, 1, _NEAR_MISS), *parts]
    return by_key[closest[0]] if closest else None


def _as_classes(
    given: Sequence[str | None], classes: Sequence[str], table: Table
) -> tuple[list[str | None], list[str]]:
    texts = [*dict.fromkeys(filter(None, given))]
    marked = {t: m[1] for t in texts if t not in classes and (m := re.match(r"(?i)new:\s*(.+)", t))}
    known = [*classes]
    meanings: dict[str | None, str] = {}
    for text in sorted(texts, key=lambda text: text not in marked):
        name = marked.get(text, text)
        if found := match_classes([name], known).known_as:
            meanings[text] = found[name]
        elif text not in marked and class_key(name) in (NO_CLASS, "none"):
            meanings[text] = NO_CLASS
        elif text not in marked and (meant := near_miss(name, known)):
            raise RootshiftError(
                f"{table.name}, {table.place(given.index(text))}: {name} is not a class. Did you "
                f'mean {meant}? If it is a new class, write "{NEW}{name}"'
            )
        else:
            meanings[text] = name
            known.append(name)
    if texts and not marked and not {*meanings.values()} & {*classes, NO_CLASS}:
        raise RootshiftError(
            f"{table.name}: none of its labels is a source class: {listed(classes)}"
        )
    findings = {
        "Labels matched to a class": [
            f"{text} = {name}"
            for text, name in meanings.items()
            if text != name and name in classes
        ],
        "Labels taken as new classes": known[len(classes) :],
    }
    notes = [f"{finding}: {listed(found)}." for finding, found in findings.items() if found]
    return [meanings.get(text) for text in given], notes


def _purposes(table: Table) -> list[Purpose | None]:
    column = named_column(table.columns, ["purpose"])
    cells = table.columns[column] if column else [None] * len(table)
    known: dict[str, Purpose] = {purpose: purpose for purpose in get_args(Purpose)}
    # A row that the user added was picked by hand, so it cannot measure.
    return [known.get(folded(str(cell)), "teach") if column else None for cell in cells]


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
