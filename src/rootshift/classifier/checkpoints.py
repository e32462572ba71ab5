"""A PyTorch checkpoint of a classifier, and new weights in its own layout."""

import inspect
import pkgutil
import sys
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn

from rootshift.data.classes import listed
from rootshift.encoders.weights import State, joined, prefix_of, read_state_dicts, under
from rootshift.errors import RootshiftError
from rootshift.isolation import seeded

Builder = Callable[..., nn.Module]  # It may take `num_classes`.


@dataclass(frozen=True)
class Checkpoint:
    network: nn.Module
    saved: State  # The state dict as the file has it.
    prefix: str = ""  # Before the network's own names in `saved`, such as `module.`.
    library_name: str | None = None  # The architecture, if it is timm's or torchvision's.

    @classmethod
    def of(cls, module: nn.Module) -> Self:
        return cls(module, module.state_dict())

    def with_weights_of(self, network: nn.Module) -> State:
        """`saved` with the same keys, shapes and types, and the values of a retrained network."""
        new = {self.prefix + name: tensor for name, tensor in network.state_dict().items()}
        return {
            # Copies, because safetensors refuses tensors that share memory.
            key: new.get(key, old).to("cpu", old.dtype).clone(memory_format=torch.contiguous_format)
            for key, old in self.saved.items()
        }


def open_checkpoint(file: Path, architecture: str | Builder, size: int | None) -> Checkpoint:
    """Every weight of the network must be in the file, and none may be left over."""
    state_dicts = read_state_dicts(file)
    tensors = joined(state_dicts)
    is_library = isinstance(architecture, str) and ":" not in architecture
    reasons = []
    for build in _builders(architecture, size):
        with seeded(0):
            network, prefix = _built_for(build, tensors)
        state = under(prefix, tensors)
        if reason := _misfit(network.state_dict(), state):
            reasons.append(reason)
            continue
        network.load_state_dict(state)
        place = max(filter(prefix.startswith, ("", *state_dicts)), key=len)
        name = str(architecture) if is_library else None
        return Checkpoint(network, under(place, tensors), prefix.removeprefix(place), name)
    advice = "; for a changed network, give package.module:function" * is_library
    wanted = getattr(architecture, "__name__", architecture)
    raise RootshiftError(f"{file}: does not hold weights for {wanted}: {reasons[0]}{advice}")


def _builders(architecture: str | Builder, size: int | None) -> list[Builder]:
    """Some names are both timm's and torchvision's, with different layers."""
    if not isinstance(architecture, str):
        return [partial(_call_users, architecture)]
    if ":" in architecture:
        return [partial(_call_users, _imported(architecture))]
    builders: list[Builder] = []
    import timm  # Both are slow to import, and only a checkpoint needs them.
    import torchvision

    if timm.is_model(name := architecture.partition(".")[0]):
        is_sized = size and getattr(timm.get_pretrained_cfg(name), "fixed_input_size", False)
        options: dict[str, Any] = {"img_size": size} if is_sized else {}
        builders.append(partial(timm.create_model, name, **options))
    if architecture in torchvision.models.list_models(torchvision.models):
        builders.append(partial(torchvision.models.get_model, architecture))
    if not builders:
        raise RootshiftError(
            f"unknown architecture {architecture!r}: give a timm or torchvision name, "
            "or package.module:function"
        )
    return builders


def _imported(name: str) -> Builder:
    sys.path.append(str(Path.cwd()))  # A command, unlike `python`, does not look there.
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:  # The user's own code.
        raise RootshiftError(f"{name}: cannot be imported: {error}") from error
    finally:
        sys.path.remove(str(Path.cwd()))


def _call_users(build: Builder, *, num_classes: int) -> nn.Module:
    try:
        takes_classes = (
            "num_classes" in inspect.signature(build, annotation_format=Format.STRING).parameters
        )
        network = build(num_classes=num_classes) if takes_classes else build()
    except Exception as error:  # The user's own code.
        raise RootshiftError(f"the architecture's function failed: {error}") from error
    if not isinstance(network, nn.Module):
        raise RootshiftError("the architecture's function must return a torch nn.Module")
    return network


def _built_for(build: Builder, tensors: State) -> tuple[nn.Module, str]:
    """The network with as many classes as the file's, and the prefix of its names there."""
    two, three = (build(num_classes=count).state_dict() for count in (2, 3))
    prefix, classes = prefix_of(tensors, two), 2
    for name in two:
        if two[name].shape[:1] != three[name].shape[:1]:
            with suppress(LookupError):
                classes = tensors[prefix + name].shape[0]
    return build(num_classes=classes), prefix


def _misfit(needed: State, found: State) -> str | None:
    if missing := [n for n in needed if n not in found and not n.endswith("num_batches_tracked")]:
        return f"it lacks {len(missing)} of {len(needed)} tensors: {listed(missing[:3])}"
    if extra := [name for name in found if name not in needed]:
        return f"it has {len(extra)} more tensors: {listed(extra[:3])}"
    for name, tensor in found.items():
        if tensor.shape != needed[name].shape:
            return (
                f"{name} has the shape {list(tensor.shape)}, not {list(needed[name].shape)}, "
                "which may also mean another --classifier-size"
            )
    return None
