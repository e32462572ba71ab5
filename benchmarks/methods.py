"""Each method that is not the default, beside its own source-only baseline, on real shifts."""

import numpy as np
import pandas as pd

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, in_parallel, print_table
from rootshift.adaptation.training.network import SOURCE_ONLY

NONE = {"method": "none"}
RUNS = {
    "finetune": lambda steps: (NONE, {"method": "finetune"}),
    "levels": lambda steps: (NONE, {"method": "levels"}),
    "network": lambda steps: _networks(None, steps),
    "lenet": lambda steps: _networks("lenet", steps),
}


def _networks(backbone, steps):
    return [
        {"method": "network", "backbone": backbone, "training": rootshift.Training(**settings)}
        for settings in ({**SOURCE_ONLY, "steps": steps}, {"steps": steps})
    ]


def measure(args, direction, setting):
    source, target = cases.sides(args.data, direction)
    if args.most:
        source, target = (side.sample(args.most, seed=0) for side in (source, target))
    target = target.select(cases.target_rows(target.labels, setting, 0))
    baseline, method = RUNS[args.method](args.steps)
    runs = {"baseline": baseline, "method": method} | ({"default": {}} if args.default else {})
    results = {
        name: rootshift.adapt(source, target, device=args.device, **options)
        for name, options in runs.items()
    }
    estimate = results["method"].estimate.after
    return {
        "task": cases.title(direction) + f", {setting}" * (setting != "whole"),
        **{
            name: 100 * np.mean(np.array(result.predictions.labels) == target.labels)
            for name, result in results.items()
        },
        "estimate": f"{100 * estimate.accuracy:.0f} " * estimate.reliable
        + f"({100 * estimate.low:.0f} to {100 * estimate.high:.0f})",
    }


def rows(args):
    planned = [
        (args, direction, setting)
        for setting in args.settings
        for direction in cases.SUITES[args.suite]
        if not args.only or any(word in cases.title(direction) for word in args.only)
    ]
    runs = []
    for run in in_parallel(measure, planned, args.jobs):
        runs.append(run)
        yield (f"{cell:.1f}" if isinstance(cell, float) else cell for cell in run.values())
    yield "Mean", *pd.DataFrame(runs).mean(numeric_only=True).round(1), ""


if __name__ == "__main__":
    parser = compute_parser(__doc__)
    parser.add_argument("method", choices=RUNS)
    parser.add_argument("--suite", choices=cases.SUITES, default="field")
    parser.add_argument("--settings", nargs="+", choices=cases.SETTINGS, default=["whole"])
    parser.add_argument("--only", nargs="+", help="words in the names of tasks")
    parser.add_argument("--most", type=int, help="images a side")
    parser.add_argument("--steps", type=int, help="for the networks")
    parser.add_argument("--default", action="store_true", help="also run the default method")
    args = parser.parse_args()
    header = "Task", "Source only", args.method, *["Default"] * args.default, "Its estimate"
    print_table(header, rows(args))
