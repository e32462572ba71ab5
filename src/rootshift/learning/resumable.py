"""Training that takes up where an interrupted run of the same thing stopped."""

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LambdaLR

from rootshift.learning.loop import Diverged, train

CHECKPOINT_SECONDS = 60.0
_WARM_UP = 0.1


class CheckpointStore(Protocol):
    def get(self, key: str) -> NDArray[Any] | None: ...
    def put(self, key: str, array: NDArray[Any]) -> None: ...
    def discard(self, key: str) -> None: ...


def warm_cosine(progress: float) -> float:
    """The factor of the learning rate: a short rise, and then half a cosine down to 0."""
    return min(progress / _WARM_UP + 0.01, 1) * (1 + math.cos(math.pi * progress)) / 2


def step_seed(seed: int, *step: int) -> int:
    """With each step seeded by its number, a run that resumes ends as an unbroken one does."""
    return int(np.random.SeedSequence([seed, *step]).generate_state(1)[0])


def train_resumably(
    state: nn.Module,
    loss_at: Callable[[int], Tensor],
    optimiser: Optimizer,
    rate_factor: Callable[[float], float],
    *,
    steps: int,
    store: CheckpointStore,
    key: str,
    title: str | None = "Training",
) -> None:
    """`key` must change with anything that changes the result."""
    left = range(_resume(store.get(key), state, optimiser), steps)
    scheduler = LambdaLR(optimiser, lambda taken: rate_factor((left.start + taken) / steps))
    saved_at = time.monotonic()

    def save_if_due(done: int) -> None:
        nonlocal saved_at
        if time.monotonic() - saved_at > CHECKPOINT_SECONDS:
            store.put(key, _checkpoint(done, state, optimiser))
            saved_at = time.monotonic()

    try:
        train(loss_at, scheduler, left, title=title, on_check=save_if_due)
    except Diverged:
        store.discard(key)
        raise
    if left:  # So the same run again, as with new labels, takes no training.
        optimiser.state.clear()
        store.put(key, _checkpoint(steps, state, optimiser))


def _checkpoint(done: int, state: nn.Module, optimiser: Optimizer) -> NDArray[Any]:
    tensors = {f"state.{name}": t for name, t in state.state_dict().items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser.{index}.{name}": t for name, t in moments.items()}
    tensors = {name: t.cpu().contiguous().clone() for name, t in tensors.items()}
    return np.frombuffer(safetensors.torch.save({**tensors, "done": torch.tensor(done)}), np.uint8)


def _resume(checkpoint: NDArray[Any] | None, state: nn.Module, optimiser: Optimizer) -> int:
    """Take up a checkpoint, if there is one, and return the number of steps done."""
    if checkpoint is None:
        return 0
    tensors = safetensors.torch.load(checkpoint.tobytes())
    done = int(tensors.pop("done"))
    state.load_state_dict({name: tensors.pop(f"state.{name}") for name in state.state_dict()})
    parameters = [p for group in optimiser.param_groups for p in group["params"]]
    for name, moment in tensors.items():
        _, index, kind = name.split(".")
        parameter = parameters[int(index)]
        # Fused optimisers need each moment in its parameter's memory layout.
        like = torch.empty_like(parameter).copy_(moment) if moment.ndim else moment
        optimiser.state[parameter][kind] = like.to(parameter.device)
    return done
