"""The user's own classifier, as a function from pixels to the source's class indices."""

import copy
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import nn

from rootshift.aliases import Integers, Pixels
from rootshift.data.classes import listed, match_classes
from rootshift.data.images import resize_all
from rootshift.data.memory import as_array
from rootshift.errors import RootshiftError, import_extra

# An ONNX file, a torch module, or a function of uint8 `[images, 224, 224, 3]`.
ClassifierLike: TypeAlias = str | Path | Callable[..., Any]
Classify = Callable[[Pixels], Integers]

_IMAGES_AT_ONCE = 16
_IMAGES_TO_CHOOSE_ON = 64
# As mean and deviation of pixels in 0..1. A network's file does not say which it expects.
_NORMALISATIONS = {
    "ImageNet's mean and deviation": (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    "pixels in 0..1": (0.0, 1.0),
    "pixels in -1..1": (0.5, 0.5),
    "pixels in 0..255": (0.0, 1 / 255),
}


@dataclass(frozen=True)
class ImageClassifier:
    name: str
    classify: Classify


@dataclass(frozen=True)
class UserModel:
    name: str
    run: Callable[[Any], Any]
    takes_floats: bool = False
    channels_first: bool = False
    size: tuple[int, int] | None = None  # Width and height, where the input is fixed.
    batch: int = _IMAGES_AT_ONCE
    classes: Sequence[str] | None = None  # The order of its outputs, if it says.


def open_user_model(classifier: ClassifierLike) -> UserModel:
    if isinstance(classifier, nn.Module):
        module = copy.deepcopy(classifier).cpu().eval().requires_grad_(False)
        return UserModel("your module", lambda x: module(torch.from_numpy(x)), True, True)
    if callable(classifier):
        return UserModel("your classifier", classifier)
    runtime = import_extra("onnxruntime", extra="onnx", purpose="--classifier")
    runtime.disable_telemetry_events()
    try:
        session = runtime.InferenceSession(classifier, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise RootshiftError(f"{classifier}: cannot be opened as an ONNX model: {error}") from error
    first, *others = session.get_inputs()
    if others or len(first.shape) != 4 or 3 not in (first.shape[1], first.shape[3]):
        raise RootshiftError(f"{classifier}: must take one batch of RGB images, not {first.shape}")
    channels_first = first.shape[1] == 3
    height, width = first.shape[2:] if channels_first else first.shape[1:3]
    return UserModel(
        Path(classifier).name,
        lambda inputs: session.run(None, {first.name: inputs})[0],
        takes_floats=first.type != "tensor(uint8)",
        channels_first=channels_first,
        size=(width, height) if isinstance(width, int) and isinstance(height, int) else None,
        batch=1 if first.shape[0] == 1 else _IMAGES_AT_ONCE,
        classes=json.loads(session.get_modelmeta().custom_metadata_map.get("classes", "null")),
    )


def fit_to_source(
    model: UserModel, classes: Sequence[str], pixels: Pixels, labels: Integers
) -> ImageClassifier:
    """Settle the normalisation on labelled source images, and check that the outputs fit them."""
    rows = slice(None, None, len(pixels) // _IMAGES_TO_CHOOSE_ON + 1)
    names: list[str | None] = [*_NORMALISATIONS] if model.takes_floats else [None]
    candidates = {name: partial(_classify, model, classes, name) for name in names}
    accuracy = {
        name: (run(pixels[rows]) == labels[rows]).mean() for name, run in candidates.items()
    }
    best = max(names, key=accuracy.__getitem__)
    if accuracy[best] <= 1.2 / len(classes):
        raise RootshiftError(
            f"{model.name}: is right on only {accuracy[best]:.0%} of the source; its outputs must "
            f"be class names, or follow this order: {listed(classes)}"
        )
    return ImageClassifier(f"{model.name}, given {best}" if best else model.name, candidates[best])


def _classify(
    model: UserModel, classes: Sequence[str], normalisation: str | None, pixels: Pixels
) -> Integers:
    answers = []
    for start in range(0, len(pixels), model.batch):
        inputs = _inputs(model, normalisation, pixels[start : start + model.batch])
        try:
            answers.append(as_array(model.run(inputs)))
        except Exception as error:  # The user's own code.
            raise RootshiftError(
                f"{model.name}: failed on {inputs.dtype} {inputs.shape}: {error}"
            ) from error
    outputs, order = np.concatenate(answers), model.classes or classes
    if outputs.shape == (len(pixels), len(order)):
        outputs = outputs.argmax(axis=1)
    if outputs.shape != (len(pixels),):
        raise RootshiftError(
            f"{model.name}: must give a class or {len(order)} scores for each image, "
            f"not {outputs.shape[1:]}"
        )
    by_index = dict(enumerate(order)) if outputs.dtype.kind in "iu" else {}
    names = [by_index.get(output, str(output)) for output in outputs.tolist()]
    known_as = match_classes(set(names), classes).known_as
    return np.array([classes.index(known_as[n]) if n in known_as else -1 for n in names])


def _inputs(model: UserModel, normalisation: str | None, pixels: Pixels) -> Any:
    inputs: Any = pixels.copy()
    if model.size:
        inputs = resize_all(pixels, model.size)
    if normalisation:
        mean, deviation = _NORMALISATIONS[normalisation]
        inputs = ((inputs / 255 - mean) / deviation).astype(np.float32)
    return np.ascontiguousarray(inputs.transpose(0, 3, 1, 2)) if model.channels_first else inputs
