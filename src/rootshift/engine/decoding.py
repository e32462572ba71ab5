"""Decoding a batch of items, on this thread or in a worker process.

Workers import this module, so it must not import torch.
"""

import multiprocessing
import pickle
import signal
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import BrokenExecutor, Executor
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Lock
from typing import NamedTuple

import numpy as np

from rootshift.aliases import Pixels
from rootshift.data.items import ImageFile, Item
from rootshift.data.preprocessing import Preprocessing
from rootshift.errors import RootshiftError, UnreadableItem

_FEWEST_PROCESSES = 4  # Threads can keep fewer cores busy.
_IDLE_SECONDS = 60

_starting = Lock()


class DecodedBatch(NamedTuple):
    # For each number of views: the rows that have it, and their `[items, views, H, W, 3]`.
    stacks: list[tuple[list[int], Pixels]]
    failures: dict[int, str]  # Why each other row has none.


def decode_batch(
    items: Sequence[Item], preprocessing: Preprocessing, processes: int = 0
) -> DecodedBatch:
    """Image files go to one of `processes` workers, so call this from that many threads."""
    may_start = processes >= _FEWEST_PROCESSES and not multiprocessing.current_process().daemon
    if not (may_start and all(isinstance(item, ImageFile) for item in items)):
        return _decode(items, preprocessing)
    with _starting:
        workers = _workers(processes)
    # A pipe carries pixels in small pieces, each of which waits for the interpreter lock.
    with TemporaryDirectory(prefix="rootshift-") as folder:
        file = Path(folder, "batch")
        try:
            workers.submit(_decode_to, file, items, preprocessing).result()
        except BrokenExecutor as error:
            _workers.cache_clear()
            raise RootshiftError("a process that decoded images was killed") from error
        with file.open("rb") as stream:
            return pickle.load(stream)


def _decode(items: Sequence[Item], preprocessing: Preprocessing) -> DecodedBatch:
    failures = {}
    by_view_count: dict[int, dict[int, Pixels]] = defaultdict(dict)
    for row, item in enumerate(items):
        try:
            views = item.views(preprocessing)
            by_view_count[len(views)][row] = views
        except UnreadableItem as error:
            failures[row] = str(error)
    stacks = [([*rows], np.stack([*rows.values()])) for rows in by_view_count.values()]
    return DecodedBatch(stacks, failures)


def _decode_to(file: Path, items: Sequence[Item], preprocessing: Preprocessing) -> None:
    with file.open("wb") as stream:
        pickle.dump(_decode(items, preprocessing), stream, pickle.HIGHEST_PROTOCOL)


@cache
def _workers(count: int) -> Executor:
    """Unlike the standard library's, these do not run the user's script again as they start."""
    from joblib.externals.loky import ProcessPoolExecutor

    return ProcessPoolExecutor(
        count,
        timeout=_IDLE_SECONDS,
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),  # Ctrl-C is for the process that started them.
        env={"OMP_NUM_THREADS": "1"},
    )
