"""Settling the size, the normalisation and the class order: as stated, or on labelled images."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import scipy

from rootshift.aliases import Integers, Pixels
from rootshift.classifier.image_classifier import ImageClassifier, class_indices, run_model
from rootshift.classifier.user_model import Normalisation, Size, UserModel
from rootshift.data.classes import listed
from rootshift.errors import RootshiftError

_IMAGES_TO_CHOOSE_ON = 64
_FIRST_SIZES = ((224, 224), (96, 96), (32, 32))
_LEAST_IMPROVEMENT = 1e-4
_LEAST_OVER_CHANCE = 1.2
_MISORDER_P = 0.002
_HOW_TO_ORDER = "give the order of its outputs with --classes"


def require_preprocessing(model: UserModel) -> None:
    """Only images on which the model does well can show it, and a target's need not be such."""
    unstated = {
        "--classifier-size": len(model.sizes) > 1,
        "--classifier-mean and --classifier-std": len(model.normalisations) > 1,
    }
    if missing := [options for options, is_open in unstated.items() if is_open]:
        raise RootshiftError(
            f"{model.name}: does not say how images are prepared for it; give "
            f"{', '.join(missing)}. If you do not know them, run evaluate with --side source on "
            "labelled images like those it was trained on, which finds and prints them"
        )


def as_stated(model: UserModel) -> ImageClassifier:
    require_preprocessing(model)
    if not model.is_order_stated:
        raise RootshiftError(f"{model.name}: does not name its classes; {_HOW_TO_ORDER}")
    size, normalisation = model.sizes[0], model.normalisations[0]
    outputs = run_model(model, size, normalisation, np.zeros((2, *size[::-1], 3), np.uint8))
    widths = [output.shape[1] for output in outputs]
    ways = _interpretations(model, size, normalisation, widths)
    return max(ways, key=lambda way: widths[way.output])  # Scores say more than a bare class.


def fit_to_source(
    model: UserModel, classes: Sequence[str], pixels: Pixels, labels: Integers
) -> tuple[ImageClassifier, Integers]:
    """The way of using the model that fits these images best, and its answer for each."""

    def best_way(
        size: Size, normalisation: Normalisation | None, rows: slice
    ) -> tuple[float, ImageClassifier, Integers]:
        outputs, truth = run_model(model, size, normalisation, pixels[rows]), labels[rows]
        scored = []
        for way in _interpretations(model, size, normalisation, [o.shape[1] for o in outputs]):
            probabilities = way.read(outputs, classes)
            answers = class_indices(probabilities)
            # Accuracy alone is often perfect at several sizes.
            fit = (answers == truth) + probabilities[np.arange(len(truth)), truth]
            scored.append((float(fit.mean()), way, answers))
        return max(scored, key=lambda found: found[0])

    sample = slice(None, None, len(pixels) // _IMAGES_TO_CHOOSE_ON + 1)
    chosen = _best_preprocessing(model, lambda size, how: best_way(size, how, sample)[0])
    _, classifier, answers = best_way(*chosen, slice(None))
    if (accuracy := (answers == labels).mean()) <= _LEAST_OVER_CHANCE / len(classes):
        raise RootshiftError(
            f"{model.name}: is right on only {accuracy:.0%} of the labelled images with its "
            f"classes in the order {listed(classifier.classes)}; {_HOW_TO_ORDER}, and check its "
            "size, mean and std"
        )
    _check_order(model.name, classes, answers, labels)
    return classifier, answers


def _best_preprocessing(
    model: UserModel, fit_of: Callable[[Size, Normalisation | None], float]
) -> tuple[Size, Normalisation | None]:
    """Try each normalisation at a few sizes, and then step through the sizes while that helps."""
    if len(model.sizes) == len(model.normalisations) == 1:
        return model.sizes[0], model.normalisations[0]

    @cache
    def score(size: Size, normalisation: Normalisation | None) -> float:
        try:
            return round(fit_of(size, normalisation) / _LEAST_IMPROVEMENT)
        except RootshiftError:  # It may take one size alone. If none works, the caller finds why.
            return -1

    for sizes in ([size for size in _FIRST_SIZES if size in model.sizes], model.sizes):
        pairs = [(size, normalisation) for size in sizes for normalisation in model.normalisations]
        if any(score(*pair) >= 0 for pair in pairs):
            break
    size, normalisation = max(pairs, key=lambda pair: score(*pair))
    while True:
        at = model.sizes.index(size)
        near = [size, *model.sizes[max(at - 1, 0) : at + 2]]
        if size == (size := max(near, key=lambda other: score(other, normalisation))):
            return size, normalisation


def _check_order(name: str, classes: Sequence[str], answers: Integers, labels: Integers) -> None:
    """Refuse if some classes have changed places: renaming them then gains more than chance can."""
    known = answers >= 0
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (answers[known], labels[known]), 1)
    renamed = scipy.optimize.linear_sum_assignment(
        counts + 0.5 * np.eye(len(classes)), maximize=True
    )[1]
    moved = np.flatnonzero(renamed != np.arange(len(classes)))
    gained, lost = counts[moved, renamed[moved]].sum(), counts[moved, moved].sum()
    # A weak model also has classes that it mixes up, but it does not swap them cleanly.
    is_clean = gained > 0.6 * np.isin(labels, moved).sum()
    if (
        is_clean
        and gained > 2 * len(moved)
        and scipy.stats.binom.cdf(lost, gained + lost, 0.5) < _MISORDER_P
    ):
        swaps = [f"{classes[index]} for {classes[renamed[index]]}" for index in moved.tolist()]
        raise RootshiftError(f"{name}: answers {listed(swaps)}; {_HOW_TO_ORDER}")


def _interpretations(
    model: UserModel, size: Size, normalisation: Normalisation | None, widths: Sequence[int]
) -> list[ImageClassifier]:
    """Each output that may be a class or a score for each class, with each order that fits it."""
    first = ImageClassifier(model, size, normalisation, 0, ())
    ways = [
        replace(first, output=output, order=order)
        for output, width in enumerate(widths)
        for order in model.orders
        if width in (1, len(order))
    ]
    if not ways:
        raise RootshiftError(
            f"{model.name}: must give a class or {len(model.orders[0])} scores for each image, not "
            f"{' and '.join(map(str, widths)) or 'other'} values; if it knows other classes too, "
            f"{_HOW_TO_ORDER}"
        )
    return ways
