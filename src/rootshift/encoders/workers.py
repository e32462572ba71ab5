"""Running batches on all cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

from rootshift.encoders.cluster import map_on_ray
from rootshift.encoders.runtime import Runtime

Task = TypeVar("Task")
Result = TypeVar("Result")


def map_tasks(
    make_work: Callable[[], Callable[[Task], Result]], tasks: Sequence[Task], runtime: Runtime
) -> Iterator[Result]:
    """Run the tasks here or on Ray. `make_work` is the costly setup, done once a process."""
    if not tasks:
        return iter(())
    if runtime.ray_address:
        on_gpu = runtime.device.type == "cuda"
        return map_on_ray(make_work, tasks, address=runtime.ray_address, on_gpu=on_gpu)
    return map_on_threads(make_work(), tasks)


def map_on_threads(work: Callable[[Task], Result], tasks: Iterable[Task]) -> Iterator[Result]:
    """Give each core whole tasks, so that one decodes while another computes.

    That beats splitting each operation across the cores, which all wait while one image is
    decoded. Pillow and torch release the interpreter lock.
    """
    cores = torch.get_num_threads()
    pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
    running: deque[Future[Result]] = deque()
    try:
        for task in tasks:
            running.append(pool.submit(work, task))
            if len(running) > 2 * cores:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(cores)  # A worker's setting is also the default for new threads.
