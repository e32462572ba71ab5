"""Adding other experts to the backbone, and keeping only those that earn a weight."""

from dataclasses import replace

import torch

from rootshift import defaults
from rootshift.adaptation.experts.small_network import train_small_network
from rootshift.adaptation.problem import FeaturePair, Fit, Problem
from rootshift.adaptation.refine.frozen_methods import fit_refined
from rootshift.adaptation.refine.refinement import Refinement, refine_jointly
from rootshift.adaptation.refine.source_fit import fit_source
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.descriptors import Descriptor, GradientHistograms, Textures
from rootshift.encoders.encoder import Concatenation, Extractor

TITLES = {
    "backbone": "DINOv2",
    "textures": "ResNet textures",
    "gradients": "gradient histograms",
    "small_network": "a small network trained on distorted source images",
}
_FEWEST_A_CLASS = 10  # On average. With fewer, a network trained from scratch learns nothing.


def fit_experts(problem: Problem, frozen: Refinement) -> Fit:
    return fit_with_helpers(problem, frozen, helpers_for(frozen))


def fit_without_pretraining(problem: Problem, frozen: Refinement) -> Fit:
    """For a backbone that has learned the source alone, with the helpers that need no download."""
    helpers = ["gradients", "small_network"] if _can_train(frozen) else ["gradients"]
    return fit_with_helpers(problem, frozen, helpers, is_backbone_trained=True)


def fit_with_helpers(
    problem: Problem, frozen: Refinement, helpers: list[str], *, is_backbone_trained: bool = False
) -> Fit:
    if not (helpers and frozen.experts):
        return _backbone_alone(problem, frozen)
    backbone, groups = frozen.experts[0], torch.from_numpy(problem.source.groups)
    descriptors = {name: build_descriptor(name, problem) for name in helpers}
    features = expert_features(problem, descriptors)
    fits = [
        fit_source(source, problem.source.labels, groups=groups, seed=problem.seed)
        for source, _ in features[1:]
    ]
    joint = refine_jointly(
        [backbone.source, *fits],
        [target for _, target in features],
        seed=problem.seed,
        trained=[0] * is_backbone_trained + [len(helpers)] * ("small_network" in helpers),
    )
    if not joint.adapted:
        return _backbone_alone(problem, joint)

    extractors: dict[str, Extractor] = {"backbone": problem.require_encoder("refine")}
    extractors |= descriptors
    weights = {name: w for name, w in zip(extractors, joint.weights, strict=True) if w}
    parts = dict([*extractors.items()][index] for index in joint.inputs)
    sources, targets = zip(*(features[index] for index in joint.inputs), strict=True)
    return replace(
        fit_refined(problem, joint),
        extractor=Concatenation(parts, [part.shape[1] for part in sources]),
        features=(torch.cat(sources, dim=1), torch.cat(targets, dim=1)),
        reason=_what_was_used(weights, is_near=backbone.is_near),
        experts=weights,
    )


def helpers_for(frozen: Refinement) -> list[str]:
    """The descriptors that are worth their time, given how the backbone sees the target."""
    if not frozen.experts:
        return []
    backbone = frozen.experts[0]
    if backbone.is_near and backbone.sees_classes:
        return []
    if backbone.is_near or not _can_train(frozen):
        return ["textures", "gradients"]
    return ["textures", "gradients", "small_network"]


def _can_train(frozen: Refinement) -> bool:
    return any(expert.source.counts.mean() >= _FEWEST_A_CLASS for expert in frozen.experts)


def build_descriptor(name: str, problem: Problem) -> Descriptor:
    preprocessing = problem.require_encoder("refine").preprocessing

    def textures() -> Textures:
        return Textures(preprocessing, build_encoder(defaults.TEXTURE_BACKBONE, size=Textures.SIZE))

    if name == "textures":
        return problem.engine.keep((name, preprocessing), textures)
    if name == "gradients":
        return GradientHistograms(preprocessing)
    return train_small_network(problem, preprocessing)


def expert_features(problem: Problem, descriptors: dict[str, Descriptor]) -> list[FeaturePair]:
    """The backbone's, and then each descriptor's."""
    together = Concatenation(descriptors, [part.width for part in descriptors.values()])
    source, target = (side.split(together.widths, 1) for side in problem.features_from(together))
    return [problem.features, *zip(source, target, strict=True)]


def _backbone_alone(problem: Problem, refinement: Refinement) -> Fit:
    fit = replace(fit_refined(problem, refinement), experts={"backbone": 1.0})
    reason = "Adapted with DINOv2 alone: it sees a small shift, so nothing else was tried."
    return replace(fit, reason=reason) if fit.adapted else fit


def _what_was_used(weights: dict[str, float], *, is_near: bool) -> str:
    heaviest = sorted(weights, key=lambda name: -weights[name])
    *first, last = (f"{TITLES[name]} ({weights[name]:.0%})" for name in heaviest)
    doubt = "does not see clear classes in the target" if is_near else "sees a large shift"
    return (
        f"Adapted with {', '.join(first) + ' and ' if first else ''}{last}. DINOv2 {doubt}, so "
        "other kinds of features were tried, and weighted by how well similar images agree."
    )
