"""Class names: what a label means, the order of the classes, and matching two sets of names."""

import math
import re
import unicodedata
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

_NAMES_SHOWN = 8
# As R, pandas, Excel and databases write a missing value. `None` and `none` are often classes.
_MISSING = frozenset({"NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "\\N"})
_WHOLE_NUMBER = re.compile(r"(-?)0*([0-9]+?)(?:[.,]0{1,2})?")


def class_names(
    cells: Sequence[Any], *, folders: Collection[str] = ()
) -> tuple[tuple[str | None, ...], list[str]]:
    """The class that each label stands for, and notes. Every label from a user comes through here.

    A mark of a missing value is a class if it is one of `folders`, or one of several such codes.
    """
    texts = list(map(label_text, cells))
    spellings = {text for text in texts if text is not None}
    are_codes = len(spellings) > 2 and all(re.fullmatch("[A-Z]{2}", text) for text in spellings)
    missing = sorted(() if are_codes else spellings & _MISSING - {*folders})
    canonical: dict[str, str] = {}
    names: dict[str | None, str] = {}
    for text in sorted(spellings - {*missing}, key=lambda text: (len(text), text)):
        names[text] = canonical.setdefault(_normalised(text), text)
    findings = {
        "Labels taken as missing": missing,
        "Labels taken as one class": [f"{a} = {b}" for a, b in names.items() if a != b],
    }
    notes = [f"{finding}: {listed(found)}." for finding, found in findings.items() if found]
    return tuple(map(names.get, texts)), notes


def label_text(cell: Any) -> str | None:
    """None for an empty cell."""
    if isinstance(cell, str):
        # A no-break space comes with pasted text, and would make a second class.
        return cell.replace("\N{NO-BREAK SPACE}", " ").strip() or None
    if isinstance(cell, float):
        return None if math.isnan(cell) else f"{cell:.15g}"
    if isinstance(cell, bytes):
        return label_text(cell.decode(errors="replace"))
    return None if cell is None else str(cell)


def class_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted as text, as torchvision and Keras sort class folders."""
    return tuple(sorted(set(names)))


def usual_orders(classes: Sequence[str]) -> list[tuple[str | None, ...]]:
    """The orders in which someone else's classifier may have these classes, the likeliest first."""

    def with_numbers(name: str) -> list[Any]:
        return [int(p) if n % 2 else p for n, p in enumerate(re.split("([0-9]+)", name))]

    orders: list[tuple[str | None, ...]] = [
        class_order(classes),
        tuple(sorted(classes, key=with_numbers)),
        tuple(sorted(classes, key=str.casefold)),
    ]
    numbers = {int(key): name for name in classes if (key := _normalised(name)).isdecimal()}
    if len(numbers) == len(classes) and max(numbers) < 100 * len(classes):
        orders.append(tuple(map(numbers.get, range(max(numbers) + 1))))  # Each at its own number.
    return list(dict.fromkeys(orders))


@dataclass(frozen=True)
class ClassMatch:
    known_as: dict[str, str]  # For each matched name, its spelling among the known classes.
    unknown: tuple[str, ...]
    absent: tuple[str, ...]

    def notes(self, collection: str, other: str) -> list[str]:
        respelled = [f"{name} = {known}" for name, known in self.known_as.items() if name != known]
        findings = {
            f"Classes spelled differently in {collection} and {other}, taken as one": respelled,
            f"Classes in {collection} but not in {other}": self.unknown,
            f"Classes in {other} but not in {collection}": self.absent,
        }
        return [f"{finding}: {listed(names)}." for finding, names in findings.items() if names]


def folded(name: str) -> str:
    return _normalised(label_text(name) or "").casefold()


def class_key(name: str) -> str:
    """The same for `Golden Delicious`, `golden_delicious` and `Golden-Delicious`."""
    return re.sub(r"(?<=[^\W_])[\s_-]+(?=[^\W_])", " ", folded(name))


def match_classes(
    names: Iterable[str], known: Sequence[str], *, key: Callable[[str], str] = class_key
) -> ClassMatch:
    """Match exactly, or else by `key` where only one class fits."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(key(name), []).append(name)
    known_as, unknown = {}, []
    for name in names:
        candidates = spellings.get(key(name), [])
        if name in candidates:
            known_as[name] = name
        elif len(candidates) == 1:
            known_as[name] = candidates[0]
        else:
            unknown.append(name)
    return ClassMatch(known_as, tuple(unknown), class_order({*known} - {*known_as.values()}))


def spelling_notes(classes: Sequence[str], collection: str) -> list[str]:
    keys = [folded(name) for name in classes]
    if len(set(keys)) == len(keys):
        return []
    twins = [name for name, key in zip(classes, keys, strict=True) if keys.count(key) > 1]
    return [f"Classes in {collection} that are spelled alike are kept apart: {listed(twins)}."]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")


def _normalised(name: str) -> str:
    """A spreadsheet turns 01 into 1, and pandas 1 into 1.0. macOS stores accents decomposed."""
    number = _WHOLE_NUMBER.fullmatch(name)
    return number[1] + number[2] if number else unicodedata.normalize("NFC", name)
