"""The retrieval paper's tables and sweeps, and the default `network` on uneven targets."""

from dataclasses import replace

import numpy as np

import rootshift
from benchmarks import tasks
from benchmarks.common import compute_parser, in_parallel, print_table
from rootshift.adaptation.training.network import SOURCE_ONLY
from rootshift.adaptation.training.training_settings import WEIGHT_NAMES
from rootshift.defaults import SWEEP_VALUES
from rootshift.retrieval.sweep import plan_sweep

TASKS = {
    "digits": (tasks.digits, "lenet"),
    "office": (tasks.office, "resnet50"),
    "shapes": (tasks.shapes, "resnet18"),
}
ROWS = {
    "Source only": SOURCE_ONLY,
    "DANN": {**SOURCE_ONLY, "adversary": "dann"},
    "CDAN": {**SOURCE_ONLY, "adversary": "cdan"},
    "CDAN + center": {"nuclear": 0},
    "Full method": {},
}
SHAPE_ROWS = {name: ROWS[name] for name in ("Source only", "DANN", "CDAN")} | {
    "Full method without center loss": {"source_center": 0, "target_center": 0},
    "Full method": {},
}
GRID_VALUES = (0.005, 0.01, 0.015)
SCORES = ("MAP", "First Tier", "Accuracy")


def run(args, training, seed=0, kind="full"):
    load, backbone = TASKS[args.task]
    task = tasks.uneven(load(args.data), kind, seed)
    options = {"backbone": args.backbone or backbone, "training": training, "seed": seed}
    # A sweep of one setting trains and scores, without the estimate and report of `adapt`.
    one = {"vary": ["nuclear"], "values": [training.nuclear], "queries": task.queries}
    best = rootshift.sweep(task.source, task.target, device=args.device, **one, **options).best
    return best.map, best.first_tier, best.accuracy


def formatted(scores):
    return f"{scores[0]:.3f}", f"{scores[1]:.3f}", f"{100 * scores[2]:.1f}"


def over_seeds(args, cases):
    """Scores as `[cases, seeds, scores]`."""
    runs = [(args, training, seed, kind) for training, kind in cases for seed in range(args.seeds)]
    return np.reshape([*in_parallel(run, runs, args.jobs)], (len(cases), args.seeds, -1))


def paper_rows(args, training):
    rows = SHAPE_ROWS if args.task == "shapes" else ROWS
    rows = {name: rows[name] for name in args.only or rows}
    scores = over_seeds(args, [(replace(training, **change), "full") for change in rows.values()])
    print_table(
        ("Loss", *SCORES, "Lowest MAP"),
        (
            (
                name,
                *formatted(row.mean(axis=0)),
                f"{row[:, 0].min():.3f}",
            )
            for name, row in zip(rows, scores, strict=True)
        ),
    )


def sweep(args, training, *, grid):
    plan = plan_sweep(training, WEIGHT_NAMES, GRID_VALUES if grid else SWEEP_VALUES, grid=grid)
    scores = in_parallel(run, [(args, setting) for setting in plan], args.jobs)
    print_table(
        (*WEIGHT_NAMES, *SCORES),
        (
            (*(getattr(setting, name) for name in WEIGHT_NAMES), *formatted(row))
            for setting, row in zip(plan, scores, strict=True)
        ),
    )


def safety(args, training):
    default, kinds = replace(training, preset="default"), ("full", "long-tailed", "partial")
    settings = {"Source only": replace(default, **SOURCE_ONLY), "Default": default}
    scores = over_seeds(args, [(setting, kind) for setting in settings.values() for kind in kinds])
    accuracies = 100 * scores[..., 2].mean(axis=1).reshape(len(settings), -1)
    rows = zip(settings, accuracies.round(1), strict=True)
    print_table(("Accuracy", *kinds), ((name, *row) for name, row in rows))


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("parts", nargs="+", choices=("rows", "sweep", "grid", "safety"))
    parser.add_argument("--only", nargs="+", help="names of rows")
    parser.add_argument("--backbone")
    parser.add_argument("--preset", choices=("paper", "default"), default="paper")
    parser.add_argument("--train", choices=("head", "last", "all"))
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()
    training = rootshift.Training(preset=args.preset, train=args.train, steps=args.steps)
    for part in args.parts:
        if part in ("sweep", "grid"):
            sweep(args, training, grid=part == "grid")
        else:
            {"rows": paper_rows, "safety": safety}[part](args, training)


if __name__ == "__main__":
    main()
