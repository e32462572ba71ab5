"""Targets that are all, or nine tenths, one class: `refine` on DINOv2's features beside `none`.

A target is either the other collection of a set, or the half of the source that was left out.
"""

from itertools import product

import numpy as np
import pandas as pd
import torch

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import OFFICE_DOMAINS, compute_parser, in_parallel, print_table
from rootshift.adaptation.refine.refinement import FEWEST_TARGET_ITEMS, refine_jointly
from rootshift.adaptation.refine.source_fit import fit_source

SETS = {**cases.FIELDS, "office31": OFFICE_DOMAINS}
LARGE_LOSS, LARGE_ERROR = 20, 15
HEADER = "Target", "Runs", "`none`", "`refine`", f"Over {LARGE_LOSS} points under `none`"
HEADER += "Reliable", f"Of those, over {LARGE_ERROR} too high"


def features(args, name, side):
    collection = cases.domain(args.data, name, side)
    values = rootshift.features(collection, backbone="dinov2-small", device=args.device).values
    return torch.from_numpy(values), torch.from_numpy(collection.class_indices())


def targets(labels):
    random = np.random.default_rng(0)
    for label in labels.unique():
        is_own = (labels == label).numpy()
        is_other = random.random(len(labels)) < is_own.sum() / 9 / (~is_own).sum()
        if is_own.sum() >= FEWEST_TARGET_ITEMS:
            yield from (("One class", is_own), ("Nine tenths", is_own | is_other))


@torch.no_grad()
def measure(args, name, source_side, target_side):
    (source, labels), (whole, truth) = (features(args, name, s) for s in (source_side, target_side))
    if is_same := source_side == target_side:
        source, labels, whole, truth = source[::2], labels[::2], whole[1::2], truth[1::2]
    fit, runs = fit_source(source, labels, groups=None, seed=0), []
    for kind, rows in targets(truth):
        found = refine_jointly([fit], [whole[rows]], seed=0)
        heads = found.baseline, found.head
        old, new = (head(whole[rows], "target").probabilities.argmax(dim=1) for head in heads)
        estimate = found.reference.estimate(new[found.reference.rows])
        before, after = (100 * float((some == truth[rows]).float().mean()) for some in (old, new))
        error = 100 * estimate.accuracy - after if estimate.reliable else np.nan
        runs.append((f"{kind}, {'no shift' if is_same else 'shifted'}", before, after, error))
    return runs


def row(name, runs):
    means = f"{runs.before.mean():.1f}", f"{runs.after.mean():.1f}"
    harmed = sum(runs.before - runs.after > LARGE_LOSS)
    return name, len(runs), *means, harmed, runs.error.count(), sum(runs.error > LARGE_ERROR)


if __name__ == "__main__":
    args = compute_parser(__doc__).parse_args()
    # Grocery has too few images a class.
    pairs = [(name, *pair) for name in SETS for pair in product(SETS[name], repeat=2)]
    planned = [(args, *pair) for pair in pairs if pair[0] != "grocery"]
    found = [run for runs in in_parallel(measure, planned, args.jobs) for run in runs]
    table = pd.DataFrame(found, columns=["target", "before", "after", "error"])
    print_table(HEADER, [row(*group) for group in (*table.groupby("target"), ("All", table))])
