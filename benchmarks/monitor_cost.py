"""What a batch of 100 new photos costs `monitor`, beside their features, as its history grows."""

import os
import tempfile
from dataclasses import replace
from functools import partial
from itertools import batched
from pathlib import Path

import numpy as np

import rootshift
from benchmarks.common import argument_parser, print_table, seconds
from rootshift.monitoring.history import open_history

SIZE, REPEATS = 100, 2


def lengthen(folder, count):
    """With copies of the batches that are there."""
    with open_history(folder) as history:
        records = history.entries()
        for number in range(history.next_number(), count):
            history.record(str(number), replace(records[number % len(records)], number=number))


def rows(data, scratch):
    os.environ["ROOTSHIFT_CACHE"] = str(scratch / "cache")
    photos = rootshift.open_collection(data / "office31" / "amazon")
    order = np.random.default_rng(0).permutation(len(photos)).tolist()
    reference = photos.select(order[:300])
    batches = map(photos.select, batched(order[300:], SIZE, strict=False))
    folder = scratch / "watch"
    rootshift.monitor(reference, next(batches), folder)
    verbs = rootshift.features, partial(rootshift.monitor, None, out=folder)
    for count in (2, 1000, 10_000):
        lengthen(folder, count)
        times = [[seconds(partial(verb, next(batches))) for verb in verbs] for _ in range(REPEATS)]
        features, check = np.min(times, axis=0)
        page = (folder / "report.html").stat().st_size / 1e6
        yield (
            f"{count:,}",
            f"{check:.2f}",
            f"{features:.2f}",
            f"{check / features:.2f}",
            f"{page:.2f}",
        )


if __name__ == "__main__":
    data = argument_parser(__doc__).parse_args().data
    with tempfile.TemporaryDirectory() as scratch:
        header = "Batch number", "Seconds", "Its features", "Ratio", "The page, MB"
        print_table(header, rows(data, Path(scratch)))
