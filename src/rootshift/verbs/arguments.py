"""Turning the arguments that several verbs share into what the layers below take."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TypeAlias

from rootshift.adaptation.model import Model
from rootshift.adaptation.storage import load_model
from rootshift.data.collection import Collection
from rootshift.data.depth import white_level
from rootshift.encoders.backbones import BackboneLike, build_encoder
from rootshift.encoders.encoder import Encoder
from rootshift.errors import RootshiftError
from rootshift.outputs import staged_file, staged_folder

PathLike: TypeAlias = str | os.PathLike[str]
ModelLike: TypeAlias = Model | PathLike


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else load_model(Path(model))


def encoder_for(backbone: BackboneLike, *collections: Collection, seed: int = 0) -> Encoder | None:
    """None if the collections are features already."""
    kinds = {collection.holds_features for collection in collections}
    if len(kinds) > 1:
        raise RootshiftError("give feature arrays for both collections, or for neither")
    if kinds == {True}:
        return None
    for_shapes = any(collection.holds_shapes for collection in collections)
    white = white_level(collections)
    return build_encoder(backbone, white_level=white, for_shapes=for_shapes, seed=seed)


def folder_if_given(
    out: PathLike | None, kind: str, *, keep_edits: tuple[str, ...] = ()
) -> AbstractContextManager[Path | None]:
    return nullcontext() if out is None else staged_folder(Path(out), kind, keep_edits=keep_edits)


def file_if_given(out: PathLike | None, signature: bytes) -> AbstractContextManager[Path | None]:
    return nullcontext() if out is None else staged_file(Path(out), signature=signature)


def python_call(verb: Callable[..., object], arguments: Mapping[str, object]) -> str:
    """The call that repeats a run. A value that has no short spelling stands as its name."""
    parts = []
    for name, parameter in inspect.signature(verb).parameters.items():
        value = arguments[name]
        value = os.fspath(value) if isinstance(value, os.PathLike) else value
        is_plain = value is None or isinstance(value, str | int | float)
        if is_plain and value == parameter.default:
            continue
        is_settings = type(value).__name__ in ("Training", "Levels")
        text = repr(value) if is_plain else f"rootshift.{value!r}" if is_settings else name
        parts.append(f"{name}={text}" if parameter.kind is parameter.KEYWORD_ONLY else text)
    return f"rootshift.{verb.__name__}({', '.join(parts)})"
