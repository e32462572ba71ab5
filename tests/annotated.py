"""Scenes of coloured discs, with their boxes written in each format without rootshift."""

import json

import numpy as np
from PIL import Image, ImageDraw

from tests.support import COLOURS, scene

WIDTH, HEIGHT = 160, 120
NAMES = [*COLOURS]


def scenes(count, seed, *, kept=(1, 1, 1), radii=(14, 14, 14)):
    """Each is an image and its objects: a class's index, then left, top, right and bottom."""
    random, made = np.random.default_rng(seed), []
    for _ in range(count):
        image, objects = scene(random, size=(WIDTH, HEIGHT)), []
        for number, cell in enumerate(random.permutation(12)[:6].tolist()):
            index, x, y = number % 3, cell % 4 * 40 + 20, cell // 4 * 40 + 20
            if random.random() < 0.9 * kept[index]:
                radius = radii[index] + int(random.integers(-2, 3))
                objects.append((index, x - radius, y - radius, x + radius, y + radius))
                disc = x - radius, y - radius, x + radius - 1, y + radius - 1
                ImageDraw.Draw(image).ellipse(disc, COLOURS[NAMES[index]])
        made.append((image, objects))
    return made


def _write_images(folder, made):
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number, (image, _) in enumerate(made):
        image.save(folder / "images" / f"{number:02d}.png")


def coco_of(made):
    boxes = [(n, *found) for n, (_, objects) in enumerate(made) for found in objects]
    return {
        "images": [
            {"id": 100 + n, "file_name": f"{n:02d}.png", "width": WIDTH, "height": HEIGHT}
            for n in range(len(made))
        ],
        "categories": [{"id": 2 * index + 1, "name": name} for index, name in enumerate(NAMES)],
        "annotations": [
            {"image_id": 100 + n, "category_id": 2 * index + 1, "bbox": [x, y, r - x, b - y]}
            for n, index, x, y, r, b in boxes
        ],
    }


def write_coco(folder, made, data=None):
    _write_images(folder, made)
    (folder / "boxes.json").write_text(json.dumps(data or coco_of(made)))
    return folder / "boxes.json"


def write_yolo(folder, made):
    _write_images(folder, made)
    (folder / "labels").mkdir()
    for number, (_, objects) in enumerate(made):
        lines = (
            f"{index} {(x + r) / 2 / WIDTH:.6f} {(y + b) / 2 / HEIGHT:.6f} "
            f"{(r - x) / WIDTH:.6f} {(b - y) / HEIGHT:.6f}\n"
            for index, x, y, r, b in objects
        )
        (folder / "labels" / f"{number:02d}.txt").write_text("".join(lines))
    (folder / "data.yaml").write_text(f"path: /elsewhere\ntrain: images\nnames: {NAMES}\n")
    return folder / "data.yaml"


def write_voc(folder, made):
    _write_images(folder, made)
    (folder / "Annotations").mkdir()
    for number, (_, objects) in enumerate(made):
        parts = (
            f"<object><name>{NAMES[index]}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{r}</xmax><ymax>{b}</ymax></bndbox></object>"
            for index, x, y, r, b in objects
        )
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        text = f"<annotation>{size}{''.join(parts)}</annotation>"
        (folder / "Annotations" / f"{number:02d}.xml").write_text(text)
    return folder


def write_masks(folder, made):
    _write_images(folder, made)
    (folder / "masks").mkdir()
    (folder / "classes.txt").write_text("\n".join(["background", *NAMES]))
    for number, (image, objects) in enumerate(made):
        mask = Image.new("L", image.size)
        for index, x, y, r, b in objects:
            ImageDraw.Draw(mask).ellipse((x, y, r - 1, b - 1), index + 1)
        mask.save(folder / "masks" / f"{number:02d}.png")
    return folder
