"""The repaired network as files that can take the original's place."""

import json
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch

from rootshift.adaptation.models.export import traced
from rootshift.classifier.user_model import STATED
from rootshift.errors import RootshiftError
from rootshift.repairing.repair_outcome import Repair

WEIGHTS = "weights.safetensors"
ONNX = "model.onnx"


def write_weights(repair: Repair, folder: Path) -> None:
    metadata = {"format": "pt", STATED: _stated(repair)}
    (folder / WEIGHTS).write_bytes(safetensors.torch.save(repair.weights, metadata))


def write_onnx(repair: Repair, folder: Path) -> Repair:
    """It takes what the network takes: normalised floats, with the channels first.

    If the network cannot be exported, the result says so, and the weights are not lost.
    """
    assert repair.classifier.size
    example = torch.zeros(2, 3, repair.classifier.size, repair.classifier.size)
    metadata = {STATED: _stated(repair, architecture=None)}
    try:
        (folder / ONNX).write_bytes(
            traced(repair.network, example, ["images"], ["scores"], metadata)
        )
    except RootshiftError as error:
        return replace(repair, notes=(*repair.notes, f"There is no {ONNX}: {error}"))
    return repair


def _stated(repair: Repair, **changes: None) -> str:
    """So that rootshift needs no options to open it again."""
    stated = {**vars(repair.classifier), "architecture": repair.architecture, **changes}
    return json.dumps({name: value for name, value in stated.items() if name != "model"})
