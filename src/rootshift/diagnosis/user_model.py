"""Opening the user's own classifier: an ONNX file, a torch module or a function."""

import copy
import json
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import nn

from rootshift.data.classes import listed, match_classes, usual_orders
from rootshift.data.tabular.text_tables import decoded_text
from rootshift.errors import RootshiftError, import_extra

# An ONNX file, a torch module, or a function of uint8 `[images, 224, 224, 3]`.
ClassifierLike: TypeAlias = str | Path | Callable[..., Any]
ClassOrder = Sequence[str | None]  # The class of each output.

_ONNX_TYPES = {"uint8": np.uint8, "float16": np.float16, "float": np.float32, "double": np.float64}


@dataclass(frozen=True)
class UserModel:
    name: str
    run: Callable[[Any], Any]  # It may give several outputs.
    dtype: Any = np.uint8  # Of its input.
    channels_first: bool = False
    size: tuple[int, int] | None = None  # Width and height, where the input is fixed.
    fixed_batch: int | None = None
    orders: Sequence[ClassOrder] = ()  # Those that its classes may be in.


def open_user_model(
    classifier: ClassifierLike,
    source_classes: Sequence[str],
    classes: Sequence[str] | str | os.PathLike[str] | None,
) -> UserModel:
    """`source_classes` are those of the whole source, and `classes` the user's order of them."""
    if isinstance(classifier, nn.Module):
        module = copy.deepcopy(classifier).cpu().float().eval().requires_grad_(False)
        model = UserModel("your module", lambda x: module(torch.from_numpy(x)), np.float32, True)
    elif callable(classifier):
        model = UserModel("your classifier", classifier)
    else:
        model = _open_onnx(classifier)
    if classes is None:
        return model if model.orders else replace(model, orders=usual_orders(source_classes))
    order = _read_classes(Path(classes)) if isinstance(classes, str | os.PathLike) else classes
    order = list(map(str, order))
    if not match_classes(order, source_classes).known_as:
        raise RootshiftError(f"none of the classes given ({listed(order)}) is one of the source's")
    return replace(model, orders=[order])


def _read_classes(file: Path) -> list[str]:
    try:
        text = decoded_text(file.read_bytes())[0]
    except OSError as error:
        raise RootshiftError(f"{file}: {error.strerror}") from error
    return [line.strip() for line in text.split("\n") if line.strip()]


def _open_onnx(file: str | Path) -> UserModel:
    runtime = import_extra("onnxruntime", extra="onnx", purpose="--classifier")
    runtime.disable_telemetry_events()
    try:
        session = runtime.InferenceSession(file, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise RootshiftError(f"{file}: cannot be opened as an ONNX model: {error}") from error
    first, *others = session.get_inputs()
    dtype = _ONNX_TYPES.get(first.type.removeprefix("tensor(").removesuffix(")"))
    if others or not dtype or len(first.shape) != 4 or 3 not in (first.shape[1], first.shape[3]):
        found = f"{first.type} {first.shape}"
        raise RootshiftError(f"{file}: must take one batch of RGB images, not {found}")
    channels_first = first.shape[1] == 3
    height, width = first.shape[2:] if channels_first else first.shape[1:3]
    classes = json.loads(session.get_modelmeta().custom_metadata_map.get("classes", "null"))
    return UserModel(
        Path(file).name,
        lambda inputs: tuple(session.run(None, {first.name: inputs})),
        dtype,
        channels_first,
        size=(width, height) if isinstance(width, int) and isinstance(height, int) else None,
        fixed_batch=first.shape[0] if isinstance(first.shape[0], int) else None,
        orders=[classes] if classes else (),
    )
