"""Search with the `refine` model beside raw features: the target queries the source."""

import io
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageEnhance
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

import rootshift
from benchmarks import adaptation_cases as cases
from benchmarks.common import OFFICE_TASKS, in_parallel, print_table, task_name
from rootshift.adaptation.models.model import answer_in_blocks

COPIES = 200
CROPPED_EDGE, BRIGHTNESS, JPEG_QUALITY = 0.05, 1.15, 60
MEASURES = (
    "MAP",
    "MAP, unlabelled classes in the whole gallery",
    "MAP, unlabelled classes among themselves",
    "Altered copy finds its original first",
)


def altered(file):
    with Image.open(file) as image:
        edges = np.outer((CROPPED_EDGE, 1 - CROPPED_EDGE), image.size).ravel()
        changed = ImageEnhance.Brightness(image.convert("RGB").crop(tuple(edges))).enhance(
            BRIGHTNESS
        )
    changed.save(buffer := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
    return Image.open(buffer).convert("RGB")


@cache
def altered_copies(folder, backbone, device):
    """Rows of a domain, and the features of their altered copies."""
    items = rootshift.open_collection(folder).items
    rows = np.random.default_rng(0).permutation(len(items))[:COPIES]
    images = [altered(folder / items[row].name) for row in rows]
    values = rootshift.features(images, backbone=backbone, device=device).values
    return cases.Labelled(values, rows)


def first_matches(model, gallery, queries):
    with tempfile.TemporaryDirectory() as folder:
        rootshift.index(gallery.unlabelled, Path(folder, "index"), model=model)
        found = rootshift.search(Path(folder, "index"), queries.unlabelled, k=1)
    return [int(result.matches[0].path) for result in found.results]


def both_maps(model, queries, gallery):
    raw = rootshift.ranking_scores(queries.unit, queries.labels, gallery.unit, gallery.labels)
    return raw.map, rootshift.evaluate(model, queries.features, gallery=gallery.features).map


def order_within_classes(model, queries, gallery):
    """The mean rank correlation with the raw features' order, among a query's own class."""
    embedded = [
        answer_in_blocks(model.head, torch.from_numpy(items.values), side).embedding.numpy()
        for items, side in ((queries, "target"), (gallery, "source"))
    ]
    correlations = []
    for row, label in enumerate(queries.labels):
        same = gallery.labels == label
        raw = cdist(queries.values[row, None], gallery.values[same], "cosine")[0]
        correlations.append(spearmanr(raw, cdist(embedded[0][row, None], embedded[1][same])[0])[0])
    return np.mean(correlations)


def measure(args, task):
    gallery, queries = cases.case(args, task, "full", 0)
    model = cases.refined(gallery, queries)[0]

    unlabelled = []
    for draw in range(cases.DRAWS):
        source = cases.case(args, task, "unknown classes", draw)[0]
        partial = cases.refined(source, queries)[0]
        new_queries, new_items = (s[~np.isin(s.labels, source.labels)] for s in (queries, gallery))
        unlabelled.append(
            [both_maps(partial, new_queries, items) for items in (gallery, new_items)]
        )

    copies = altered_copies(args.data / "office31" / task[0], args.backbone, args.device)
    firsts = (copies.unit @ gallery.unit.T).argmax(axis=1), first_matches(model, gallery, copies)
    # The gallery holds identical files, and any of them is the original.
    originals = gallery.values[copies.labels]
    found = [(gallery.values[rows] == originals).all(axis=1).mean() for rows in firsts]
    pairs = both_maps(model, queries, gallery), *np.mean(unlabelled, axis=0), found
    return *np.ravel(pairs), order_within_classes(model, queries, gallery)


def main():
    args = cases.features_parser(__doc__).parse_args()
    results = np.array(list(in_parallel(measure, [(args, t) for t in OFFICE_TASKS], args.jobs)))
    titles = [f"{name}: {kind}" for name in MEASURES for kind in ("raw", "`refine`")]
    titles.append("Rank correlation with raw, within a class")
    print_table(
        ("Gallery→queries", *(task_name(*task) for task in OFFICE_TASKS), "Mean"),
        (
            (title, *(f"{value:.3f}" for value in (*values, values.mean())))
            for title, values in zip(titles, results.T, strict=True)
        ),
    )


if __name__ == "__main__":
    main()
