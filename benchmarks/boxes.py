"""Classifying the boxes of one lab with the labels of another, and opening a million boxes."""

import json
import tempfile
from itertools import permutations
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

import rootshift
from benchmarks.common import compute_parser, in_parallel, print_table, run_python
from rootshift.data.annotations.crops import Box, Scene
from rootshift.data.collection import Collection

LABS = "bccd", "pbc", "raabin"
CORRUPTED, TOUCHING = 0.2, 0.1
IMAGES, BOXES_AN_IMAGE = 100_000, 10


def classified(args, source_lab, target_lab):
    source, target = (
        rootshift.open_collection(args.data / "boxes" / lab) for lab in (source_lab, target_lab)
    )
    truth, classes, random = np.array(target.labels), target.classes, np.random.default_rng(0)
    is_wrong = random.random(len(truth)) < CORRUPTED
    steps = is_wrong * random.integers(1, len(classes), len(truth))
    given = target.with_labels(np.array(classes)[(target.class_indices() + steps) % len(classes)])
    plain, adapted = (
        np.array(rootshift.adapt(source, given, method=m, device=args.device).predictions.labels)
        for m in ("none", "refine")
    )
    scores = (
        balanced_accuracy_score(truth, plain),
        balanced_accuracy_score(truth, adapted),
        np.mean(adapted == truth, where=is_wrong),
        np.mean(adapted != truth, where=~is_wrong),
    )
    return f"{source_lab} to {target_lab}", *(f"{100 * score:.1f}" for score in scores)


def false_boxes(target, random):
    """Boxes of a true one's size, at places where they hardly touch any object."""
    scenes = target.whole_images
    for image, annotation in zip(scenes.items, scenes.annotations, strict=True):
        (size, xyxy, _), taken = annotation.objects(), annotation.foreground()
        for left, top, right, bottom in random.choice(xyxy, 50).tolist():
            width, height = right - left, bottom - top
            x, y = random.integers(np.subtract(size, (width, height)) + 1).tolist()
            if taken[y : y + height, x : x + width].mean() < TOUCHING:
                yield Box.of(Scene(image, size), (x, y, x + width, y + height))
                break


def flagged(args, source_lab, target_lab):
    source, target = (args.data / "boxes" / lab for lab in (source_lab, target_lab))
    true = rootshift.open_collection(target)
    boxes = Collection.of("boxes", [*true.items, *false_boxes(true, np.random.default_rng(0))])
    predictions = rootshift.adapt(source, boxes, device=args.device).predictions.predictions
    of_true, of_false = np.split(np.array([p.unfamiliar for p in predictions]), [len(true)])
    shares = (f"{100 * flags.mean():.0f}" for flags in (of_false, of_true))
    return f"{source_lab} to {target_lab}", len(of_false), *shares


def opening():
    with tempfile.TemporaryDirectory() as folder:
        (images := Path(folder, "images")).mkdir()
        for number in range(IMAGES):
            (images / f"{number}.jpg").touch()
        boxes = np.random.default_rng(0).uniform(10, 200, (IMAGES * BOXES_AN_IMAGE, 4)).round(2)
        data = {
            "images": [
                {"id": n, "file_name": f"{n}.jpg", "width": 640, "height": 480}
                for n in range(IMAGES)
            ],
            "annotations": [
                {"id": n, "image_id": n % IMAGES, "category_id": n % 80, "bbox": box, "iscrowd": 0}
                for n, box in enumerate(boxes.tolist())
            ],
            "categories": [{"id": n, "name": f"class {n}"} for n in range(80)],
        }
        (file := Path(folder, "boxes.json")).write_text(json.dumps(data))
        del data, boxes
        code = f"import rootshift; print(len(rootshift.open_collection({str(file)!r})))"
        seconds, peak, count = run_python("-c", code, cache=folder)
    yield f"{int(count):,}", f"{seconds:.1f}", f"{peak / 1e9:.2f}"


if __name__ == "__main__":
    parser = compute_parser(__doc__)
    parser.add_argument("part", choices=("labels", "false", "opening"))
    args = parser.parse_args()
    pairs = [(args, *pair) for pair in permutations(LABS, 2)]
    if args.part == "opening":
        print_table(("Boxes", "Seconds", "Peak GB"), opening())
    elif args.part == "false":
        header = "Task", "False boxes", "Flagged, %", "True boxes flagged, %"
        print_table(header, in_parallel(flagged, pairs, args.jobs))
    else:
        header = "Task", "none", "Default", "Wrong labels put right", "Right labels made wrong"
        print_table(header, in_parallel(classified, pairs, args.jobs))
