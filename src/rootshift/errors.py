"""Errors that a user can act on. The command prints them in one line and exits with 2."""

import importlib
from types import ModuleType


class RootshiftError(Exception):
    """Something the user can put right. The message names the file and the cause."""


class UnreadableItem(RootshiftError):
    """One image or shape cannot be used. The message is the reason, without the item's name."""


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RootshiftError(
            f"{purpose} needs the '{extra}' extra: "
            f'run pip install ".[{extra}]" in the rootshift checkout'
        ) from error
