"""Real shifts from several fields, and their versions with an uneven class mix."""

from functools import cache
from itertools import permutations

import numpy as np
from PIL import Image

import rootshift
from benchmarks import tasks
from benchmarks.common import OFFICE_DOMAINS
from rootshift.data.preprocessing import Preprocessing

FIELDS = {
    "aerial": ("rsscn7", "ucmerced"),
    "blood_cells": ("cellavision", "tecom"),
    "clothing": ("fashion_mnist", "photo"),
    "cracks": ("masonry", "road"),
    "grocery": ("iconic", "store"),
    "magnetic_tiles": ("bright", "dark"),
    "meter_digits": ("lcd", "wheel"),
    "steel_defects": ("neu", "xsdd"),
}
MORE = {"digits": ("usps", "mnist"), "boxes": ("bccd", "raabin"), "streets": ("day", "dusk")}
# No setting was chosen with these pairs' results in sight.
HELD_OUT = {
    "shapes": ("cad_train", "scans"),
    "wheels": ("mnist", "wheel"),
    "displays": ("usps", "lcd"),
}
SETTINGS = ("whole", "10:1", "partial")
DRAWS = 5
DIGITS, CROPS_A_CLASS = 500, 80
STREET_CLASSES = ("sky", "building", "road", "pavement", "tree", "car")
STREET_TILE, STREET_PURITY = 48, 0.8


def directions(sets):
    """Each is a set's name, a source and a target. Grocery's one icon a class is no target."""
    pairs = ((name, *pair) for name, domains in sets.items() for pair in permutations(domains, 2))
    return [direction for direction in pairs if direction[2] != "iconic"]


SUITES = {
    "field": directions(FIELDS),
    "more": directions(MORE),
    "held-out": directions(HELD_OUT),
    "office31": directions({"office31": OFFICE_DOMAINS}),
}


def title(direction):
    return "{}, {} to {}".format(*direction)


@cache
def domain(data, name, side):
    if side in FIELDS["meter_digits"]:
        name = "meter_digits"
    if name == "shapes":  # One view of each, as an ordinary image.
        shapes = rootshift.open_collection(data / name / side)
        views = np.stack([item.views(Preprocessing())[1] for item in shapes.items])
        return rootshift.open_collection((views, shapes.labels))
    if side in MORE["digits"]:
        samples = tasks.digit_samples(data, DIGITS)
        return samples.source if side == "usps" else samples.target
    if name in ("boxes", "streets"):
        crops = list((_boxes if name == "boxes" else _tiles)(data / name / side))
        labels = np.array([label for _, label in crops])
        order = np.random.default_rng(0).permutation(len(crops))
        rows = np.concatenate(
            [order[labels[order] == c][:CROPS_A_CLASS] for c in np.unique(labels)]
        )
        return rootshift.open_collection(([crops[row][0] for row in rows], labels[rows]))
    return rootshift.open_collection(data / ("field" if name in FIELDS else "") / name / side)


def sides(data, direction):
    return [domain(data, direction[0], side) for side in direction[1:]]


def cases(suite, settings=SETTINGS, draws=DRAWS):
    return [
        (direction, setting, draw)
        for setting in settings
        for direction in SUITES[suite]
        for draw in range(1 if setting == "whole" else draws)
    ]


def target_rows(labels, setting, draw):
    """`10:1` thins the classes by shares from 1 down to a tenth. `partial` keeps half of them."""
    classes, places = np.unique(labels, return_inverse=True)
    random = np.random.default_rng([draw, len(labels)])
    # Two classes take turns, since five random draws could all be the same.
    ranks = random.permutation(len(classes)) if len(classes) > 2 else np.roll([0, 1], draw)
    shares = {
        "whole": np.ones(len(classes)),
        "10:1": np.geomspace(1, 0.1, len(classes)),
        "partial": np.arange(len(classes)) < len(classes) / 2,
    }[setting]
    return np.flatnonzero(random.random(len(labels)) < shares[ranks][places])


def _boxes(folder):
    """A square around each YOLO box, with its class."""
    names = (folder / "classes.txt").read_text().split()
    for file in sorted((folder / "images").iterdir()):
        image = Image.open(file).convert("RGB")
        for place, *box in np.loadtxt(folder / "labels" / f"{file.stem}.txt", ndmin=2):
            x, y, width, height = np.tile(image.size, 2) * box
            half = max(width, height) / 2
            yield image.crop((x - half, y - half, x + half, y + half)), names[int(place)]


def _tiles(folder):
    """The tiles of each frame that one class nearly fills."""
    names = dict(enumerate((folder.parent / "classes.txt").read_text().split()))
    for file in sorted((folder / "images").iterdir()):
        pixels = np.asarray(Image.open(file).convert("RGB"))
        mask = np.asarray(Image.open(folder / "masks" / f"{file.stem}.png"))
        for top, left in np.ndindex(*(side // STREET_TILE for side in mask.shape)):
            window = tuple(slice(at * STREET_TILE, (at + 1) * STREET_TILE) for at in (top, left))
            shares = np.bincount(mask[window].ravel()) / STREET_TILE**2
            if shares.max() >= STREET_PURITY and names.get(shares.argmax()) in STREET_CLASSES:
                yield Image.fromarray(pixels[window]), names[shares.argmax()]
