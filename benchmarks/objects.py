"""Changes to a class of objects, planted in one half of some annotated images, and none at all."""

import math
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from PIL import ImageFilter

import rootshift
from benchmarks.common import compute_parser, in_parallel, print_table
from rootshift.data.preprocessing import Preprocessing
from rootshift.diagnosis.object_report import ALPHA
from rootshift.monitoring import census
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.object_changes import compare_objects
from rootshift.monitoring.sampling import Sampler

SETS = "boxes/bccd", "boxes/pbc", "boxes/raabin", "streets/day", "streets/dusk"
ASPECTS = {"thinned": "count", "shrunk": "size", "blurred": "look"}
NULL_DRAWS, PLANTED_DRAWS = 200, 20
BLUR = 0.005  # Of the image's width.
COMMON = 0.5  # A class is common if this share of the images have it.


class Scenes:
    """An object of each class from every image, read once so that many halves can be drawn."""

    def __init__(self, images, sampler, names=()):
        with mock.patch.object(census, "_CROPS_A_CLASS", (len(images),) * 2):
            self.whole = census.Census.take(images, sampler, names)
        rows = {item.name: row for row, item in enumerate(images.items)}
        self.owners = np.array(
            [rows[box.name.rpartition("#")[0]] for box in self.whole.read.images.items]
        )

    def crops(self, rows, index):
        found = np.isin(self.owners, rows) & (self.whole.crops.labels.numpy() == index)
        most = np.clip(census._MOST_CROPS // len(self.whole.names), *census._CROPS_A_CLASS)
        return self.whole.crops.take(np.flatnonzero(found)[:most])

    def half(self, rows, other=None, from_other=None):
        """One class's objects may come from another copy of the images."""
        whole = self.whole
        parts = [
            (other if i == from_other else self).crops(rows, i) for i in range(len(whole.names))
        ]
        crops = Frames(*map(torch.cat, zip(*parts, strict=True)))
        return census.Census(whole.names, whole.counts[rows], whole.geometry[rows], crops)


def blurred(images, folder):
    for row, item in enumerate(images.items):
        picture = item.picture(Preprocessing(), full_size=True)
        picture.filter(ImageFilter.GaussianBlur(BLUR * picture.width)).save(
            folder / f"{row:05}.png"
        )
    return replace(rootshift.open_collection(folder), annotations=images.annotations)


def measure(args, name):
    engine, random = rootshift.Engine(args.device), np.random.default_rng(0)
    sampler = Sampler(engine, engine.encoder("dinov2-small"), None, "target", (), 0)
    images = rootshift.open_collection(args.data / name, whole_images=True)
    scenes = Scenes(images, sampler)
    with tempfile.TemporaryDirectory() as folder:
        soft = Scenes(blurred(images, Path(folder)), sampler, scenes.whole.names)

    def findings(change=None, index=None):
        first, second = np.array_split(random.permutation(len(images)), 2)
        target = scenes.half(second, soft, index if change == "blurred" else None)
        if change == "thinned":
            kept = random.binomial(target.counts[:, index].long(), 0.5)
            target.counts[:, index] = torch.from_numpy(kept)
        if change == "shrunk":
            target.geometry[:, index, 0] += math.log(2 / 3)
        changes = compare_objects(scenes.half(first), target, alpha=ALPHA)
        return {(c.name, finding.aspect) for c in changes for finding in c.findings}

    rows = [{"change": "none", "found": bool(findings())} for _ in range(NULL_DRAWS)]
    for index, label in enumerate(scenes.whole.names):
        is_common = float((scenes.whole.counts[:, index] > 0).float().mean()) >= COMMON
        rows += [
            {
                "change": change,
                "class": label,
                "common": is_common,
                "found": (label, aspect) in findings(change, index),
            }
            for change, aspect in ASPECTS.items()
            for _ in range(PLANTED_DRAWS)
        ]
    return pd.DataFrame(rows).assign(set=name)


def row(name, table):
    def rate(change, part):
        found = part[part["change"] == change]["found"]
        return f"{100 * found.mean():.1f}" if len(found) else ""

    groups = table[table["common"].eq(True)], table[table["common"].eq(False)]
    return name, rate("none", table), *(rate(c, group) for group in groups for c in ASPECTS)


if __name__ == "__main__":
    args = compute_parser(__doc__).parse_args()
    table = pd.concat(in_parallel(measure, [(args, name) for name in SETS], args.jobs))
    header = "Set", "No change", *ASPECTS, *(f"{change}, rare" for change in ASPECTS)
    print_table(header, (row(*group) for group in (*table.groupby("set"), ("All", table))))
    rates = table.groupby(["set", "class", "change"])["found"].mean()
    print_table(
        ("Under 90%", "Class", "Change", "Found"), ((*k, v) for k, v in rates[rates < 0.9].items())
    )
