"""The `refine` method: adapt a classifier to the target's frozen features."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.refine.baseline import source_only_head
from rootshift.adaptation.refine.centring import LIKE_SOURCE
from rootshift.adaptation.refine.class_prior import class_mix
from rootshift.adaptation.refine.expert import Expert, weigh_experts
from rootshift.adaptation.refine.feature_head import FeatureHead
from rootshift.adaptation.refine.source_fit import SourceFit, fit_source
from rootshift.adaptation.refine.target_fit import fit_target
from rootshift.adaptation.uncertainty.estimate import Reference
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.adaptation.uncertainty.witnesses import check_against_witnesses

FEWEST_TARGET_ITEMS = 20
MOST_TARGET_ITEMS = 10_000  # A larger target is sampled, which bounds time and memory.
_LEAST_TRUST = 0.1
_COLLAPSING_GAP = 6.0  # From here on, an offset alone can put a whole target into one class.
_TOLERATED_DISAGREEMENT = 0.02
_LEAST_OFFSET = 3.0  # In units of what chance alone would give.


@dataclass(frozen=True)
class Refinement:
    head: FeatureHead
    adapted: bool
    reason: str
    class_mix: Tensor  # [classes], the target's, estimated
    reference: Reference  # For estimating any model's accuracy on this target.
    weights: list[float]  # For each expert that was offered.
    inputs: list[int]  # The experts whose features the head takes, side by side.
    baseline: FeatureHead  # The first expert, fitted to the source alone.
    experts: Sequence[Expert]  # Empty if the target is too small to adapt to, or not shifted.


def refine(
    source: Tensor, labels: Tensor, target: Tensor, *, groups: Tensor | None = None, seed: int = 0
) -> Refinement:
    """Adapt to `target` where it gives evidence to. The order of its rows does not matter.

    Source items with the same id in `groups` stay together in cross-validation.
    """
    return refine_jointly(
        [fit_source(source, labels, groups=groups, seed=seed)], [target], seed=seed
    )


@torch.no_grad()
def refine_jointly(
    fits: Sequence[SourceFit],
    targets: Sequence[Tensor],
    *,
    seed: int,
    trained: Collection[int] = (),
) -> Refinement:
    """Weigh several experts, each with its features of the same target, and adapt them together.

    The first is the backbone. The second judges familiarity if the backbone gets no weight.
    """
    rows = _distinct_sample(targets[0], seed)
    samples = [target[rows].float() for target in targets]
    is_enough = len(rows) >= FEWEST_TARGET_ITEMS
    familiarity = Familiarity.fit(fits[0], samples[0] if is_enough else None)
    baseline = source_only_head(fits[0], familiarity)
    unadapted = baseline(samples[0], "target")
    before = unadapted.probabilities

    def keep_baseline(why: str, reference: Reference, experts: Sequence[Expert] = ()) -> Refinement:
        reason = f"Kept the source-only model: {why}."
        return Refinement(
            baseline, False, reason, class_mix(before), reference, [1.0], [0], baseline, experts
        )

    if not is_enough:
        why = f"adapting needs {FEWEST_TARGET_ITEMS} different target items, not {len(rows)}"
        return keep_baseline(why, Reference(rows, before, reliable=False))
    experts = list(map(Expert.on_target, fits, samples, strict=True))
    if _is_unshifted(experts[0]):
        why = "the target's features are like the source's"
        return keep_baseline(why, Reference(rows, before, reliable=True))

    weights = weigh_experts(experts, trained=trained)
    kept = [index for index, weight in enumerate(weights) if weight]
    chosen, shares = [experts[index] for index in kept], torch.tensor(weights)[kept]
    spaces, joint = fit_target(chosen, shares)
    inputs = sorted({*kept, 0 if weights[0] else 1})
    if not weights[0]:
        familiarity = Familiarity.fit(fits[1], samples[1])
    head = FeatureHead.of([fits[index] for index in kept], spaces, joint, familiarity)
    features = torch.cat([samples[index] for index in inputs], dim=1)
    answers = head(features, "target")
    after = answers.probabilities
    if harm := _sign_of_harm(experts, weights, float(joint.trust), before, after):
        reference = check_against_witnesses(rows, unadapted, experts[:1], torch.ones(1))
        return keep_baseline(harm, reference, experts)
    reference = check_against_witnesses(rows, answers, chosen, shares)
    baseline.calibrate(samples[0], reference.estimate(before.argmax(dim=1)))
    head.calibrate(features, reference.estimate(after.argmax(dim=1)))
    reason = "Adapted: the target's features differ from the source's."
    return Refinement(
        head, True, reason, class_mix(after), reference, weights, inputs, baseline, experts
    )


def _sign_of_harm(
    experts: Sequence[Expert], weights: list[float], trust: float, before: Tensor, after: Tensor
) -> str | None:
    """Why the probabilities `after` adapting seem worse than those `before`, if they do."""
    if len(experts) == 1 and trust < _LEAST_TRUST:
        return "the target's items do not gather around the source's classes"
    # If nearly all of the target is one class, centring can split it between two classes.
    old, new = before.argmax(dim=1), after.argmax(dim=1)
    rises = [expert.graph.disagreement(new) - expert.graph.disagreement(old) for expert in experts]
    if experts[0].gap < _COLLAPSING_GAP and np.dot(weights, rises) > _TOLERATED_DISAGREEMENT:
        return "adapting would give similar target items different classes more often"
    return None


def _distinct_sample(target: Tensor, seed: int) -> Tensor:
    """Rows whose contents, and their order, are the same however the target is ordered."""
    values = target.detach().float().contiguous().numpy()
    distinct = np.unique(values.view(f"V{values[0].nbytes}")[:, 0], return_index=True)[1]
    return torch.from_numpy(np.random.default_rng(seed).permutation(distinct)[:MOST_TARGET_ITEMS])


def _is_unshifted(expert: Expert) -> bool:
    """Whether the sides' means differ by no more than those of two samples of the source would."""
    source, projection = expert.source.points, expert.source.classifier.projection
    centre = source.mean(dim=0)
    offset = ((expert.points.mean(dim=0) - centre) @ projection).square().sum()
    variance = ((source - centre) @ projection).square().sum(dim=1).mean()
    by_chance = variance * (1 / len(source) + 1 / len(expert.points))
    # In a small sample even a real offset passes for chance, so the items must also look alike.
    return bool(offset <= _LEAST_OFFSET * by_chance) and expert.closeness >= LIKE_SOURCE
