"""Running batches on all cores, in order and in bounded memory."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice

import torch


def map_on_threads[Task, Result](
    work: Callable[[Task], Result], tasks: Iterable[Task]
) -> Iterator[Result]:
    """Give each core whole tasks, so that one decodes while another computes.

    That beats splitting each operation across the cores, which all wait while one image is
    decoded. Pillow and torch release the interpreter lock.
    """
    tasks = iter(tasks)
    firsts = list(islice(tasks, 2))
    if len(firsts) < 2:  # Then all the cores share its operations.
        yield from map(work, firsts)
        return
    tasks, firsts = chain(iter(firsts), tasks), []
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
