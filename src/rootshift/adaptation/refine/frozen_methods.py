"""`none` and `refine` as methods, from a `Problem` to a `Fit`."""

from dataclasses import replace

import torch

from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine.refinement import Refinement, refine


def refine_problem(problem: Problem) -> Refinement:
    source, target = problem.source, problem.target
    groups = torch.from_numpy(source.groups)
    return refine(source.features, source.labels, target.features, groups=groups, seed=problem.seed)


def fit_refined(problem: Problem, refinement: Refinement) -> Fit:
    """The other methods start from this `Fit`, and replace what they learn."""
    return Fit(
        extractor=problem.encoder,
        head=refinement.head,
        features=problem.features,
        adapted=refinement.adapted,
        reason=refinement.reason,
        class_mix=refinement.class_mix,
        reference=refinement.reference,
    )


def fit_source_only(problem: Problem, refinement: Refinement) -> Fit:
    return replace(
        fit_refined(problem, refinement),
        head=refinement.baseline,
        adapted=False,
        reason="No adaptation was asked for.",
    )
