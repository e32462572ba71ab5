"""The default `adapt` on real shifts: accuracy, harm, the estimate, confidence and search."""

from functools import cache

import numpy as np
import pandas as pd

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, in_parallel, print_table

CONFIDENT = 0.9
HARDLY_ANY = 0.05  # Of a task's predictions.
HARM = 3


@cache
def source_only(data, direction, device):
    """The labels of `none`, which do not depend on the target, and its model."""
    sides = cases.sides(data, direction)
    result = rootshift.adapt(*sides, method="none", backbone="dinov2-small", device=device)
    return np.array(result.predictions.labels), result.model


def measure(args, direction, setting, draw):
    source, whole = cases.sides(args.data, direction)
    rows = cases.target_rows(whole.labels, setting, draw)
    target, truth = whole.select(rows), np.array(whole.labels)[rows]
    result = rootshift.adapt(source, target, device=args.device)
    unadapted, baseline = source_only(args.data, direction, args.device)
    right = np.array(result.predictions.labels) == truth
    confident = np.array([p.confidence > CONFIDENT for p in result.predictions.predictions])
    estimate = result.estimate.after
    found = {
        "task": cases.title(direction),
        "setting": setting,
        "none": 100 * np.mean(unadapted[rows] == truth),
        "default": 100 * right.mean(),
        **{name: 100 * getattr(estimate, name) for name in ("accuracy", "low", "high")},
        "reliable": estimate.reliable,
        "confident": confident.mean(),
        "confident_right": 100 * right[confident].mean() if confident.any() else np.nan,
        "experts": ", ".join(f"{name} {weight:.2f}" for name, weight in result.experts.items()),
    }
    if setting == "whole":
        for name, model in (("map_none", baseline), ("map", result.model)):
            found[name] = rootshift.evaluate(model, target, gallery=source, device=args.device).map
    return found


def whole_rows(runs):
    for run in runs.itertuples():
        estimate = f"{run.accuracy:.0f} " * run.reliable + f"({run.low:.0f} to {run.high:.0f})"
        yield (
            *(run.task, f"{run.none:.1f}", f"{run.default:.1f}", estimate),
            *(f"{run.map_none:.2f}", f"{run.map:.2f}", run.experts),
        )
    means = runs.mean(numeric_only=True)
    accuracies = f"{means['none']:.1f}", f"{means['default']:.1f}"
    yield "Mean", *accuracies, "", f"{means['map_none']:.3f}", f"{means['map']:.3f}", ""


def gain_rows(runs, settings):
    means = runs.groupby(["setting", "task"])[["none", "default"]].mean()
    for task in (*runs.task.unique(), "Mean"):
        cells = [means.loc[s].mean() if task == "Mean" else means.loc[s, task] for s in settings]
        yield task, *(f"{c['default']:.1f} ({c['default'] - c['none']:+.1f})" for c in cells)


def trust_row(name, runs):
    """Each task counts once in each setting, however many draws it has."""
    weights = 1 / runs.groupby(["setting", "task"]).task.transform("size")
    error, reliable = runs.accuracy - runs.default, runs.reliable
    covered = runs.default.between(runs.low, runs.high)
    confident = runs.confident_right[runs.confident > HARDLY_ANY]
    errors = "", ""
    if reliable.any():
        mean = np.average(error[reliable].abs(), weights=weights[reliable])
        errors = f"{mean:.1f}", f"{error[reliable].max():+.1f}"
    return (
        name,
        f"{np.average(runs.default < runs.none - HARM, weights=weights):.0%}",
        f"{np.average(covered, weights=weights):.0%}",
        f"{np.average(reliable, weights=weights):.0%}",
        *errors,
        f"{confident.min():.0f}" if len(confident) else "",
    )


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--suite", choices=cases.SUITES, default="field")
    parser.add_argument("--settings", nargs="+", choices=cases.SETTINGS, default=cases.SETTINGS)
    parser.add_argument("--csv", help="also write every run to this file")
    args = parser.parse_args()
    planned = [(args, *case) for case in cases.cases(args.suite, args.settings)]
    runs = pd.DataFrame(in_parallel(measure, planned, args.jobs))
    if args.csv:
        runs.to_csv(args.csv, index=False)
    if "whole" in args.settings:
        header = "Task", "`none`", "Default", "Its estimate", "MAP of `none`", "MAP", "Experts"
        print_table(header, whole_rows(runs[runs.setting == "whole"]))
    print_table(("Accuracy (gain over `none`)", *args.settings), gain_rows(runs, args.settings))
    print_table(
        (
            *("Target", f"Draws over {HARM} points under `none`", "Truth in range", "Reliable"),
            *("Its mean error", "Its highest error", f"Least accuracy over {CONFIDENT} confidence"),
        ),
        [trust_row(*group) for group in (*runs.groupby("setting", sort=False), ("all", runs))],
    )


if __name__ == "__main__":
    main()
