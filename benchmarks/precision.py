"""The default precision beside float32: features, accuracy, and a saved model's labels."""

from functools import cache

import numpy as np
import pandas as pd
import torch
from sklearn.preprocessing import normalize

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, in_parallel, print_table
from rootshift.encoders.runtime import Runtime

COLUMNS = "Mean cosine", "float32", "Default", "Change", "Same labels"


@cache
def engines():
    exact = rootshift.Engine("cpu")
    exact.runtime = Runtime(torch.device("cpu"))
    return exact, rootshift.Engine("cpu")


def measure(args, direction):
    source, target = (side.sample(args.most, seed=0) for side in cases.sides(args.data, direction))
    exact, default = (rootshift.adapt(source, target, engine=engine) for engine in engines())
    before, after = (normalize(rootshift.features(target, engine=e).values) for e in engines())
    labels = np.array(exact.predictions.labels)
    right = [
        100 * np.mean(np.array(r.predictions.labels) == target.labels) for r in (exact, default)
    ]
    again = rootshift.predict(exact.model, target, engine=engines()[1]).labels
    figures = (before * after).sum(axis=1).mean(), *right, right[1] - right[0]
    return pd.Series(
        [*figures, 100 * np.mean(labels == again)], COLUMNS, name=cases.title(direction)
    )


def rows(args):
    def cells(run):
        return f"{run.iloc[0]:.4f}", *(f"{value:.1f}" for value in run.iloc[1:])

    runs = []
    for run in in_parallel(measure, [(args, d) for d in cases.SUITES[args.suite]], args.jobs):
        runs.append(run)
        yield run.name, *cells(run)
    yield "Mean", *cells(pd.DataFrame(runs).mean())


if __name__ == "__main__":
    parser = compute_parser(__doc__)
    parser.add_argument("--suite", choices=cases.SUITES, default="field")
    parser.add_argument("--most", type=int, default=10_000, help="images a side")
    print_table(("Task", *COLUMNS), rows(parser.parse_args()))
