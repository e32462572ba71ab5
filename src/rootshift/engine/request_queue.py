"""Answering requests that arrive one by one, in batches when they arrive together."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, Self, TypeVar

import torch

from rootshift.encoders.runtime import Runtime

Task = TypeVar("Task")
Result = TypeVar("Result")


class RequestQueue(Generic[Task, Result]):
    """A lone task gets all the cores at once. In a crowd, each core takes batches of its own.

    `work` gives a result or an error for each task. Nothing waits for a batch to fill.
    """

    def __init__(
        self,
        work: Callable[[Sequence[Task]], Sequence[Result | Exception]],
        batch_size: int,
        runtime: Runtime,
    ) -> None:
        self._work, self._batch_size, self._cores = work, batch_size, torch.get_num_threads()
        self._waiting: list[tuple[Task, Future[Result]]] = []
        self._changed, self._busy, self._is_open = threading.Condition(), 0, True
        count = self._cores if runtime.is_thread_safe else 1
        self._workers = [threading.Thread(target=self._serve, daemon=True) for _ in range(count)]

    def __enter__(self) -> Self:
        for worker in self._workers:
            worker.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._changed:
            self._is_open = False
            self._changed.notify_all()
        for worker in self._workers:
            worker.join()
        torch.set_num_threads(
            self._cores
        )  # A worker's setting is also the default for new threads.

    def submit(self, task: Task) -> Future[Result]:
        future = Future[Result]()
        with self._changed:
            self._waiting.append((task, future))
            self._changed.notify()
        return future

    def _serve(self) -> None:
        while batch := self._take():
            wanted = [entry for entry in batch if entry[1].set_running_or_notify_cancel()]
            try:
                results = self._work([task for task, _ in wanted])
            except Exception as error:
                results = [error] * len(wanted)
            with self._changed:
                self._busy -= 1
            for (_, future), result in zip(wanted, results, strict=True):
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _take(self) -> list[tuple[Task, Future[Result]]]:
        with self._changed:
            self._changed.wait_for(lambda: self._waiting or not self._is_open)
            share = math.ceil(len(self._waiting) / (len(self._workers) - self._busy))
            size = min(share, self._batch_size)
            batch, self._waiting = self._waiting[:size], self._waiting[size:]
            threads = 1 if self._busy or self._waiting else self._cores
            self._busy += bool(batch)
        if threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        return batch
