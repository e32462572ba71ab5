"""A model on disk: `model.json` and `weights.safetensors`. Opening one runs no code from it."""

import copy
import hashlib
import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from rootshift.adaptation.labelling.labelled_head import MEMBER_KINDS, LabelledHead
from rootshift.adaptation.levels.patches import LevelFeatures, shared_size_for
from rootshift.adaptation.models.head import Head
from rootshift.adaptation.models.memory_head import MemoryHead
from rootshift.adaptation.models.migrations import migrate
from rootshift.adaptation.models.model import Model, PlainHead
from rootshift.data.geometry.render_settings import RenderSettings
from rootshift.data.pixels.scale import PixelScale
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.backbones import untrained_network
from rootshift.encoders.descriptors import GradientHistograms, SmallNetworkFeatures, Textures
from rootshift.encoders.encoder import OWN_MODULE, Concatenation, Encoder, EncoderSpec, Extractor
from rootshift.encoders.runtime import Runtime
from rootshift.errors import RootshiftError
from rootshift.isolation import isolated
from rootshift.outputs import read_description

FORMAT = 6
DESCRIPTION = "model.json"
WEIGHTS = "weights.safetensors"

_HEADS: dict[str, type[Head]] = {
    "plain": PlainHead,
    "features": MemoryHead,
    **MEMBER_KINDS,
    "labelled": LabelledHead,
}
_PROBE = "probe"


def write_model(model: Model, folder: Path) -> None:
    """Write into a folder that `staged_folder` gave."""
    tensors = _parts(model.extractor, model.head).state_dict()
    if model.extractor and model.extractor.encoder.is_own_module:
        tensors[_PROBE] = model.extractor.encoder.probe()
    # Copies, because safetensors refuses tensors that share memory.
    weights = safetensors.torch.save(
        {name: t.cpu().clone(memory_format=torch.contiguous_format) for name, t in tensors.items()}
    )
    kind = next(kind for kind, head in _HEADS.items() if type(model.head) is head)
    levels = model.extractor.settings() if isinstance(model.extractor, LevelFeatures) else None
    description = {
        "format": FORMAT,
        "method": model.method,
        "classes": model.classes,
        "feature_width": model.feature_width,
        "encoders": [asdict(encoder.spec) for encoder in _encoders(model.extractor)],
        "scales": {side: asdict(scale) for side, scale in model.scales.items()},
        "learned": sorted(model.learned),
        "levels": levels,
        "parts": _describe_parts(model.extractor),
        "head": {"kind": kind, "settings": model.head.settings()},
        "weights_sha256": hashlib.sha256(weights).hexdigest(),
    }
    (folder / WEIGHTS).write_bytes(weights)
    (folder / DESCRIPTION).write_text(json.dumps(description, indent=1))


@isolated
def load_model(folder: str | Path, *, module: nn.Module | None = None) -> Model:
    """Open a saved model, of this release or any earlier one. No code runs from its files.

    Args:
        folder: A folder that `adapt` wrote.
        module: Your own `nn.Module`, if the model was made with one.

    Example:
        >>> rootshift.load_model("model").classes
    """
    folder = Path(folder)
    description = read_description(folder, DESCRIPTION, kind="model", newest_format=FORMAT)
    try:
        weights = (folder / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != description["weights_sha256"]:
            raise ValueError(f"{WEIGHTS} is not the file that was saved")
        with torch.random.fork_rng(devices=[]):  # Building a network draws its first weights.
            return _restore(description, safetensors.torch.load(weights), module)
    except RootshiftError as error:
        raise RootshiftError(f"{folder}: {error}") from error
    except (OSError, ValueError, LookupError, TypeError, RuntimeError) as error:
        reason = " ".join(str(error).split())[:200]
        raise RootshiftError(f"{folder}: the model is damaged: {reason}") from error


def _restore(
    description: dict[str, Any], tensors: dict[str, Tensor], module: nn.Module | None
) -> Model:
    migrate(description, tensors)
    encoders = [_encoder(spec, module) for spec in description["encoders"]]
    extractor: Extractor | None = encoders[0] if encoders else None
    if description["levels"]:
        if description["format"] == 1:  # 0.1.0 chose the size after folding batch norm.
            folded = encoders[0].for_inference(Runtime(torch.device("cpu")))
            description["levels"]["shared_size"] = shared_size_for(folded)
        extractor = LevelFeatures.restore(encoders, description["levels"])
    if description["parts"]:
        extractor = _restore_parts(description["parts"], encoders)
    head = _HEADS[description["head"]["kind"]](**description["head"]["settings"]).eval()
    probe = tensors.pop(_PROBE, None)
    try:
        _parts(extractor, head).load_state_dict(tensors)
    except RuntimeError as error:
        if probe is None:
            raise
        raise RootshiftError("`module` does not have the layers that were saved") from error
    if probe is not None and not _is_close(encoders[0].probe(), probe):
        raise RootshiftError("`module` does not compute what the saved one did")
    classes = tuple(description["classes"])
    scales = {side: PixelScale.from_json(saved) for side, saved in description["scales"].items()}
    width, learned = description["feature_width"], frozenset(description["learned"])
    return Model(description["method"], classes, width, extractor, head, scales, learned)


def _describe_parts(extractor: Extractor | None) -> dict[str, Any] | None:
    if not isinstance(extractor, Concatenation):
        return None
    names, preprocessing = list(extractor.parts), asdict(extractor.preprocessing)
    return {"names": names, "widths": extractor.widths, "preprocessing": preprocessing}


def _restore_parts(saved: dict[str, Any], encoders: list[Encoder]) -> Concatenation:
    preprocessing, remaining = _preprocessing(saved["preprocessing"]), encoders.copy()
    makers: dict[str, Callable[[], Extractor]] = {
        "backbone": lambda: remaining.pop(0),
        "trained": lambda: remaining.pop(0),
        "textures": lambda: Textures(preprocessing, remaining.pop(0)),
        "gradients": lambda: GradientHistograms(preprocessing),
        "small_network": lambda: SmallNetworkFeatures(preprocessing, remaining.pop(0)),
    }
    return Concatenation({name: makers[name]() for name in saved["names"]}, saved["widths"])


def _preprocessing(saved: dict[str, Any]) -> Preprocessing:
    return Preprocessing(**{**saved, "render": RenderSettings(**saved["render"])})


def _encoder(saved: dict[str, Any], module: nn.Module | None) -> Encoder:
    preprocessing = _preprocessing(saved["preprocessing"])
    spec = EncoderSpec(
        **{
            **saved,
            "preprocessing": preprocessing,
            "mean": tuple(saved["mean"]),
            "std": tuple(saved["std"]),
        }
    )
    if spec.architecture != OWN_MODULE:
        return Encoder(spec, untrained_network(spec.architecture, preprocessing.size))
    if module is None:
        raise RootshiftError(
            "was made with your own nn.Module; open it in Python and pass that as `module`"
        )
    return Encoder(spec, copy.deepcopy(module).cpu().float())


def _parts(extractor: Extractor | None, head: Head) -> nn.Module:
    return nn.ModuleDict({"head": head, **({"extractor": extractor} if extractor else {})})


def _encoders(extractor: Extractor | None) -> list[Encoder]:
    return [part for part in extractor.modules() if isinstance(part, Encoder)] if extractor else []


def _is_close(actual: Tensor, saved: Tensor) -> bool:
    return actual.shape == saved.shape and bool((actual - saved).norm() <= 1e-3 * saved.norm())
