"""How well the maps find a change that was planted at a known place."""

import numpy as np
from sklearn.metrics import roc_auc_score

import rootshift
from benchmarks.common import compute_parser, in_parallel, print_table
from benchmarks.planted_regions import KINDS, photos, plant

BASES = ("amazon", "webcam")
A_SIDE = 280
OCCLUDED = 10


def planted_pair(folder, kind, share, seed):
    images, random = photos(folder, 2 * A_SIDE, seed), np.random.default_rng(seed)
    source, target = images[:A_SIDE], images[A_SIDE:]
    masks = {}
    for row in range(round(share * A_SIDE)):
        target[row], masks[str(row)] = plant(target[row], kind, random)
    return source, target, masks


def pixel_auroc(folder, kind, method, device, seed):
    source, target, masks = planted_pair(folder, kind, 1, seed)
    maps = A_SIDE if method == "evidence" else OCCLUDED
    found = rootshift.explain(
        source, target, maps=maps, map_method=method, quick=True, device=device
    )
    shown = [example for example in found.maps if example.side == "target"]
    return np.mean([roc_auc_score(masks[e.path].ravel(), e.values.ravel()) for e in shown])


def rare_stamp(folder, device, seed):
    source, target, masks = planted_pair(folder, "stamp", 0.1, seed)
    found = rootshift.explain(source, target, maps=0, quick=True, device=device)
    first = [score.path for score in found.scores if score.side == "target"][: len(masks)]
    on_top = f"{sum(path in masks for path in first)} of {len(masks)}"
    return (
        folder.name,
        found.verdict,
        f"{found.shift.auc:.2f}",
        f"{found.shift.p_value:.2g}",
        on_top,
    )


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--methods", nargs="+", default=["evidence", "occlusion"])
    parser.add_argument("--seed", type=int, default=3, help="of the images and the places")
    args = parser.parse_args()
    folders = [args.data / "office31" / base for base in BASES]
    rows = []
    for method in args.methods:
        cases = [(f, kind, method, args.device, args.seed) for f in folders for kind in KINDS]
        scores = np.reshape([*in_parallel(pixel_auroc, cases, args.jobs)], (len(BASES), -1))
        for base, row in zip((*BASES, "mean"), (*scores, scores.mean(axis=0)), strict=True):
            rows.append((method, base, *(f"{score:.3f}" for score in (*row, row.mean()))))
    print_table(("Map", "Base", *KINDS, "Mean"), rows)
    cases = [(folder, args.device, args.seed) for folder in folders]
    header = ("Stamp on a tenth", "Verdict", "AUC", "p", "Stamped among the first")
    print_table(header, in_parallel(rare_stamp, cases, args.jobs))


if __name__ == "__main__":
    main()
