"""skada's methods at their defaults beside `none` and `refine`, on the same features."""

import numpy as np
import skada
from sklearn.svm import SVC

from benchmarks import adaptation_cases as cases
from benchmarks.common import OFFICE_TASKS, in_parallel, print_table

SETTINGS = ("full", "20:1", "partial")
PEERS = {
    "CORAL": {},
    "SubspaceAlignment": {"n_components": 100},  # Its default fails on the smaller targets.
    "LinearOTMapping": {},
    "OTMapping": {},
    "OTLabelProp": {},
}
BASELINE = "no adaptation"
SOURCE, TARGET, NO_LABEL = 1, -1, -1  # skada's codes


def accuracy(args, method, task, setting):
    source, target = cases.case(args, task, setting, 0)
    if method == "none":
        return cases.accuracy(cases.source_only(source), target)
    if method == "refine":
        return cases.accuracy(cases.refined(source, target)[0], target)
    classes, labels = np.unique(source.labels, return_inverse=True)
    if method == BASELINE:  # The classifier that skada's pipelines end in.
        predicted = SVC().fit(source.unit, labels).predict(target.unit)
    else:
        domains = np.repeat([SOURCE, TARGET], [len(labels), len(target.labels)])
        peer = getattr(skada, method)(**PEERS[method]).fit(
            np.concatenate([source.unit, target.unit]),
            np.concatenate([labels, np.full(len(target.labels), NO_LABEL)]),
            sample_domain=domains,
        )
        predicted = peer.predict(target.unit, sample_domain=domains[len(labels) :])
    return 100 * np.mean(classes[predicted.round().astype(int)] == target.labels)


def main():
    args = cases.features_parser(__doc__).parse_args()

    def rows():
        for method in ("none", "refine", BASELINE, *PEERS):
            runs = [(args, method, task, setting) for setting in SETTINGS for task in OFFICE_TASKS]
            found = np.reshape(list(in_parallel(accuracy, runs, args.jobs)), (len(SETTINGS), -1))
            name = f"`{method}`" if method in ("none", "refine") else f"skada, {method}"
            yield name, *found.mean(axis=1).round(1)

    print_table(("Mean of six directions", *SETTINGS), rows())


if __name__ == "__main__":
    main()
