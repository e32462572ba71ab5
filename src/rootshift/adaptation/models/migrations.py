"""Bringing a model of an earlier format up to the present one, in memory."""

from typing import Any

import torch
from torch import Tensor


def migrate(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    """Format 1 also lacks the `shared_size` of `levels`, which takes the encoder to work out."""
    if description["format"] < 3:
        _to_format_3(description, tensors)
    if description["format"] < 4:
        _to_format_4(description)
    if description["format"] < 5:
        description["learned"] = []
    if description["format"] < 6:
        _to_format_6(tensors)


def _to_format_3(description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    description["parts"] = None
    for encoder in description["encoders"]:
        encoder["preprocessing"] = encoder.pop("reading")
    for name in [name for name in tensors if name.startswith("head.") and "sharpness" in name]:
        tensors[name.replace("sharpness", "inverse_temperature")] = tensors.pop(name)
    if "head.temperature" in tensors:
        tensors.setdefault("head.ceiling", torch.ones(()))


def _to_format_4(description: dict[str, Any]) -> None:
    """The white level moves from each network's preprocessing to the model."""
    holders = [*description["encoders"], *filter(None, [description["parts"]])]
    whites = [holder["preprocessing"].pop("white_level") for holder in holders]
    description["scales"] = {}
    if whites:
        white = whites[-1] if description["parts"] else whites[0]
        scale = {"window": {"black": 0, "white": white, "numbers": "short"}, "bands": None}
        description["scales"] = {"source": scale, "target": scale}


def _to_format_6(tensors: dict[str, Tensor]) -> None:
    """A boundary of zeros takes nothing for background."""
    for name in [name for name in tensors if name.endswith("familiarity.scale")]:
        tensors[name.removesuffix("scale") + "background"] = torch.zeros(len(tensors[name]) + 1)
