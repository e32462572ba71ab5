"""The papers' tasks, and uneven versions of a target."""

from dataclasses import dataclass
from functools import cache

import numpy as np

import rootshift
from rootshift.data.collection import Collection


@dataclass(frozen=True)
class Task:
    source: Collection  # Also the gallery.
    target: Collection
    queries: Collection


@cache
def digits(data):
    """USPS to MNIST, with the first 100 test images of each class as queries."""
    test = rootshift.open_collection(data / "digits" / "t10k-images-idx3-ubyte.gz")
    labels = test.class_indices()
    rows = np.concatenate([np.flatnonzero(labels == digit)[:100] for digit in range(10)])
    return Task(
        rootshift.open_collection(data / "digits" / "usps.h5:train"),
        rootshift.open_collection(data / "digits" / "train-images-idx3-ubyte.gz"),
        test.select(rows),
    )


def digit_samples(data, count=1500):
    """Few enough for a large backbone. The queries are the target."""
    task = digits(data)
    target = task.target.sample(count, seed=0)
    return Task(task.source.sample(count, seed=0), target, target)


@cache
def office(data, source="amazon", target="webcam"):
    sides = [rootshift.open_collection(data / "office31" / domain) for domain in (source, target)]
    return Task(sides[0], sides[1], sides[1])


@cache
def shapes(data, *, reverse=False):
    """Simulated scans to CAD models. In reverse, the scans are both target and queries."""
    scans, cad, cad_test = (
        rootshift.open_collection(data / "shapes" / name)
        for name in ("scans", "cad_train", "cad_test")
    )
    return Task(cad, scans, scans) if reverse else Task(scans, cad, cad_test)


def uneven(task, kind, seed=0):
    """The task with a `long-tailed` (20:1) or `partial` (every third class) target and queries."""
    if kind == "full":
        return task
    random, count = np.random.default_rng(seed), len(task.target.classes)
    if kind == "partial":
        shares = (np.arange(count) % 3 == seed % 3).astype(float)
    else:
        shares = random.permutation(np.geomspace(1, 1 / 20, count))

    def thinned(collection):
        kept = random.random(len(collection)) < shares[collection.class_indices()]
        return collection.select(np.flatnonzero(kept))

    target = thinned(task.target)
    return Task(
        task.source, target, target if task.queries is task.target else thinned(task.queries)
    )


def scores(task, device, **options):
    """MAP, First Tier and accuracy of the last step, and the estimate of that accuracy."""
    adapted = rootshift.adapt(task.source, task.target, device=device, **options)
    found = rootshift.evaluate(adapted.model, task.queries, gallery=task.source, device=device)
    return found.map, found.first_tier, found.accuracy, adapted.estimate.after.accuracy
