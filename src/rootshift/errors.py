"""Errors that a user can act on. The command prints them in one line and exits with 2."""

import importlib
from types import ModuleType
from typing import Any, get_args


class RootshiftError(Exception):
    """Something the user can put right. The message names the file and the cause."""


class UnreadableItem(RootshiftError):
    """One image or shape cannot be used. The message is the reason, without the item's name."""


def check_choice(name: str, value: object, choices: Any) -> None:
    """`choices` is a `Literal` type."""
    if value not in get_args(choices):
        raise RootshiftError(f"{name} must be one of {', '.join(get_args(choices))}, not {value!r}")


def check_at_least(least: float, **values: float | None) -> None:
    """None stands for a value that was not given."""
    for name, value in values.items():
        if value is not None and not value >= least:  # Written so that NaN fails too.
            raise RootshiftError(f"{name} must be at least {least}, not {value}")


def import_extra(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise RootshiftError(
            f"{purpose} needs the '{extra}' extra: "
            f'run pip install ".[{extra}]" in the rootshift checkout'
        ) from error
