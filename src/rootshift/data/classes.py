"""Matching the class names of two collections."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

_NAMES_SHOWN = 8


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


def match_classes(names: Iterable[str], known: Sequence[str]) -> ClassMatch:
    """Match by name: exactly, or else apart from case where only one known class fits."""
    spellings: dict[str, list[str]] = {}
    for name in known:
        spellings.setdefault(_folded(name), []).append(name)
    known_as, unknown = {}, []
    for name in names:
        candidates = spellings.get(_folded(name), [])
        if name in candidates:
            known_as[name] = name
        elif len(candidates) == 1:
            known_as[name] = candidates[0]
        else:
            unknown.append(name)
    return ClassMatch(known_as, tuple(unknown), tuple(sorted(set(known) - {*known_as.values()})))


def spelling_notes(classes: Sequence[str], collection: str) -> list[str]:
    folded = [_folded(name) for name in classes]
    if len(set(folded)) == len(folded):
        return []
    twins = [name for name, key in zip(classes, folded, strict=True) if folded.count(key) > 1]
    return [f"Classes in {collection} that differ only in case are kept apart: {listed(twins)}."]


def listed(names: Sequence[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")


def _folded(name: str) -> str:
    # macOS stores accents decomposed, other systems composed.
    return unicodedata.normalize("NFC", name).casefold()
