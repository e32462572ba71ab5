"""Turning the arguments that several verbs share into what the layers below take."""

import inspect
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from pathlib import Path

from rootshift import defaults
from rootshift.adaptation.models.model import Model
from rootshift.adaptation.models.storage import DESCRIPTION, WEIGHTS, load_model
from rootshift.cache import Cache
from rootshift.data.collection import Collection
from rootshift.encoders.backbones import BackboneLike
from rootshift.encoders.encoder import Encoder
from rootshift.encoders.runtime import lowest_precision
from rootshift.engine.engine import Engine, file_state
from rootshift.errors import RootshiftError
from rootshift.outputs import MANIFEST, staged_file, staged_folder

type PathLike = str | os.PathLike[str]
type ModelLike = Model | PathLike


def engine_for(engine: Engine | None, device: str, ray: str | None = None) -> Engine:
    """The caller's engine, or else the one that all calls with these settings share."""
    if engine is None:
        cache = Cache()
        settings = cache.folder.absolute(), cache.limit_bytes, lowest_precision()
        return _shared_engine(device, ray, *settings)
    if device != defaults.DEVICE or ray:
        raise RootshiftError("give device and ray to the Engine, and not beside it")
    return engine


@lru_cache(maxsize=2)
def _shared_engine(device: str, ray: str | None, *settings: object) -> Engine:
    return Engine(device, ray=ray)


def as_model(model: ModelLike, engine: Engine) -> Model:
    """A folder is opened again only once its files have changed."""
    if isinstance(model, Model):
        return model
    files = tuple(file_state(Path(model, name)) for name in (DESCRIPTION, WEIGHTS, MANIFEST))
    return engine.keep((Path(model).absolute(), files), lambda: load_model(Path(model)))


def encoder_for(
    backbone: BackboneLike, engine: Engine, *collections: Collection, seed: int = 0
) -> Encoder | None:
    """None if the collections are features already."""
    kinds = {collection.holds_features for collection in collections}
    if len(kinds) > 1:
        raise RootshiftError("give feature arrays for both collections, or for neither")
    if kinds == {True}:
        return None
    for_shapes = any(collection.holds_shapes for collection in collections)
    return engine.encoder(backbone, for_shapes=for_shapes, seed=seed)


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
