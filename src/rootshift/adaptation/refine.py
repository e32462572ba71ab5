"""The `refine` method: adapt a classifier to the target's frozen features."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.baseline import source_only_head
from rootshift.adaptation.calibration import fit_power, temper
from rootshift.adaptation.class_mix import share_a_mix
from rootshift.adaptation.estimate import Reference
from rootshift.adaptation.familiarity import familiarity_threshold
from rootshift.adaptation.feature_head import FeatureHead, Readout
from rootshift.adaptation.model import answer_in_blocks
from rootshift.adaptation.source_fit import SourceFit, fit_source
from rootshift.adaptation.target_fit import TargetFit, fit_target

FEWEST_TARGET_ITEMS = 20
MOST_TARGET_ITEMS = 10_000  # A larger target is sampled, which bounds time, memory and the model.
_LEAST_DISPLACEMENT = 0.1
_LEAST_OFFSET = 3.0
_LEAST_COHERENCE = 0.15
_LEAST_CLOSENESS = 0.8  # Of the source's.
_COLLAPSED_SHARE = 0.9
_COLLAPSING_GROWTH = 0.1
_MIX_POWER = 2.0  # Unsharpened, many small doubts add up to a share for an absent class.


@dataclass(frozen=True)
class Refinement:
    baseline: FeatureHead
    head: FeatureHead  # The baseline itself, if not adapted.
    adapted: bool
    reason: str
    class_mix: Tensor  # [classes], the target's, estimated
    reference: Reference  # For estimating any model's accuracy on this target.


@torch.no_grad()
def refine(
    source: Tensor, labels: Tensor, target: Tensor, *, groups: Tensor | None = None, seed: int = 0
) -> Refinement:
    """Adapt to `target` where it gives evidence to. The order of its rows does not matter.

    The other arguments are those of `fit_baseline`.
    """
    fit = fit_source(source, labels, groups=groups, seed=seed)
    baseline = source_only_head(fit)
    rows = _sample_by_content(target, seed)
    sample = target[rows].float()
    points = fit.scaling.apply(sample.unique(dim=0))
    unadapted = answer_in_blocks(baseline, sample, "target")
    before = unadapted.probabilities

    def keep_baseline(why: str, *, unshifted: bool = False) -> Refinement:
        reference = Reference.of_source_only(rows, unadapted, unshifted=unshifted)
        reason = f"Kept the source-only model: {why}."
        return Refinement(baseline, baseline, False, reason, _class_mix(before), reference)

    if len(points) < FEWEST_TARGET_ITEMS:
        return keep_baseline(
            f"adapting needs {FEWEST_TARGET_ITEMS} different target items, not {len(points)}"
        )
    moved = fit_target(fit, points)
    same_look = moved.displacement < _LEAST_DISPLACEMENT and moved.offset < _LEAST_OFFSET
    if same_look and share_a_mix(before.sum(dim=0), fit.counts):
        return keep_baseline("the target's features are like the source's", unshifted=True)
    if not _shows_classes(moved, fit):
        return keep_baseline("the target's items do not gather around the source's classes")

    centred = moved.target._replace(prototypes=moved.source.prototypes)
    cosines = centred.cosines(centred.directions(fit.scaling.apply(sample)))
    head = _adapted_head(fit, moved, baseline)
    after = answer_in_blocks(head, sample, "target").probabilities
    if _collapses(before, after):
        return keep_baseline("adapting would put nearly every item in one class")
    reference = Reference.of_stages(rows, before, centred.logits(cosines).softmax(dim=1), after)
    uncentred = fit.classifier.cosines(fit.classifier.directions(points))
    baseline.target_readout.set(_readout(before, uncentred, fit, reference))
    head.target_readout.set(_readout(after, cosines, fit, reference))
    difference = "class mix differs" if same_look else "features differ"
    reason = f"Adapted: the target's {difference} from the source's."
    return Refinement(baseline, head, True, reason, _class_mix(after), reference)


def _sample_by_content(target: Tensor, seed: int) -> Tensor:
    """Rows whose contents, and their order, are the same however the target is ordered."""
    values = target.detach().float().contiguous().numpy()
    in_order = values.view(f"V{values[0].nbytes}")[:, 0].argsort()
    return torch.from_numpy(np.random.default_rng(seed).permutation(in_order)[:MOST_TARGET_ITEMS])


def _shows_classes(moved: TargetFit, fit: SourceFit) -> bool:
    """Either sign will do: with few items a class, neighbours say little."""
    usual = fit.held_out.cosines.amax(dim=1).median()  # NaN, so no sign, with one item a class.
    return moved.coherence >= _LEAST_COHERENCE or bool(moved.closeness >= _LEAST_CLOSENESS * usual)


def _collapses(before: Tensor, after: Tensor) -> bool:
    """A target of one class cannot be told from several that were all shifted onto it."""
    largest = after.argmax(dim=1).mode().values
    old, new = ((side.argmax(dim=1) == largest).float().mean() for side in (before, after))
    return bool(new > _COLLAPSED_SHARE and new - old > _COLLAPSING_GROWTH)


def _class_mix(probabilities: Tensor) -> Tensor:
    return temper(probabilities, _MIX_POWER).mean(dim=0)


def _readout(
    probabilities: Tensor, cosines: Tensor, fit: SourceFit, reference: Reference
) -> Readout:
    """Confidences that average to the estimated accuracy, and a flag that allows for the shift."""
    accuracy = reference.accuracy(probabilities.argmax(dim=1))
    threshold = familiarity_threshold(cosines, fit.held_out.cosines)
    return Readout(fit_power(probabilities, accuracy), threshold)


def _adapted_head(fit: SourceFit, moved: TargetFit, baseline: FeatureHead) -> FeatureHead:
    anchors, neighbours = moved.graph.links.others.shape
    head = FeatureHead(**baseline.settings() | {"anchors": anchors, "neighbours": neighbours})
    head.scaling.set(fit.scaling)
    head.source.set(moved.source)
    head.target.set(moved.target)
    head.source_readout.set(baseline.source_readout.get())
    head.memory.set(moved.memory)
    return head
