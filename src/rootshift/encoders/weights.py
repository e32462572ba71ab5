"""Loading a weights file, however it was wrapped. This is the only place that opens one."""

import argparse
import pickle
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from rootshift.data.classes import listed
from rootshift.errors import RootshiftError
from rootshift.isolation import quiet, seeded

State = dict[str, Tensor]

# Where a checkpoint holds the network several times, the copy that is meant for use.
_PREFERRED = re.compile(r"(?<![a-z])(ema|teacher)(?![a-z])")
_WRAPPERS = re.compile(r"((\w*(state_dict|model)\w*|module|_orig_mod|net|backbone)\.)*")
_SAFETENSORS_HEADER_AT = 8
_TORCH_SIGNATURES = (b"PK", b"\x80")  # A zip archive, or the bare pickle of torch before 1.6.
# What training scripts save beside the weights: their options, and scores from numpy.
_NUMPY_SCALAR: Any = np.float64().__reduce__()[0]
_PLAIN_DATA: list[Any] = [
    *(argparse.Namespace, PosixPath, _NUMPY_SCALAR, np.dtype),
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # Its name before numpy 2.
    *(type(np.dtype(kind)) for kind in ("f4", "f8", "i4", "i8")),
]


def with_weights(
    file: str | Path, build: Callable[[State | None], nn.Module], *, unused: tuple[str, ...] = ()
) -> nn.Module:
    """The network with all its tensors from `file`, or an error.

    `build` makes it with random weights, or with a state that it may convert and need not check.
    Tensors whose names start with `unused` may be missing.
    """
    tensors = read_tensors(file)
    with seeded(0):
        untrained = {
            name: tensor
            for name, tensor in build(None).state_dict().items()
            if not name.endswith("num_batches_tracked") and not name.startswith(unused)
        }
    state = under(prefix_of(tensors, untrained), tensors)
    unnamed = untrained.keys() - state.keys()
    try:
        # timm would list every tensor that it does not use, such as a classifier's.
        with seeded(0), quiet("timm"):
            network = build({k: t for k, t in state.items() if not k.startswith(unused)})
    except RootshiftError:
        raise
    except Exception as error:  # A converter fails in its own way on another architecture.
        raise _unfit(file, " ".join(str(error).split())[:200]) from error
    # A tensor under another name may have been converted, and is then no longer what was drawn.
    loaded = network.state_dict()
    if unset := sorted(name for name in unnamed if torch.equal(loaded[name], untrained[name])):
        raise _unfit(
            file, f"it lacks {len(unset)} of {len(untrained)} tensors: {listed(unset[:3])}"
        )
    layers = set(map(_without_numbers, untrained))
    deeper = [n for n in state if n not in loaded and _without_numbers(n) in layers]
    if deeper and not unnamed:
        raise _unfit(file, f"it is of a deeper network, which also has {deeper[0]}")
    return network


def is_checkpoint(file: Path) -> bool:
    """Whether `torch.save` or safetensors wrote it, whatever its suffix."""
    return _is_safetensors(file) or _start(file).startswith(_TORCH_SIGNATURES)


def read_metadata(file: Path) -> dict[str, str]:
    """Only a safetensors file has any. Damage is left for `read_state_dicts` to report."""
    try:
        with safetensors.safe_open(file, "pt") as opened:
            return opened.metadata() or {}
    except safetensors.SafetensorError:
        return {}


def signature(network: nn.Module) -> list[float]:
    """Tells one set of weights from another. Unlike a hash, it survives rounding."""
    return [float(weights.detach().norm()) for weights in network.parameters()]


def are_same_weights(first: Sequence[float], second: Sequence[float]) -> bool:
    """By their signatures."""
    return len(first) == len(second) and np.allclose(first, second, rtol=2e-3, atol=1e-6)


def read_tensors(file: str | Path) -> State:
    """Every tensor under its dotted name."""
    return joined(read_state_dicts(file))


def joined(state_dicts: Mapping[str, State]) -> State:
    return {place + key: t for place, state in state_dicts.items() for key, t in state.items()}


def read_state_dicts(file: str | Path) -> dict[str, State]:
    """Each mapping of tensors by its place, such as `state_dict.`. No code runs from the file."""
    is_safetensors = _is_safetensors(Path(file))
    try:
        with Path(file).open("rb") as stream, torch.serialization.safe_globals(_PLAIN_DATA):
            saved = (
                safetensors.torch.load_file(file)
                if is_safetensors
                else torch.load(stream, "cpu", weights_only=True)
            )
    except pickle.UnpicklingError as error:
        raise RootshiftError(
            f"{file}: holds something other than weights, which is not opened as it could run "
            "code; save the weights alone with torch.save(model.state_dict(), FILE)"
        ) from error
    except Exception as error:  # Each format fails in its own way.
        raise _unfit(file, " ".join(str(error).split())[:160] or "it is empty") from error
    return dict(_state_dicts(saved, ""))


def _is_safetensors(file: Path) -> bool:
    return _start(file).endswith(b"{")


def _start(file: Path) -> bytes:
    if not file.is_file():
        raise RootshiftError(f"{file}: no such weights file")
    try:
        with file.open("rb") as stream:
            return stream.read(_SAFETENSORS_HEADER_AT + 1)
    except OSError as error:
        raise RootshiftError(f"{file}: {error.strerror}") from error


def _state_dicts(saved: Any, place: str) -> Iterator[tuple[str, State]]:
    if isinstance(saved, Mapping):
        yield place, {str(key): t for key, t in saved.items() if isinstance(t, Tensor)}
        for key, inner in saved.items():
            yield from _state_dicts(inner, f"{place}{key}.")


def prefix_of(tensors: State, needed: State) -> str:
    """The prefix, such as `state_dict.module.`, under which `tensors` has most of `needed`."""
    counts = Counter(
        name[: dot.end()]
        for name in tensors
        for dot in re.finditer(r"^|\.", name)
        if name[dot.end() :] in needed
    )
    usual = (match[0] for match in map(_WRAPPERS.match, tensors) if match)
    return max(counts or usual, key=lambda p: (counts[p], bool(_PREFERRED.search(p))), default="")


def under(prefix: str, tensors: State) -> State:
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def _without_numbers(name: str) -> str:
    return re.sub(r"\.\d+\.", "..", name)


def _unfit(file: str | Path, reason: str) -> RootshiftError:
    return RootshiftError(f"{file}: does not hold weights for this network: {reason}")
