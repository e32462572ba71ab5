"""Reading the other experts' features, and keeping only the experts that earn a weight."""

import torch
from torch import Tensor

from rootshift import defaults
from rootshift.adaptation.evidence import Expert
from rootshift.adaptation.experts.small_network import train_small_network
from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine import Refinement, refine_jointly
from rootshift.adaptation.source_fit import fit_source
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.descriptors import Descriptor, GradientHistograms, Textures
from rootshift.encoders.encoder import Concatenation, Extractor
from rootshift.encoders.extraction import Extracted, extract

TITLES = {
    "backbone": "DINOv2",
    "textures": "ResNet textures",
    "gradients": "gradient histograms",
    "small_network": "a small network trained on distorted source images",
}
_ENOUGH_SUPPORT = 0.5
_FEWEST_A_CLASS = 10  # On average. With fewer, a network trained from scratch learns nothing.


def fit_experts(problem: Problem) -> Fit:
    encoder, alone = problem.require_encoder("refine"), problem.refinement
    if not alone.experts:
        return _backbone_alone(problem, alone)
    backbone = alone.experts[0]
    if not (helpers := helpers_needed(backbone)):
        return _backbone_alone(problem, alone)

    descriptors = {name: build_descriptor(name, problem) for name in helpers}
    source, target = (
        expert_features(side, descriptors, problem) for side in (problem.source, problem.target)
    )
    trained = len(helpers) if "small_network" in helpers else None
    fits = [
        fit_source(part, problem.labels, groups=problem.groups, seed=problem.seed)
        for part in source[1:]
    ]
    refinement = refine_jointly(
        [backbone.source, *fits], target, seed=problem.seed, trained=trained
    )
    if not refinement.adapted:
        return _backbone_alone(problem, refinement)

    extractors: list[tuple[str, Extractor]] = [("backbone", encoder), *descriptors.items()]
    weights = {name: w for (name, _), w in zip(extractors, refinement.weights, strict=True) if w}
    kept = refinement.inputs
    parts, widths = dict(extractors[at] for at in kept), [source[at].shape[1] for at in kept]
    sides = [torch.cat([side[at] for at in kept], dim=1) for side in (source, target)]
    return Fit(
        Concatenation(parts, widths),
        refinement.head,
        True,
        _what_was_used(weights, is_near=backbone.is_near),
        features=(sides[0], sides[1]),
        refinement=refinement,
        experts=weights,
    )


def helpers_needed(backbone: Expert) -> list[str]:
    """The descriptors that are worth their time, given how the backbone sees the target."""
    if backbone.is_near and backbone.support(backbone.guesses) >= _ENOUGH_SUPPORT:
        return []
    if backbone.is_near or backbone.source.counts.mean() < _FEWEST_A_CLASS:
        return ["textures", "gradients"]
    return ["textures", "gradients", "small_network"]


def build_descriptor(name: str, problem: Problem) -> Descriptor:
    reading = problem.require_encoder("refine").reading
    if name == "textures":
        return Textures(reading, build_encoder(defaults.TEXTURE_BACKBONE, size=Textures.SIZE))
    if name == "gradients":
        return GradientHistograms(reading)
    return train_small_network(problem, reading)


def expert_features(
    side: Extracted, descriptors: dict[str, Descriptor], problem: Problem
) -> list[Tensor]:
    """The backbone's, and then each descriptor's."""
    together = Concatenation(descriptors, [part.width for part in descriptors.values()])
    found = extract(side.collection, together, problem.runtime).features
    return [side.features, *found.split(together.widths, dim=1)]


def _backbone_alone(problem: Problem, refinement: Refinement) -> Fit:
    reason = "Adapted with DINOv2 alone: it sees a small shift, so no other expert was tried."
    return Fit(
        problem.encoder,
        refinement.head,
        refinement.adapted,
        reason if refinement.adapted else refinement.reason,
        refinement=refinement,
        experts={"backbone": 1.0},
    )


def _what_was_used(weights: dict[str, float], *, is_near: bool) -> str:
    heaviest = sorted(weights, key=lambda name: -weights[name])
    *first, last = (f"{TITLES[name]} ({weights[name]:.0%})" for name in heaviest)
    doubt = "does not see clear classes in the target" if is_near else "sees a large shift"
    return (
        f"Adapted with {', '.join(first) + ' and ' if first else ''}{last}: DINOv2 {doubt}, so "
        "each expert was weighted by how well similar images agree with its predictions."
    )
