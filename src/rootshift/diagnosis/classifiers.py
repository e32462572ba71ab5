"""The user's own classifier, as a function from pixels to the source's class indices."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.optimize import linear_sum_assignment
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from rootshift.aliases import Integers, Pixels
from rootshift.data.classes import label_text, listed, match_classes
from rootshift.data.pixels.images import resize_all
from rootshift.data.sources.memory import as_array
from rootshift.diagnosis.user_model import ClassOrder, UserModel
from rootshift.errors import RootshiftError

Classify = Callable[[Pixels], Integers]

_IMAGES_AT_ONCE = 16
_IMAGES_TO_CHOOSE_ON = 64
_MISORDER_P = 0.002
# As mean and deviation of pixels in 0..1. A network's file does not say which it expects.
_NORMALISATIONS = {
    "ImageNet's mean and deviation": (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD),
    "pixels in 0..1": (0.0, 1.0),
    "pixels in -1..1": (0.5, 0.5),
    "pixels in 0..255": (0.0, 1 / 255),
}
_HOW_TO_ORDER = "give the order of its outputs with --classes"


@dataclass(frozen=True)
class ImageClassifier:
    name: str
    classify: Classify
    on_source: Integers  # Its answer for each image of the source.


class _Interpretation(NamedTuple):
    output: int
    order: ClassOrder


def fit_to_source(
    model: UserModel, classes: Sequence[str], pixels: Pixels, labels: Integers
) -> ImageClassifier:
    """Settle the normalisation, the output and the class order on labelled source images."""

    def best_of(outputs: list[NDArray[Any]], truth: Integers) -> tuple[float, _Interpretation]:
        scored = (
            (float((_class_indices(outputs, way, classes) == truth).mean()), way)
            for way in _interpretations(model, outputs)
        )
        return max(scored, key=lambda pair: pair[0])

    rows = slice(None, None, len(pixels) // _IMAGES_TO_CHOOSE_ON + 1)
    normalisation = None
    if model.dtype != np.uint8:
        normalisation = max(
            _NORMALISATIONS, key=lambda n: best_of(_run(model, n, pixels[rows]), labels[rows])[0]
        )
    outputs = _run(model, normalisation, pixels)
    accuracy, way = best_of(outputs, labels)
    on_source = _class_indices(outputs, way, classes)
    if accuracy <= 1.2 / len(classes):
        raise RootshiftError(
            f"{model.name}: is right on only {accuracy:.0%} of the source with its classes in "
            f"the order {listed([*filter(None, way.order)])}; {_HOW_TO_ORDER}"
        )
    _check_order(model.name, classes, on_source, labels)
    return ImageClassifier(
        f"{model.name}, given {normalisation}" if normalisation else model.name,
        lambda images: _class_indices(_run(model, normalisation, images), way, classes),
        on_source,
    )


def _check_order(name: str, classes: Sequence[str], answers: Integers, labels: Integers) -> None:
    """Refuse if some classes have changed places: renaming them then gains more than chance can."""
    known = answers >= 0
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (answers[known], labels[known]), 1)
    renamed = linear_sum_assignment(counts + 0.5 * np.eye(len(classes)), maximize=True)[1]
    moved = np.flatnonzero(renamed != np.arange(len(classes)))
    gained, lost = counts[moved, renamed[moved]].sum(), counts[moved, moved].sum()
    # A weak model also has classes that it mixes up, but it does not swap them cleanly.
    is_clean = gained > 0.6 * np.isin(labels, moved).sum()
    if (
        is_clean
        and gained > 2 * len(moved)
        and stats.binom.cdf(lost, gained + lost, 0.5) < _MISORDER_P
    ):
        swaps = [f"{classes[index]} for {classes[renamed[index]]}" for index in moved.tolist()]
        raise RootshiftError(f"{name}: on the source it answers {listed(swaps)}; {_HOW_TO_ORDER}")


def _interpretations(model: UserModel, outputs: list[NDArray[Any]]) -> list[_Interpretation]:
    """Each output that may be a class or a score for each class, with each order that fits it."""
    ways = [
        _Interpretation(number, order)
        for number, output in enumerate(outputs)
        for order in model.orders
        if output.shape[1] in (1, len(order))
    ]
    if not ways:
        widths = " and ".join(str(output.shape[1]) for output in outputs)
        raise RootshiftError(
            f"{model.name}: must give a class or {len(model.orders[0])} scores for each image, "
            f"not {widths or 'other'} values; if it knows other classes too, {_HOW_TO_ORDER}"
        )
    return ways


def _class_indices(
    outputs: list[NDArray[Any]], way: _Interpretation, classes: Sequence[str]
) -> Integers:
    """-1 for a class that is not among `classes`."""
    output = outputs[way.output]
    answers = output.argmax(axis=1) if output.shape[1] > 1 else output[:, 0]
    is_index = answers.dtype.kind in "iuf"
    by_index = dict(enumerate(way.order)) if is_index else {}
    names = [by_index.get(answer, label_text(answer)) or "" for answer in answers.tolist()]
    known_as = match_classes(set(names), classes).known_as
    return np.array([classes.index(known_as[n]) if n in known_as else -1 for n in names])


def _run(model: UserModel, normalisation: str | None, pixels: Pixels) -> list[NDArray[Any]]:
    """Each output that has a row for each image, as `[images, values]`."""
    batches, step = [], model.fixed_batch or _IMAGES_AT_ONCE
    for start in range(0, len(pixels), step):
        batch = pixels[start : start + step]
        padded = np.resize(batch, (model.fixed_batch or len(batch), *batch.shape[1:]))
        inputs = _inputs(model, normalisation, padded)
        try:
            outputs = list(_outputs(model.run(inputs)))
        except Exception as error:  # The user's own code.
            raise RootshiftError(
                f"{model.name}: failed on {inputs.dtype} {inputs.shape}: {error}"
            ) from error
        with_rows = (output for output in outputs if output.shape[:1] == inputs.shape[:1])
        batches.append([output.reshape(len(inputs), -1)[: len(batch)] for output in with_rows])
    return [np.concatenate(parts) for parts in zip(*batches, strict=False)]


def _outputs(result: Any) -> Iterator[NDArray[Any]]:
    parts = tuple(result.values()) if isinstance(result, Mapping) else result
    is_several = isinstance(parts, tuple) and any(np.ndim(as_array(part)) for part in parts)
    return map(as_array, parts if is_several else [parts])


def _inputs(model: UserModel, normalisation: str | None, pixels: Pixels) -> Any:
    inputs: Any = resize_all(pixels, model.size) if model.size else pixels.copy()
    if normalisation:
        mean, deviation = _NORMALISATIONS[normalisation]
        inputs = ((inputs / 255 - mean) / deviation).astype(model.dtype)
    return np.ascontiguousarray(inputs.transpose(0, 3, 1, 2)) if model.channels_first else inputs
