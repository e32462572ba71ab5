"""Each setting of the default `adapt`, chosen on seven field sets and judged on the eighth."""

from unittest import mock

import numpy as np
import pandas as pd
import torch

from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, in_parallel, print_table
from rootshift import Engine
from rootshift.adaptation.experts import ensemble
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.refine import centring, expert, neighbour_graph, refinement, target_fit
from rootshift.adaptation.refine.source_fit import fit_source
from rootshift.adaptation.uncertainty import witnesses
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.encoders.backbones import build_encoder

DRAWS = 2
# A lower and a higher value for each.
FOR_ACCURACY = {
    (centring, "_MIX_VARIANCE"): (0.3, 4),
    (centring, "_LEAST_CONTRACTION"): (0, 0.4),
    (expert, "WIDEST_NEAR_GAP"): (0.75, 3),
    (expert, "_TEMPERATURE"): (0.08, 0.18),
    (expert, "_LEAST_WEIGHT"): (0.05, 0.24),
    (expert, "_GAP_PENALTY"): (0, 0.05),
    (expert, "_SELF_SUPPORT_POWER"): (4, 16),
    (expert, "_ENOUGH_SUPPORT"): (0.35, 0.65),
    (neighbour_graph, "_PULL"): (0.7, 0.97),
    (refinement, "_COLLAPSING_GAP"): (0, 100),
    (target_fit, "_ROUNDS"): (4, 12),
    (target_fit, "_LONGEST_MOVE"): (2, 6),
    (target_fit, "_MEMBERS_FOR_HALF_A_MOVE"): (3, 20),
    (target_fit, "_ITEMS_FOR_A_FIRM_MEAN"): (0, 16),
    (target_fit, "_MEMBERSHIP_POWER"): (1, 8),
}
FOR_THE_ESTIMATE = {
    (witnesses, "_LEAST_VOTE"): (0.7, 0.85),
    (witnesses, "_LEAST_COHERENCE"): (0.6, 0.8),
    (witnesses, "_MORE_FOR_FEW_CLASSES"): (0, 0.7),
    (witnesses, "_LEAST_SKILL"): (0.5, 0.85),
    (witnesses, "LIKE_SOURCE"): (0.75, 0.95),
    (witnesses, "WIDEST_NEAR_GAP"): (0.75, 3),
}
# A reliable estimate earns 1 if it is within this of the truth, and otherwise costs the second.
TOLERANCE, COST = 0.1, 3


def outcome(fits, features, truth):
    """The default method's accuracy, and the score of its estimate."""
    found = refinement.refine_jointly(fits[:1], features[:1], seed=0)
    if helpers := ensemble.helpers_for(found):
        used, trained = slice(1 + len(helpers)), [3] * ("small_network" in helpers)
        found = refinement.refine_jointly(fits[used], features[used], seed=0, trained=trained)
    answers = found.head(torch.cat([features[at] for at in found.inputs], dim=1), "target")
    guesses = answers.probabilities.argmax(dim=1)
    accuracy = float((guesses == truth).float().mean())
    estimate = found.reference.estimate(guesses[found.reference.rows])
    is_right = abs(estimate.accuracy - accuracy) <= TOLERANCE
    return 100 * accuracy, 100 * estimate.reliable * (1 if is_right else -COST)


def all_familiar(source, _):
    """Fitting the real flag would take most of the time, and no setting here acts on it."""
    blank = Familiarity.blank(1, source.points.shape[1])
    return blank._replace(radii=torch.full((1,), torch.inf))


@mock.patch.object(Familiarity, "fit", all_familiar)
def judge(*case):
    """The score at the shipped values, and with each one changed."""
    shipped, rows = outcome(*case), []
    for place, settings in enumerate((FOR_ACCURACY, FOR_THE_ESTIMATE)):
        for (module, name), values in settings.items():
            rows.append((name, getattr(module, name), not place, shipped[place]))
            for value in values:
                with mock.patch.object(module, name, value):
                    rows.append((name, value, not place, outcome(*case)[place]))
    return rows


def measure(args, direction):
    source, target = cases.sides(args.data, direction)
    engine = Engine(args.device)
    problem = Problem.read(source, target, build_encoder("dinov2-small"), engine, seed=0)
    names = [*ensemble.TITLES][1 : 3 if direction[0] == "grocery" else 4]
    descriptors = {name: ensemble.build_descriptor(name, problem) for name in names}
    sources, targets = zip(*ensemble.expert_features(problem, descriptors), strict=True)
    groups = torch.from_numpy(problem.source.groups)
    fits = [fit_source(part, problem.source.labels, groups=groups, seed=0) for part in sources]
    labels = dict(zip((item.name for item in target.items), target.class_indices(), strict=True))
    truth = np.array([labels[item.name] for item in problem.target.collection.items])
    found = []
    for setting in cases.SETTINGS:
        for draw in range(1 if setting == "whole" else DRAWS):
            rows = cases.target_rows(truth, setting, draw)
            tried = judge(fits, [part[rows] for part in targets], torch.from_numpy(truth[rows]))
            found += [(*direction[:2], setting, *score) for score in tried]
    return found


def left_out(scores):
    """The mean over tasks, each at the value that is best on the other sets; and those values."""
    picks = {
        name: scores.drop(name, level="set").mean().idxmax() for name in scores.index.unique("set")
    }
    return pd.concat([scores.loc[name, pick] for name, pick in picks.items()]).mean(), picks


def main():
    args = compute_parser(__doc__).parse_args()
    found = in_parallel(
        measure, [(args, direction) for direction in cases.SUITES["field"]], args.jobs
    )
    columns = "set", "source", "setting", "name", "value", "is_accuracy", "score"
    runs = pd.DataFrame([row for rows in found for row in rows], columns=columns)
    for is_accuracy, title in ((True, "Accuracy"), (False, "Score of the estimate")):
        rows = []
        for name, tried in runs[runs.is_accuracy == is_accuracy].groupby("name", sort=False):
            scores = tried.pivot_table("score", [*columns[:3]], "value", sort=False)
            (mean, picks), shipped = left_out(scores), scores.columns[0]
            means = ", ".join(f"{v:g}: {s:.1f}" for v, s in scores.mean().sort_index().items())
            kept = sum(pick == shipped for pick in picks.values())
            rows.append((f"`{name}`", f"{shipped:g}", means, f"{mean:.1f}", f"{kept} of 8"))
        print_table(("Setting", "Shipped", title, "With a set left out", "Shipped is chosen"), rows)


if __name__ == "__main__":
    main()
