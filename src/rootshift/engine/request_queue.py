"""Answering requests that arrive one by one, in batches when they arrive together."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future

import torch

from rootshift.encoders.runtime import Runtime

_SECONDS_BETWEEN_CHECKS = 0.2


class RequestQueue[Task, Result]:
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
        count = self._cores - 1 if runtime.is_thread_safe else 0
        self._helpers = [threading.Thread(target=self._help, daemon=True) for _ in range(count)]

    def work_until(self, stop: threading.Event) -> None:
        """Lone tasks run on the caller's thread.

        Each thread that uses several cores gets a pool of its own, and two pools slow each other.
        """
        for helper in self._helpers:
            helper.start()
        try:
            while not stop.is_set():
                self._answer(self._take(is_helper=False))
        finally:
            with self._changed:
                self._is_open = False
                self._changed.notify_all()
            for helper in self._helpers:
                helper.join()
            torch.set_num_threads(self._cores)

    def submit(self, task: Task) -> Future[Result]:
        future = Future[Result]()
        with self._changed:
            self._waiting.append((task, future))
            self._changed.notify_all()
        return future

    def _help(self) -> None:
        while self._is_open:
            self._answer(self._take(is_helper=True))

    def _take(self, *, is_helper: bool) -> list[tuple[Task, Future[Result]]]:
        def has_work() -> bool:
            return bool(self._waiting and (self._busy or not is_helper)) or not self._is_open

        with self._changed:
            if not self._changed.wait_for(has_work, _SECONDS_BETWEEN_CHECKS):
                return []
            share = math.ceil(len(self._waiting) / (1 + len(self._helpers) - self._busy))
            size = min(share, self._batch_size)
            batch, self._waiting = self._waiting[:size], self._waiting[size:]
            threads = 1 if self._busy or self._waiting else self._cores
            self._busy += bool(batch)
            self._changed.notify_all()
        if batch and threads != torch.get_num_threads():
            torch.set_num_threads(threads)
        return batch

    def _answer(self, batch: list[tuple[Task, Future[Result]]]) -> None:
        wanted = [entry for entry in batch if entry[1].set_running_or_notify_cancel()]
        try:
            results = self._work([task for task, _ in wanted]) if wanted else []
        except Exception as error:
            results = [error] * len(wanted)
        with self._changed:
            self._busy -= bool(batch)
        for (_, future), result in zip(wanted, results, strict=True):
            if isinstance(result, Exception):
                future.set_exception(result)
            else:
                future.set_result(result)
