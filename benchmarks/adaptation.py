"""`none` and `refine`: accuracy, harm on uneven targets, new items, the estimate and the flag."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy.sparse.csgraph import connected_components

import rootshift
from benchmarks import adaptation_cases as cases
from benchmarks.common import in_parallel, print_table, task_name, timed

SETTINGS = (
    *("full", "3:1", "20:1", "partial", "small"),
    *("no shift", "20:1 source", "unknown classes"),
)
ESTIMATED = ("full", "20:1", "partial")
# Any two digits are close to a photo backbone: at 0.9 nearly all of them chain into one group.
PHOTO_DUPLICATE_COSINE, DIGIT_DUPLICATE_COSINE = 0.9, 0.98
CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class Outcome:
    before: float
    after: float
    estimate: object
    seconds: float
    calibration_error: float
    flagged_known: float
    flagged_unknown: float


def measure(args, task, setting, draw):
    source, target = cases.case(args, task, setting, draw)
    seconds, (model, result) = timed(lambda: cases.refined(source, target))
    predictions = rootshift.predict(model, target.unlabelled).predictions
    labels, confidences, flags = (
        np.array([getattr(prediction, name) for prediction in predictions])
        for name in ("label", "confidence", "unfamiliar")
    )
    known, right = np.isin(target.labels, source.labels), labels == target.labels
    bins = (confidences * CONFIDENCE_BINS).astype(int).clip(max=CONFIDENCE_BINS - 1)
    return Outcome(
        before=cases.accuracy(cases.source_only(source), target),
        after=100 * right[known].mean(),
        estimate=result.estimate,
        seconds=seconds,
        calibration_error=100 * np.abs(np.bincount(bins, confidences - right)).sum() / len(bins),
        flagged_known=100 * flags[known].mean(),
        flagged_unknown=100 * flags[~known].sum() / max((~known).sum(), 1),
    )


def outcomes(args, tasks, setting):
    """A list of draws for each task."""
    draws = 1 if setting == "full" else cases.DRAWS
    runs = [(args, task, setting, draw) for task in tasks for draw in range(draws)]
    found = list(in_parallel(measure, runs, args.jobs))
    return [found[start : start + draws] for start in range(0, len(found), draws)]


def means(by_task, name):
    return np.array([np.mean([getattr(draw, name) for draw in draws]) for draws in by_task])


def row(title, values, form=".1f"):
    return title, *(f"{value:{form}}" for value in (*values, np.mean(values)))


def accuracy_rows(results):
    titles = {
        "`none`": "before",
        "`refine`": "after",
        "Calibration error of `refine`": "calibration_error",
        "Seconds to adapt, save and reload": "seconds",
    }
    for title, name in titles.items():
        yield row(title, means(results["full"], name))
    for setting, by_task in results.items():
        yield row(f"Gain: {setting}", means(by_task, "after") - means(by_task, "before"), "+.1f")
    for title, name in (("Unknown", "flagged_unknown"), ("Known", "flagged_known")):
        if by_task := results.get("unknown classes"):
            yield row(f"{title} items flagged, %", means(by_task, name), ".0f")


def estimate_rows(results):
    """Each task counts once in each setting, however many draws it has."""
    for title, settings in (("full, 20:1, partial", ESTIMATED), ("small", ("small",))):
        runs = [draws for setting in settings for draws in results.get(setting, ())]
        for model in ("before", "after") if runs else ():
            scores = [np.mean([_judged(draw, model) for draw in draws], axis=0) for draws in runs]
            yield title, model, *np.mean(scores, axis=0).round(1)


def _judged(outcome, model):
    truth, estimate = getattr(outcome, model) / 100, getattr(outcome.estimate, model)
    covered = estimate.low <= truth <= estimate.high
    return 100 * np.array([abs(estimate.accuracy - truth), covered, estimate.high - estimate.low])


def gains_on_halves(args, task):
    """The gain on each half of the target when adapted on it, and when adapted on the other."""
    source, target = cases.case(args, task, "full", 0)
    close = DIGIT_DUPLICATE_COSINE if task in cases.DIGIT_TASKS else PHOTO_DUPLICATE_COSINE
    count, groups = connected_components(target.unit @ target.unit.T > close)
    in_first = np.zeros(len(groups), bool)
    order = np.random.default_rng(0).permutation(count)
    for place, group in enumerate(order[np.argsort(-np.bincount(groups)[order], kind="stable")]):
        in_first[groups == group] = place % 2
    halves, baseline = (target[in_first], target[~in_first]), cases.source_only(source)
    models = [cases.refined(source, half)[0] for half in halves]
    before = cases.accuracy(baseline, target)
    sizes = [len(half.labels) for half in halves]
    return [
        np.average(list(map(cases.accuracy, paired, halves, strict=True)), weights=sizes) - before
        for paired in (models, models[::-1])
    ]


def changed_by_flattening(args):
    """Predictions that differ when the Webcam files lie in one folder, under shuffled names."""
    source, target = (args.data / "office31" / name for name in ("dslr", "webcam"))
    files = sorted(target.glob("*/*"))
    names = [f"{number}.jpg" for number in np.random.default_rng(0).permutation(len(files))]
    with tempfile.TemporaryDirectory() as flat:
        for file, name in zip(files, names, strict=True):
            shutil.copy(file, Path(flat, name))
        nested, flattened = (
            {found.path: found.label for found in result.predictions.predictions}
            for result in (
                rootshift.adapt(source, folder, backbone=args.backbone, device=args.device)
                for folder in (target, flat)
            )
        )
    return sum(
        nested[file.relative_to(target).as_posix()] != flattened[name]
        for file, name in zip(files, names, strict=True)
    )


def main():
    parser = cases.features_parser(__doc__)
    parser.add_argument("--suites", nargs="+", choices=cases.SUITES, default=[*cases.SUITES])
    parser.add_argument("--settings", nargs="*", choices=SETTINGS[1:], default=SETTINGS[1:])
    args = parser.parse_args()
    for suite in args.suites:
        tasks = cases.SUITES[suite]
        results = {name: outcomes(args, tasks, name) for name in ("full", *args.settings)}
        seen, unseen = zip(*(gains_on_halves(args, task) for task in tasks), strict=True)
        print_table(
            (suite, *(task_name(*task) for task in tasks), "Mean"),
            [
                *accuracy_rows(results),
                row("Gain on the half adapted on", seen, "+.1f"),
                row("Gain on the other half", unseen, "+.1f"),
            ],
        )
        print_table(
            (f"{suite} targets", "Estimate", "Mean error", "Truth in range, %", "Mean width"),
            estimate_rows(results),
        )
    print(f"\nPredictions changed by flattening and renaming: {changed_by_flattening(args)}")


if __name__ == "__main__":
    main()
