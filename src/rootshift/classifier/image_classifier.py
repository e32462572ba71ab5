"""The user's classifier once it is settled how to feed it and how to read its answers."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy
from numpy.typing import NDArray

from rootshift.aliases import Flags, Floats, Integers, Pixels
from rootshift.classifier.user_model import (
    USUAL_NORMALISATIONS,
    ClassOrder,
    Normalisation,
    Size,
    UserModel,
)
from rootshift.data.classes import label_text, match_classes
from rootshift.data.pixels.images import resize_all
from rootshift.data.sources.memory import as_array
from rootshift.errors import RootshiftError

Outputs = list[NDArray[Any]]  # Each is `[images, values]`.
_IMAGES_AT_ONCE = 16


@dataclass(frozen=True)
class ImageClassifier:
    model: UserModel
    size: Size
    normalisation: Normalisation | None
    output: int  # Which of its outputs has the classes.
    order: ClassOrder

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(filter(None, self.order))

    @property
    def notes(self) -> list[str]:
        """What was not stated but found by trying, with the options that state it."""
        found, options = [], []
        if len(self.model.sizes) > 1:
            found.append(f"{self.size[0]} px")
            options.append(f"--classifier-size {self.size[0]}")
        if self.normalisation and len(self.model.normalisations) > 1:
            found.append(USUAL_NORMALISATIONS[self.normalisation])
            options += [
                f"--classifier-{name} {','.join(f'{value:.6g}' for value in values)}"
                for name, values in self.normalisation._asdict().items()
            ]
        note = (
            f"{self.name} does best on the source with {' and '.join(found)}, so that is used. "
            f"If it is right, state it with: {' '.join(options)}"
        )
        return [note] if found else []

    def resized(self, pixels: Pixels) -> Pixels:
        return resize_all(pixels, self.size)

    def probabilities(self, pixels: Pixels, classes: Sequence[str]) -> Floats:
        """`[images, classes + 1]`. The last column is the likeliest of any other classes."""
        return self.read(run_model(self.model, self.size, self.normalisation, pixels), classes)

    def classify(self, pixels: Pixels, classes: Sequence[str]) -> Integers:
        return class_indices(self.probabilities(pixels, classes))

    def read(self, outputs: Outputs, classes: Sequence[str]) -> Floats:
        output, names = outputs[self.output], list(self.order)
        if output.shape[1] == 1:  # A class, by its name or its index.
            by_index = dict(enumerate(self.order)) if output.dtype.kind in "iuf" else {}
            answers, columns = np.unique(output[:, 0], return_inverse=True)
            names = [by_index.get(answer, label_text(answer)) for answer in answers.tolist()]
            own = np.eye(len(names))[columns]
        elif not np.isfinite(scores := output.astype(float)).any(axis=1).all():
            raise RootshiftError(f"{self.name}: gives scores that are not finite")
        else:
            own = np.where(
                are_probabilities(scores)[:, None], scores, scipy.special.softmax(scores, axis=1)
            )
        known_as = match_classes([*filter(None, names)], classes).known_as
        indices = {name: index for index, name in enumerate(classes)}
        found = np.zeros((len(classes) + 1, len(own)), np.float32)
        np.maximum.at(found, [indices[known_as[n]] if n in known_as else -1 for n in names], own.T)
        return found.T


def class_indices(probabilities: Floats) -> Integers:
    """-1 for a class that is not among those asked for."""
    best = probabilities.argmax(axis=1)
    return np.where(best == probabilities.shape[1] - 1, -1, best)


def are_probabilities(scores: Floats) -> Flags:
    """For each row, whether a softmax has been applied already."""
    return (scores >= 0).all(axis=1) & np.isclose(scores.sum(axis=1), 1, atol=0.01)


def run_model(
    model: UserModel, size: Size, normalisation: Normalisation | None, pixels: Pixels
) -> Outputs:
    """Each output that has a row for each image."""
    batches, step = [], model.fixed_batch or _IMAGES_AT_ONCE
    for start in range(0, len(pixels), step):
        batch = resize_all(pixels[start : start + step], size)
        inputs: Any = np.resize(batch, (model.fixed_batch or len(batch), *batch.shape[1:]))
        if normalisation:
            inputs = ((inputs / 255 - normalisation.mean) / normalisation.std).astype(model.dtype)
        if model.channels_first:
            inputs = np.ascontiguousarray(inputs.transpose(0, 3, 1, 2))
        try:
            outputs = list(map(as_array, several_outputs(model.run(inputs))))
        except Exception as error:  # The user's own code.
            raise RootshiftError(
                f"{model.name}: failed on {inputs.dtype} {inputs.shape}: {error}"
            ) from error
        with_rows = (output for output in outputs if output.shape[:1] == inputs.shape[:1])
        batches.append([output.reshape(len(inputs), -1)[: len(batch)] for output in with_rows])
    return [np.concatenate(parts) for parts in zip(*batches, strict=False)]


def several_outputs(result: Any) -> Iterator[Any]:
    parts = tuple(result.values()) if isinstance(result, Mapping) else result
    is_several = isinstance(parts, tuple) and any(np.ndim(part) for part in parts)
    return iter(parts if is_several else [parts])
