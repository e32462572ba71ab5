"""Table 1 of Tommasi et al. on a ResNet, with patches grouped at random as the control."""

import os
from collections import ChainMap, defaultdict
from dataclasses import replace
from functools import cache, partial
from itertools import combinations, cycle, product
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import torch
from scipy import stats
from torch.nn import functional as F

import rootshift
from benchmarks.common import (
    OFFICE_DOMAINS,
    OFFICE_TASKS,
    compute_parser,
    in_parallel,
    print_table,
    task_name,
    timed,
)
from rootshift import Engine
from rootshift.adaptation.levels.fusion import finetune_on_source, fit_levels_head, level_extractor
from rootshift.adaptation.levels.patches import LEVELS, last_grid, own_side_evidence, split_features
from rootshift.adaptation.levels.svm import adapted_pairs, linear_svm
from rootshift.adaptation.problem import Problem
from rootshift.domainness.local_features import IMAGE_SIZE, LocalFeatures
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.encoder import Extractor

PAIR_NAMES = ["-".join(pair) for pair in product(LEVELS, repeat=2)]
# The paper's averages, on CaffeNet.
PUBLISHED = {"G": 68.6, "G-FT": 69.0, "G + DL": 75.3, "G + DAM-DL": 76.3}
PUBLISHED |= {"G-FT + DL": 75.7, "G-FT + DAM-DL": 76.3, "DDC": 70.6, "DAN": 72.9}
for prefix, averages in {
    "DL": (54.7, 57.1, 49.0, 55.3, 59.4, 54.6, 51.3, 57.7, 53.8),
    "DAM-DL": (55.7, 58.3, 51.9, 56.6, 60.9, 57.3, 51.8, 58.7, 55.2),
}.items():
    PUBLISHED |= {f"{prefix} {pair}": at for pair, at in zip(PAIR_NAMES, averages, strict=True)}
SHARED_SIZE = 448
SAMPLE_CLASSES = 20
OPTIONS = {"default": {}, "crops": {"patches": "crops"}, "occlusion": {"maps": "occlusion"}}


class FeatureMaps(Extractor):
    """The costly part of `LevelFeatures`. Cached on its own, it serves every pair and seed."""

    def __init__(self, backbone):
        super().__init__()
        self.backbone = backbone

    @property
    def preprocessing(self):
        return replace(self.backbone.preprocessing, size=SHARED_SIZE)

    def forward(self, pixels):
        return last_grid(self.backbone, pixels)[0].half().contiguous()


def read_problem(args, source, target, seed=0):
    engine = Engine(args.device)
    return Problem.read(source, target, build_encoder(args.backbone), engine, seed)


def extractor_for(problem, **settings):
    domain = build_encoder("resnet18", size=IMAGE_SIZE)
    return level_extractor(problem, rootshift.Levels(**settings), domain)


@cache
def office(data, domain):
    """The photos and their labels."""
    photos = rootshift.open_collection(data / "office31" / domain)
    return photos, torch.from_numpy(photos.class_indices())


def features_of(args, domain, extractor):
    return Engine(args.device).read(office(args.data, domain)[0], extractor).features


def whole_margins(args, source):
    """G and G-FT on each other domain. They learn the source alone, and serve every seed."""
    photos, labels = office(args.data, source)
    problem, found = read_problem(args, photos, photos), {}
    for row, encoder in (("G", problem.encoder), ("G-FT", finetune_on_source(problem))):
        features = {d: F.normalize(features_of(args, d, encoder)) for d in OFFICE_DOMAINS}
        svm = linear_svm(features.pop(source), labels)
        found |= {(row, source, target): svm(side).numpy() for target, side in features.items()}
    return found


@torch.no_grad()
def level_features(args, domain, extractor):
    """For each grouping, the three levels' features."""
    grids = features_of(args, domain, FeatureMaps(extractor.backbone))
    local = features_of(args, domain, LocalFeatures(extractor.domain))
    groupings = defaultdict(list)
    for grid, cells in zip(grids.split(2), local.split(2), strict=True):
        patches = extractor.patch_means(grid.float())
        maps = own_side_evidence(extractor.scorer, cells)
        groupings["domainness"].append(extractor.by_level(patches, maps))
        groupings["random"].append(extractor.by_level(patches, None))
    return {name: split_features(torch.cat(rows), 0)[1] for name, rows in groupings.items()}


