"""The `explain` command that digs into one of a monitor's batches."""

import os
import shlex
from collections.abc import Mapping
from typing import Any

from rootshift import defaults
from rootshift.classifier.description import Classifier

Origin = Mapping[str, Any] | None


def explain_command(reference: Origin, batch: Origin, by: str | None, watched: object) -> str:
    """A Python call, if either collection was given as an object."""
    if not (reference and batch):
        options = f", by={by!r}" * bool(by) + ", classifier=model" * isinstance(watched, Classifier)
        return f"rootshift.explain(reference, batch, 'report'{options})"
    options_: dict[str, Any] = {
        **{
            name: batch[name] or reference[name]
            for name in ("path_column", "label_column", "bands")
        },
        **{name: reference[name] for name in ("image_root", "window")},
        **{f"target_{n}": batch[n] for n in ("image_root", "window") if batch[n] != reference[n]},
        "frame_rate": batch["frame_rate"] != defaults.FRAME_RATE and batch["frame_rate"],
        "min_score": batch["min_score"] != defaults.MIN_SCORE and str(batch["min_score"]),
        "by": by,
        **(_classifier_options(watched) if isinstance(watched, Classifier) else {}),
    }
    words = ["rootshift", "explain", reference["data"], batch["data"], "--out", "report"]
    for name, value in options_.items():
        if value:
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
            words += [f"--{name.replace('_', '-')}", text]
    return shlex.join(words)


def _classifier_options(classifier: Classifier) -> dict[str, Any]:
    if not isinstance(classifier.model, str | os.PathLike) or callable(classifier.architecture):
        return {}
    classes = classifier.classes
    return {
        "classifier": os.path.abspath(classifier.model),  # noqa: PTH100
        "architecture": classifier.architecture,
        **{f"classifier_{name}": getattr(classifier, name) for name in ("size", "mean", "std")},
        "classes": isinstance(classes, os.PathLike) and os.path.abspath(classes),  # noqa: PTH100
    }
