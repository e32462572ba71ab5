"""Keeping our use of global state apart from the caller's, in both directions."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps

import torch

_CPU = torch.device("cpu")


def isolated[**Arguments, Returned](
    function: Callable[Arguments, Returned],
) -> Callable[Arguments, Returned]:
    """Run under torch's defaults, whatever `no_grad`, autocast or default type the caller set."""

    @wraps(function)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        with ExitStack() as stack:
            stack.enter_context(torch.inference_mode(False))
            stack.enter_context(torch.enable_grad())
            for kind in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
                stack.enter_context(torch.autocast(kind, enabled=False))
            if torch.get_default_device() != _CPU:
                stack.enter_context(_CPU)
            if (dtype := torch.get_default_dtype()) != torch.float32:
                torch.set_default_dtype(torch.float32)
                stack.callback(torch.set_default_dtype, dtype)
            return function(*args, **kwargs)

    return run


@contextmanager
def seeded(seed: int, device: torch.device = _CPU) -> Iterator[None]:
    """Seed the global generators that work on `device` draws from, and restore them after."""
    count = 0 if device.type == "cpu" else torch.get_device_module(device).device_count()
    with torch.random.fork_rng(range(count), device_type=device.type):
        reseed(seed, device)
        yield


def reseed(seed: int, device: torch.device) -> torch.Generator:
    """For use inside `seeded`. Returns the CPU's generator."""
    # `torch.manual_seed` reaches every GPU, also when the work is on the CPU.
    return (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)


@contextmanager
def quiet(library: str) -> Iterator[None]:
    """Hold back a library's warnings for a while."""
    logger = logging.getLogger(library)
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)
