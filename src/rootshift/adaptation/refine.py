"""The `refine` method: adapt a classifier to the target's frozen features."""

from dataclasses import dataclass

from torch import Tensor

from rootshift.adaptation.baseline import fit_baseline
from rootshift.adaptation.estimate import Reference
from rootshift.adaptation.feature_head import FeatureHead


@dataclass(frozen=True)
class Refinement:
    baseline: FeatureHead
    head: FeatureHead
    adapted: bool
    reason: str
    class_mix: Tensor  # [classes]
    reference: Reference


def refine(
    source: Tensor, labels: Tensor, target: Tensor, *, groups: Tensor | None = None, seed: int = 0
) -> Refinement:
    baseline = fit_baseline(source, labels, groups=groups, seed=seed)
    beliefs = baseline(target.float(), "target").probabilities
    reason = "The source-only model was kept."
    return Refinement(baseline, baseline, False, reason, beliefs.mean(0), Reference(beliefs))
