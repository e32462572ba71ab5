"""Making sure that a later call means the reference and the model that the first call gave."""

import os
from contextlib import suppress
from operator import eq
from pathlib import Path
from typing import Any

from torch import nn

from rootshift.adaptation.models.model import Model
from rootshift.cache import cache_key
from rootshift.classifier.description import Classifier
from rootshift.data.collection import Collection
from rootshift.data.opening import CollectionLike, open_collection
from rootshift.encoders.encoder import weights_digest
from rootshift.encoders.weights import are_same_weights, signature
from rootshift.errors import RootshiftError, UnreadableItem
from rootshift.monitoring.watch import Instruments
from rootshift.outputs import file_digest

_ITEMS_COMPARED = 8


def identities(reference: Collection, instruments: Instruments) -> dict[str, Any]:
    """What `check_same` needs in a reference's description."""
    return {
        "origin": reference.origin,
        "content": _content_of(reference),
        "instruments": _identities_of(instruments),
    }


def check_same(
    description: dict[str, Any], reference: CollectionLike, instruments: Instruments, out: Path
) -> None:
    """A reference at the same path is not opened. It need not be there any more."""
    saved = description["instruments"]
    differing = [
        what
        for what, identity in _identities_of(instruments).items()
        if not (are_same_weights if what == "backbone" else eq)(identity, saved[what])
    ]
    is_path = isinstance(reference, str | os.PathLike)
    is_known = is_path and os.path.abspath(reference) == (description["origin"] or {}).get("data")  # noqa: PTH100
    if not (reference is None or is_known):
        is_same = (
            _content_of(open_collection(reference, whole_images=not instruments.watched))
            == description["content"]
        )
        differing += [] if is_same else [f"reference ({description['name']})"]
    if differing:
        raise RootshiftError(
            f"{out}: was started with another {' and '.join(differing)}; give what its first "
            "call gave, or start a new folder"
        )


def _identities_of(instruments: Instruments) -> dict[str, Any]:
    encoder = instruments.encoder
    # Not a hash, since another processor resizes a position embedding to other last bits.
    weights = instruments.engine.keep((signature, encoder), lambda: signature(encoder))
    return {
        "model": _model_identity(instruments.watched),
        "side": instruments.side,
        "backbone": [encoder.preprocessing.size, *weights],
    }


def _model_identity(watched: Model | Classifier | None) -> str | None:
    if not isinstance(watched, Classifier):
        return weights_digest(watched.head) if watched else None
    model = watched.model
    if callable(model):
        return weights_digest(model) if isinstance(model, nn.Module) else "a function"
    if not Path(model).is_file():
        raise RootshiftError(f"{model}: no such file")
    return file_digest(Path(model))


def _content_of(reference: Collection) -> str:
    digests = []
    for item in reference.sample(_ITEMS_COMPARED, seed=0).items:
        with suppress(UnreadableItem):
            digests.append(item.digest())
    return cache_key(len(reference), digests)
