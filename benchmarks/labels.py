"""What the first rows of `to_label.csv` buy, scored on the items that are left without labels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, in_parallel, print_table
from rootshift.adaptation.labelling.label_tables import Answer
from rootshift.adaptation.labelling.plan import plan_labels
from rootshift.adaptation.pipeline import student_for
from rootshift.verbs.recipe import Recipe

COUNTS = (20, 50, 100)
FEWEST_LEFT = 40


def logistic_regression(problem, truth, rows):
    """On the source and the labelled target items, with each side weighing as much in all."""
    source, target = (side.numpy() for side in problem.features)
    weights = np.r_[np.ones(len(source)), np.full(len(rows), len(source) / len(rows))]
    model = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
    labels = np.r_[problem.source.collection.labels, truth[rows]]
    model.fit(np.r_[source, target[rows]], labels, logisticregression__sample_weight=weights)
    return np.delete(model.predict(target) == truth, rows).mean()


def measure(args, direction):
    """A draw is another seed for the random items. The model is fitted once."""
    source, target = cases.sides(args.data, direction)
    problem, checked = Recipe().fit(source, target, rootshift.Engine(args.device))
    student = student_for(problem, checked, with_experts=True)
    truth = np.array(target.labels)[problem.target.positions]
    inputs = student.candidates.inputs(torch.arange(len(truth)))
    unlabelled = np.array(source.classes)[checked.after.class_indices] == truth
    runs = []
    for draw in range(args.draws):
        plan = plan_labels(replace(problem, seed=draw), checked.fit, max(COUNTS))
        shuffled = np.random.default_rng(draw).permutation(len(truth))
        for count in (count for count in COUNTS if count + FEWEST_LEFT <= len(truth)):
            answers = {r.row: Answer(str(truth[r.row]), r.purpose) for r in plan[:count]}
            lesson = student.learn(answers)
            accuracy = np.delete(student.guesses(lesson, inputs) == truth, [*answers]).mean()
            found = lesson.measured.after
            peer = logistic_regression(problem, truth, shuffled[:count]) if draw < 3 else np.nan
            shares = {
                "no labels": unlabelled.mean(),
                "accuracy": accuracy,
                "gain": accuracy - np.delete(unlabelled, [*answers]).mean(),
                "peer": peer,
                "covered": found.low <= accuracy <= found.high,
                "width": found.high - found.low,
                "error": found.accuracy - accuracy,
                "enough": student.is_enough(answers, lesson),
            }
            percents = {name: 100.0 * share for name, share in shares.items()}
            runs.append({"task": cases.title(direction), "count": count, **percents})
    return runs


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--suite", choices=cases.SUITES, default="field")
    parser.add_argument("--draws", type=int, default=10)
    args = parser.parse_args()
    planned = [(args, direction) for direction in cases.SUITES[args.suite]]
    runs = pd.DataFrame(run for runs in in_parallel(measure, planned, args.jobs) for run in runs)
    tasks = runs.groupby(["count", "task"]).mean()
    accuracies = tasks.accuracy.unstack("count").round(1).astype(object).fillna("")
    accuracies.insert(0, "none", tasks.loc[min(COUNTS), "no labels"].round(1))
    print_table(("Task", "No labels", *map(str, COUNTS)), accuracies.itertuples())
    means = tasks.groupby("count").mean()
    rows = {
        "Mean accuracy": means.accuracy,
        "Logistic regression, random labels": means.peer,
        "Least gain of any task": tasks.gain.groupby("count").min(),
        "Draws whose interval holds the truth": means.covered,
        "Mean width of the interval": means.width,
        "Measured less true accuracy": means.error,
        "Draws that say more would add little": means.enough,
    }
    print_table(("Labels", *map(str, COUNTS)), ((n, *row.round(1)) for n, row in rows.items()))


if __name__ == "__main__":
    main()
