"""Opening the user's classifier: an ONNX file, a checkpoint, a torch module or a function."""

import copy
import json
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from rootshift import defaults
from rootshift.classifier.checkpoints import Checkpoint, open_checkpoint
from rootshift.classifier.description import Classifier
from rootshift.data.classes import listed, match_classes, usual_orders
from rootshift.data.tabular.text_tables import decoded_text
from rootshift.defaults import IMAGENET_MEAN, IMAGENET_STD
from rootshift.encoders.weights import is_checkpoint, read_metadata
from rootshift.errors import RootshiftError, import_extra

ClassOrder = Sequence[str | None]  # The class of each output.
Size = tuple[int, int]  # Width and height.
STATED = "rootshift.classifier"  # The metadata in which a repaired model describes itself.

_USUAL_SIDES = (28, 32, 48, 64, 96, 112, 128, 160, 192, 224, 256, 299, 384)
_ONNX_TYPES = {"uint8": np.uint8, "float16": np.float16, "float": np.float32, "double": np.float64}


class Normalisation(NamedTuple):
    """Of pixels in 0..1, for each of red, green and blue."""

    mean: tuple[float, ...]
    std: tuple[float, ...]


USUAL_NORMALISATIONS = {
    Normalisation(IMAGENET_MEAN, IMAGENET_STD): "ImageNet's mean and deviation",
    Normalisation((0.0,) * 3, (1.0,) * 3): "pixels in 0..1",
    Normalisation((0.5,) * 3, (0.5,) * 3): "pixels in -1..1",
    Normalisation((0.0,) * 3, (1 / 255,) * 3): "pixels in 0..255",
}


@dataclass(frozen=True)
class UserModel:
    """What is neither stated nor in the file has several candidates."""

    name: str
    run: Callable[[Any], Any]  # It may give several outputs.
    dtype: Any = np.float32  # Of its input.
    channels_first: bool = True
    fixed_batch: int | None = None
    sizes: Sequence[Size] = tuple((side, side) for side in _USUAL_SIDES)
    normalisations: Sequence[Normalisation | None] = tuple(USUAL_NORMALISATIONS)
    orders: Sequence[ClassOrder] = ()
    is_order_stated: bool = False
    checkpoint: Checkpoint | None = None  # Without one, it cannot be trained.


def open_user_model(
    classifier: Classifier, source_classes: Sequence[str], device: torch.device
) -> UserModel:
    """`source_classes` are those of the whole source, if there is one."""
    given = classifier.model
    if classifier.architecture and callable(given):
        raise RootshiftError("an architecture is for a checkpoint, not a module or a function")
    if isinstance(given, nn.Module):
        model = _from_checkpoint("your module", Checkpoint.of(given), device)
    elif callable(given):
        model = _from_function(given)
    elif is_checkpoint(file := Path(given)):
        classifier = _completed(classifier, read_metadata(file))
        if not classifier.architecture:
            raise RootshiftError(
                f"{file}: is a PyTorch checkpoint, which holds weights alone; name its network "
                "with --architecture"
            )
        checkpoint = open_checkpoint(file, classifier.architecture, classifier.size)
        model = _from_checkpoint(file.name, checkpoint, device)
    else:
        model, metadata = _from_onnx(file)
        classifier = _completed(classifier, metadata)
    return _with_order(_with_preprocessing(model, classifier), classifier.classes, source_classes)


def _from_function(function: Callable[..., Any]) -> UserModel:
    lock = threading.Lock()  # It may not be safe to call from several threads.

    def run(pixels: Any) -> Any:
        with lock:
            return function(pixels)

    return UserModel("your classifier", run, np.uint8, channels_first=False, sizes=())


def _from_checkpoint(name: str, checkpoint: Checkpoint, device: torch.device) -> UserModel:
    network = copy.deepcopy(checkpoint.network).float().eval().requires_grad_(False).to(device)
    model = UserModel(
        name,
        lambda inputs: network(torch.from_numpy(inputs).to(device)),
        checkpoint=replace(checkpoint, network=network),
    )
    # A transformer of timm's takes one size alone.
    embedding = getattr(network, "patch_embed", None)
    if getattr(embedding, "strict_img_size", False) and (size := getattr(embedding, "img_size", 0)):
        return replace(model, sizes=[size[::-1]])  # type: ignore[index]
    return model


