"""The tasks on frozen features, their harder versions, and models that were saved and reloaded."""

import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np

import rootshift
from benchmarks import tasks
from benchmarks.common import OFFICE_TASKS, compute_parser
from rootshift.adaptation.models.storage import write_model

DIGIT_TASKS = (("usps", "mnist"), ("mnist", "usps"))
SUITES = {"Office-31": OFFICE_TASKS, "Digits": DIGIT_TASKS}
DRAWS = 5
SMALL = 100


@dataclass(frozen=True)
class Labelled:
    values: np.ndarray
    labels: np.ndarray

    def __getitem__(self, rows):
        return Labelled(self.values[rows], self.labels[rows])

    @property
    def features(self):
        return rootshift.Features(self.values, self.labels)

    @property
    def unlabelled(self):
        return rootshift.Features(self.values)

    @property
    def unit(self):
        return self.values / np.linalg.norm(self.values, axis=1, keepdims=True)


def features_parser(description):
    parser = compute_parser(description)
    parser.add_argument("--backbone", default="dinov2-small")
    return parser


def domain(args, name):
    return _domain(args.data, name, args.backbone, args.device)


@cache
def _domain(data, name, backbone, device):
    items = data / "office31" / name
    if name in DIGIT_TASKS[0]:
        samples = tasks.digit_samples(data)
        items = samples.source if name == "usps" else samples.target
    found = rootshift.features(items, backbone=backbone, device=device)
    return Labelled(found.values, np.array(found.labels))


def case(args, task, setting, draw):
    """The source and the target of a task, changed as `setting` says."""
    source, target = (domain(args, name) for name in task)
    random, classes = np.random.default_rng(draw), np.unique(source.labels)
    match setting:
        case "3:1" | "20:1":
            target = _long_tailed(target, int(setting.partition(":")[0]), random)
        case "partial":  # There are three ways to take every third; later draws shuffle first.
            kept = (classes if draw < 3 else random.permutation(classes))[draw % 3 :: 3]
            target = target[np.isin(target.labels, kept)]
        case "small":
            target = target[random.permutation(len(target.labels))[:SMALL]]
        case "no shift":
            rows = random.permutation(len(source.labels))
            source, target = source[rows[::2]], source[rows[1::2]]
        case "20:1 source":
            source = _long_tailed(source, 20, random)
        case "unknown classes":
            source = source[
                np.isin(source.labels, random.permutation(classes)[len(classes) // 3 :])
            ]
    return source, target


def _long_tailed(side, ratio, random):
    """Each class keeps at least its first item."""
    classes, first, places = np.unique(side.labels, return_index=True, return_inverse=True)
    shares = random.permutation(np.geomspace(1, 1 / ratio, len(classes)))
    kept = random.random(len(places)) < shares[places]
    kept[first] = True
    return side[kept]


def reloaded(model):
    with tempfile.TemporaryDirectory() as folder:
        write_model(model, Path(folder))
        return rootshift.load_model(folder)


def refined(source, target):
    """The reloaded model, and what `adapt` said of it."""
    result = rootshift.adapt(source.features, target.unlabelled)
    return reloaded(result.model), result


def source_only(source):
    """Its labels do not depend on the target, so any one item will do as that."""
    return reloaded(rootshift.adapt(source.features, source[:1].unlabelled, method="none").model)


def accuracy(model, target):
    """In percent, over the classes that the model knows."""
    return 100 * rootshift.evaluate(model, target.features).accuracy
