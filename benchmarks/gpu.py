"""On a GPU: feeding the card, running out of its memory, and agreeing with the CPU."""

import os
import tempfile
from pathlib import Path

import numpy as np
import torch
from sklearn.preprocessing import normalize

import rootshift
from benchmarks.common import OFFICE_DOMAINS, OFFICE_TASKS, argument_parser, print_table, timed
from benchmarks.peers import timm_features
from benchmarks.photos import write_photos
from rootshift.encoders.backbones import SHORT_NAMES

MANY = 20_000
SCRATCH = tempfile.TemporaryDirectory()  # Emptying a cache is no part of the time.


def uncached(items, device):
    os.environ["ROOTSHIFT_CACHE"] = tempfile.mkdtemp(dir=SCRATCH.name)
    return rootshift.features(items, engine=rootshift.Engine(device)).values


def lowest_cosine(first, second):
    return f"{(normalize(first) * normalize(second)).sum(axis=1).min():.4f}"


def mean_accuracy(features, collection):
    paths = np.array([item.name.split("/")[0] for item in collection.items])
    labels = np.array([Path(item.location()).parent.name for item in collection.items])
    sides = {name: (features[paths == name], labels[paths == name]) for name in OFFICE_DOMAINS}
    accuracies = []
    for source, target in OFFICE_TASKS:
        model = rootshift.adapt(sides[source], sides[target][0], method="none").model
        accuracies.append(rootshift.evaluate(model, sides[target]).accuracy)
    return f"{100 * np.mean(accuracies):.2f}"


def race(collection):
    """Both times include building the network, and starting workers if there are none."""
    files, name = [Path(item.location()) for item in collection.items], SHORT_NAMES["dinov2-small"]
    our_time, ours = timed(lambda: uncached(collection, "cuda"))
    plain_time, plain = timed(lambda: timm_features(files, name, device="cuda").numpy())
    rates = f"{len(files) / our_time:.0f} / {len(files) / plain_time:.0f}"
    return (f"Images a second of {len(files):,}, ours / a float32 timm loop", rates), ours, plain


def rows(data):
    office = rootshift.open_collection(data / "office31")
    sample = office.select(range(0, len(office), 20))
    on_gpu = uncached(sample, "cuda")
    yield "Lowest cosine to the CPU's features", lowest_cosine(on_gpu, uncached(sample, "cpu"))
    timm_features([Path(sample.items[0].location())], SHORT_NAMES["dinov2-small"], device="cuda")

    with tempfile.TemporaryDirectory() as folder:
        write_photos(data / "office31" / "amazon", Path(folder), MANY)
        yield race(rootshift.open_collection(folder))[0]
    row, ours, plain = race(office)
    yield row
    yield "Lowest cosine to its features", lowest_cosine(ours, plain)
    yield "Office-31 accuracy of `none` on our features", mean_accuracy(ours, office)
    yield "The same on the timm loop's", mean_accuracy(plain, office)

    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 200e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    cramped = uncached(sample, "cuda")
    yield "Batches that ran out of memory, given 200 MB", torch.cuda.memory_stats()["num_ooms"]
    yield "Lowest cosine of the features after that", lowest_cosine(cramped, on_gpu)


if __name__ == "__main__":
    print_table(("DINOv2-small", "Measured"), rows(argument_parser(__doc__).parse_args().data))