def _from_onnx(file: Path) -> tuple[UserModel, Mapping[str, str]]:
    runtime = import_extra("onnxruntime", extra="onnx", purpose="an ONNX classifier")
    runtime.disable_telemetry_events()
    try:
        session = runtime.InferenceSession(file, providers=["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no base class.
        raise RootshiftError(
            f"{file}: is neither a PyTorch checkpoint nor an ONNX model that opens: {error}"
        ) from error
    first, *others = session.get_inputs()
    dtype = _ONNX_TYPES.get(first.type.removeprefix("tensor(").removesuffix(")"))
    if others or not dtype or len(first.shape) != 4 or 3 not in (first.shape[1], first.shape[3]):
        found = f"{first.type} {first.shape}"
        raise RootshiftError(f"{file}: must take one batch of RGB images, not {found}")
    channels_first = first.shape[1] == 3
    height, width = first.shape[2:] if channels_first else first.shape[1:3]
    model = UserModel(
        file.name,
        lambda inputs: tuple(session.run(None, {first.name: inputs})),
        dtype,
        channels_first,
        fixed_batch=first.shape[0] if isinstance(first.shape[0], int) else None,
    )
    if isinstance(width, int) and isinstance(height, int):
        model = replace(model, sizes=[(width, height)])
    return model, session.get_modelmeta().custom_metadata_map


def _completed(classifier: Classifier, metadata: Mapping[str, str]) -> Classifier:
    """With what a file from `repair` or `export` says of itself, where the user said nothing."""
    try:
        saved = {"classes": json.loads(metadata["classes"])}
    except KeyError, ValueError:  # Another tool may use this name in its own way.
        saved = {}
    try:
        saved |= json.loads(metadata.get(STATED, "{}"))
        if not isinstance(saved.get("classes"), list):
            saved.pop("classes", None)
        if ":" in str(saved.get("architecture")):  # A file must never name code to import.
            del saved["architecture"]
        return replace(
            classifier, **{k: v for k, v in saved.items() if vars(classifier)[k] is None}
        )
    except (ValueError, TypeError, KeyError) as error:
        raise RootshiftError(f"{classifier.model}: its metadata is damaged: {error}") from error


def _with_preprocessing(model: UserModel, classifier: Classifier) -> UserModel:
    if classifier.size:
        size = (classifier.size,) * 2
        if len(model.sizes) == 1 and model.sizes[0] != size:
            width, height = model.sizes[0]
            raise RootshiftError(f"{model.name}: takes {width} x {height} px, not {size[0]}")
        model = replace(model, sizes=[size])
    model = replace(model, sizes=model.sizes or [(defaults.SIZE,) * 2])
    if model.dtype == np.uint8:
        if classifier.mean is not None:
            raise RootshiftError(f"{model.name}: takes plain pixels, so give it no mean and std")
        return replace(model, normalisations=[None])
    if classifier.mean is None:
        return model
    mean, std = (np.asarray(values, float).ravel() for values in (classifier.mean, classifier.std))
    is_valid = {mean.size, std.size} <= {1, 3} and np.all((mean >= 0) & (mean <= 1))
    if not (is_valid and np.all((std > 0) & (std <= 1))):
        raise RootshiftError(
            "the classifier's mean and std are each one number or three, for pixels in 0..1; "
            "divide figures for 0..255 by 255"
        )
    stated = Normalisation(*(tuple(np.resize(values, 3).tolist()) for values in (mean, std)))
    return replace(model, normalisations=[stated])


def _with_order(
    model: UserModel, classes: ClassOrder | os.PathLike[str] | None, source_classes: Sequence[str]
) -> UserModel:
    if classes is None:
        return replace(model, orders=usual_orders(source_classes) if source_classes else ())
    given = _read_classes(Path(classes)) if isinstance(classes, str | os.PathLike) else classes
    order = [None if name is None else str(name) for name in given]
    names = [*filter(None, order)]
    if len(set(names)) < max(len(names), 2):
        raise RootshiftError(f"give two or more classes, each once, not: {listed(names)}")
    if source_classes and not match_classes(names, source_classes).known_as:
        raise RootshiftError(
            f"none of the classes of {model.name} ({listed(names)}) is among the labels "
            f"({listed(source_classes)})"
        )
    return replace(model, orders=[order], is_order_stated=True)


def _read_classes(file: Path) -> list[str]:
    try:
        text = decoded_text(file.read_bytes())[0]
    except OSError as error:
        raise RootshiftError(f"{file}: {error.strerror}") from error
    return [line.strip() for line in text.split("\n") if line.strip()]
