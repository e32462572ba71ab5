"""Logistic regression and skada's methods, on the features and the draws of `benchmarks.field`."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import skada
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize
from threadpoolctl import threadpool_limits

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, in_parallel, print_table

PEERS = {
    "CORAL": {},
    "SubspaceAlignment": {"n_components": 20},  # Its default fails on the smaller targets.
    "LinearOTMapping": {},
    "OTMapping": {},
}
SOURCE, TARGET, NO_LABEL = 1, -1, -1  # skada's codes


@cache
def features(data, direction, device):
    found = (rootshift.features(side, device=device) for side in cases.sides(data, direction))
    return [(side.values, np.array(side.labels)) for side in found]


@threadpool_limits.wrap(1)
def measure(args, direction, setting, draw):
    warnings.filterwarnings("ignore", "The number of unique classes")  # Grocery has one a class.
    (source, labels), (target, truth) = features(args.data, direction, args.device)
    rows = cases.target_rows(truth, setting, draw)
    target, truth = target[rows], truth[rows]
    classes, places = np.unique(labels, return_inverse=True)
    plain = LogisticRegression(max_iter=1000).fit(source, places)
    predicted = {"Logistic regression": plain.predict(target)}
    domains = np.repeat([SOURCE, TARGET], [len(source), len(target)])
    both = normalize(np.concatenate([source, target]))
    hidden = np.concatenate([places, np.full(len(target), NO_LABEL)])
    for name, options in PEERS.items():
        peer = getattr(skada, name)(**options).fit(both, hidden, sample_domain=domains)
        guesses = peer.predict(both[len(source) :], sample_domain=domains[len(source) :])
        predicted[f"skada, {name}"] = guesses.round().astype(int)
    scores = {name: 100 * np.mean(classes[found] == truth) for name, found in predicted.items()}
    return {"setting": setting, **scores}


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--suite", choices=cases.SUITES, default="field")
    parser.add_argument("--settings", nargs="+", choices=cases.SETTINGS, default=cases.SETTINGS)
    args = parser.parse_args()
    planned = [(args, *case) for case in cases.cases(args.suite, args.settings)]
    runs = pd.DataFrame(in_parallel(measure, planned, args.jobs))
    means = runs.groupby("setting", sort=False).mean().T.round(1)
    print_table(("Mean accuracy", *args.settings), means.itertuples())


if __name__ == "__main__":
    main()
