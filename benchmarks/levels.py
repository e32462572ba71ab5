"""Table 1 of Tommasi et al. on a ResNet, with patches grouped at random as the control."""

from collections import defaultdict
from functools import partial
from itertools import combinations, product

import numpy as np
import torch
from scipy import stats
from torch.nn import functional as F

import rootshift
from benchmarks import tasks
from benchmarks.common import (
    OFFICE_DOMAINS,
    OFFICE_TASKS,
    compute_parser,
    in_parallel,
    print_table,
    task_name,
    timed,
)
from rootshift.adaptation.levels.fitting import finetune_on_source, fit_levels_head, level_extractor
from rootshift.adaptation.levels.machines import linear_svm
from rootshift.adaptation.levels.patches import LEVELS
from rootshift.adaptation.problem import Problem
from rootshift.domainness.local_features import IMAGE_SIZE
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.extraction import extract
from rootshift.encoders.runtime import Runtime

PAIR_NAMES = ["-".join(pair) for pair in product(LEVELS, repeat=2)]
# The paper's averages, on CaffeNet.
PUBLISHED = {"G": 68.6, "G-FT": 69.0, "G + DL": 75.3, "G + DAM-DL": 76.3}
PUBLISHED |= {"G-FT + DL": 75.7, "G-FT + DAM-DL": 76.3, "DDC": 70.6, "DAN": 72.9}
for prefix, averages in {
    "DL": (54.7, 57.1, 49.0, 55.3, 59.4, 54.6, 51.3, 57.7, 53.8),
    "DAM-DL": (55.7, 58.3, 51.9, 56.6, 60.9, 57.3, 51.8, 58.7, 55.2),
}.items():
    PUBLISHED |= {f"{prefix} {pair}": at for pair, at in zip(PAIR_NAMES, averages, strict=True)}
SAMPLE_CLASSES, SAMPLE_A_CLASS = 20, 5


def read_problem(args, source, target, seed=0):
    """The problem, and the target's labels in its order."""
    problem = Problem.read(
        source, target, build_encoder(args.backbone), Runtime.choose(args.device), seed
    )
    label_of = dict(zip(target.items, target.class_indices().tolist(), strict=True))
    return problem, torch.tensor([label_of[item] for item in problem.target.collection.items])


def extractor_for(problem, **settings):
    domain = build_encoder("resnet18", size=IMAGE_SIZE)
    return level_extractor(problem, rootshift.Levels(**settings), domain)


def features_of(problem, extractor):
    sides = problem.source, problem.target
    return [extract(side.collection, extractor, problem.runtime).features for side in sides]


def finetuned_margins(args, source, target):
    """G-FT, which is trained once and serves every seed."""
    task = tasks.office(args.data, source, target)
    problem, _ = read_problem(args, task.source, task.target)
    sides = [F.normalize(side) for side in features_of(problem, finetune_on_source(problem))]
    return linear_svm(sides[0], problem.labels)(sides[1]).numpy()


def pair_rows(args, first, second, seed, finetuned):
    """Accuracy by direction and row. One pair's patch features serve both its directions."""
    directions = {}
    for pair in ((first, second), (second, first)):
        task = tasks.office(args.data, *pair)
        directions[pair] = read_problem(args, task.source, task.target, seed)
    found = {}
    for grouping in ("domainness", "random"):
        problem = directions[first, second][0]
        sides = features_of(problem, extractor_for(problem, grouping=grouping))
        features = dict(zip((first, second), sides, strict=True))
        for (source, target), (problem, truth) in directions.items():
            margins = {"G-FT": torch.from_numpy(finetuned[source, target])}
            for name, pairs in (("DL", "plain"), ("DAM-DL", "dam")):
                head = fit_levels_head(problem, features[source], features[target], pairs)
                margins["G"], by_pair = head.margins(features[target])
                if grouping == "random":
                    margins[f"G + {name}, random groups"] = margins["G"] + by_pair.mean(dim=0)
                    continue
                margins |= {f"{name} {p}": m for p, m in zip(PAIR_NAMES, by_pair, strict=True)}
                for whole in ("G", "G-FT"):
                    margins[f"{whole} + {name}"] = margins[whole] + by_pair.mean(dim=0)
            for row, values in margins.items():
                found[row, source, target] = 100 * float((values.argmax(1) == truth).float().mean())
    return found


def table_one(args):
    margins = in_parallel(finetuned_margins, [(args, *pair) for pair in OFFICE_TASKS], args.jobs)
    finetuned = dict(zip(OFFICE_TASKS, margins, strict=True))
    cases = [
        (args, *pair, seed, finetuned)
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
    """Amazon to Webcam on 200 images."""
    task, sides = tasks.office(args.data), []
    for side in (task.source, task.target):
        labels, order = side.class_indices(), np.random.default_rng(0).permutation(len(side))
        rows = [order[labels[order] == c][:SAMPLE_A_CLASS] for c in range(SAMPLE_CLASSES)]
        sides.append(side.select(np.concatenate(rows)))
    problem, truth = read_problem(args, *sides)
    for patches, maps in (("shared", "evidence"), ("crops", "evidence"), ("shared", "occlusion")):
        extractor = extractor_for(problem, patches=patches, maps=maps)
        time, (source, target) = timed(partial(features_of, problem, extractor))
        logits = fit_levels_head(problem, source, target, "dam").logits(target)
        right = int((logits.argmax(dim=1) == truth).sum())
        low, high = stats.binomtest(right, len(truth)).proportion_ci(method="wilson")
        yield patches, maps, f"{right / len(truth):.0%} ({low:.0%} to {high:.0%})", f"{time:.1f}"


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("parts", nargs="+", choices=("table", "options"))
    parser.add_argument("--backbone", default="resnet50")
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    if "table" in args.parts:
        directions = [task_name(*pair) for pair in OFFICE_TASKS]
        print_table(("Row", *directions, "Mean", "Published"), table_one(args))
    if "options" in args.parts:
        print_table(("Patches", "Maps", "Accuracy", "Seconds for features"), slow_options(args))


if __name__ == "__main__":
    main()
