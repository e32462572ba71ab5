"""The training loop of every network here."""

from collections.abc import Callable

from torch import Tensor
from torch.optim.lr_scheduler import LRScheduler

from rootshift.errors import RootshiftError
from rootshift.progress import progress_bar

_STEPS_BETWEEN_CHECKS = 20  # Reading the loss makes an accelerator wait.


class Diverged(RootshiftError):
    def __init__(self, sign: str) -> None:
        super().__init__(f"training diverged: {sign}. Nothing was saved; lower the learning rates")


def train(
    loss_at: Callable[[int], Tensor],
    scheduler: LRScheduler,
    steps: range,
    *,
    title: str | None,
    on_check: Callable[[int], None] = lambda done: None,
) -> None:
    """Minimise `loss_at(step)` with the scheduler's optimiser.

    Now and then, once the loss is seen to be finite, `on_check` gets the number of steps done.
    """
    optimiser = scheduler.optimizer
    with progress_bar(title, steps.stop) as advance:
        advance(steps.start)
        for step in steps:
            loss = loss_at(step)
            loss.backward()
            optimiser.step()
            optimiser.zero_grad()
            scheduler.step()
            advance(1)
            if step % _STEPS_BETWEEN_CHECKS == 0 or step + 1 == steps.stop:
                if not loss.isfinite():
                    raise Diverged(f"the loss is not finite by step {step + 1}")
                on_check(step + 1)