def pair_rows(args, first, second, seed, wholes):
    """Accuracy by row and direction. One pair's patch features serve both its directions."""
    problem = read_problem(args, *(office(args.data, d)[0] for d in (first, second)), seed)
    extractor = extractor_for(problem)
    levels = {domain: level_features(args, domain, extractor) for domain in (first, second)}
    found = {}
    for source, target in ((first, second), (second, first)):
        labels, truth = (office(args.data, domain)[1] for domain in (source, target))
        margins = {row: torch.from_numpy(wholes[row, source, target]) for row in ("G", "G-FT")}
        for grouping, tested in levels[target].items():
            svms = [linear_svm(level, labels) for level in levels[source][grouping]]
            plain = [svm for svm in svms for _ in tested]
            for name, machines in (("DL", plain), ("DAM-DL", adapted_pairs(svms, tested))):
                by_pair = [machine(level) for machine, level in zip(machines, cycle(tested))]
                mean = torch.stack(by_pair).mean(dim=0)
                if grouping == "random":
                    margins[f"G + {name}, random groups"] = margins["G"] + mean
                    continue
                margins |= {f"{name} {p}": m for p, m in zip(PAIR_NAMES, by_pair, strict=True)}
                margins |= {f"{row} + {name}": margins[row] + mean for row in ("G", "G-FT")}
        for row, values in margins.items():
            found[row, source, target] = 100 * float((values.argmax(1) == truth).float().mean())
    return found


def table_one(args):
    sources = [(args, domain) for domain in OFFICE_DOMAINS]
    wholes = dict(ChainMap(*in_parallel(whole_margins, sources, args.jobs)))
    cases = [
        (args, *pair, seed, wholes)
        for seed in range(args.seeds)
        for pair in combinations(OFFICE_DOMAINS, 2)
    ]
    results = defaultdict(list)
    for found in in_parallel(pair_rows, cases, args.jobs):
        for key, accuracy in found.items():
            results[key].append(accuracy)
    for row in sorted(
        {key[0] for key in results}, key=lambda row: ("+" in row, row[0] != "G", row)
    ):
        by_seed = np.array([results[row, *pair] for pair in OFFICE_TASKS])
        spread = f" ± {by_seed.mean(axis=0).std():.1f}" if "+" in row else ""
        mean = f"{by_seed.mean():.1f}{spread}"
        yield row, *by_seed.mean(axis=1).round(1), mean, PUBLISHED.get(row, "")
    for row in ("DDC", "DAN"):
        yield f"{row}, quoted", *[""] * (len(OFFICE_TASKS) + 1), PUBLISHED[row]


def slow_options(args):
    """Amazon to Webcam on a sample. The features are timed with an empty cache."""
    sides = []
    for domain in ("amazon", "webcam"):
        photos, labels = office(args.data, domain)
        order = np.random.default_rng(0).permutation(len(photos))
        rows = [order[labels.numpy()[order] == c][: args.a_class] for c in range(SAMPLE_CLASSES)]
        sides.append(photos.select(np.concatenate(rows)))
    label_of = dict(zip(sides[1].items, sides[1].class_indices().tolist(), strict=True))
    problem = read_problem(args, *sides)
    truth = torch.tensor([label_of[item] for item in problem.target.collection.items])

    def both_sides(extractor):
        with TemporaryDirectory() as empty, patch.dict(os.environ, ROOTSHIFT_CACHE=empty):
            return problem.features_from(extractor)

    for name in args.options:
        extractor = extractor_for(problem, **OPTIONS[name])
        time, (source, target) = timed(partial(both_sides, extractor))
        logits = fit_levels_head(problem, source, target, "dam").logits(target)
        right = int((logits.argmax(dim=1) == truth).sum())
        low, high = stats.binomtest(right, len(truth)).proportion_ci(method="wilson")
        yield name, f"{right / len(truth):.0%} ({low:.0%} to {high:.0%})", f"{time:.1f}"


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=("table", "options"))
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--options", nargs="+", choices=OPTIONS, default=[*OPTIONS])
    parser.add_argument("--a-class", type=int, default=5, help="images a side, for the options")
    args = parser.parse_args()
    if "table" in args.parts:
        directions = [task_name(*pair) for pair in OFFICE_TASKS]
        print_table(("Row", *directions, "Mean", "Published"), table_one(args))
    if "options" in args.parts:
        print_table(("Option", "Accuracy", "Seconds for features"), slow_options(args))


if __name__ == "__main__":
    main()
