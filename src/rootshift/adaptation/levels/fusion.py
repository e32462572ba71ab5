"""Fitting the `levels` method."""

import itertools
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift import defaults
from rootshift.adaptation.levels.levels_head import LevelsHead
from rootshift.adaptation.levels.levels_settings import Levels
from rootshift.adaptation.levels.patches import LevelFeatures, split_features
from rootshift.adaptation.levels.svm import Affine, adapted_pairs, linear_svm
from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine.feature_head import FeatureHead
from rootshift.adaptation.refine.frozen_methods import fit_refined, fit_source_only, refine_problem
from rootshift.adaptation.refine.refinement import Refinement
from rootshift.adaptation.training.network import train_on_source
from rootshift.domainness.domain_network import fine_tune_on_domains
from rootshift.domainness.evidence import train_scorer
from rootshift.domainness.local_features import LocalFeatures
from rootshift.encoders.encoder import Encoder
from rootshift.isolation import seeded

_REFINED_WIDTH = 256
_FINETUNING_STEPS = 400
_PAIR_NAMES = {
    "plain": "left plain",
    "dam": "adapted by the Domain Adaptation Machine",
    "refine": "adapted by refine",
}


def fit_levels(problem: Problem, frozen: Refinement, levels: Levels, domain: Encoder) -> Fit:
    is_blind = any(not (expert.is_near or expert.sees_classes) for expert in frozen.experts)
    if levels.pairs == "refine" and is_blind:
        reason = (
            "Kept the source-only model: the backbone sees a large shift and no clear classes, so "
            "its patches would mislead too. The default method tries other kinds of features."
        )
        return replace(fit_source_only(problem, frozen), reason=reason)
    finetuned = finetune_on_source(problem) if levels.whole == "finetuned" else None
    extractor = level_extractor(problem, levels, domain, finetuned)
    features = problem.features_from(extractor)
    return replace(
        fit_refined(problem, frozen),
        extractor=extractor,
        head=fit_levels_head(problem, *features, levels.pairs),
        features=features,
        adapted=True,
        reason=f"Fused the whole image with nine pairs of levels, {_PAIR_NAMES[levels.pairs]}.",
    )


def finetune_on_source(problem: Problem) -> Encoder:
    problem.require_encoder("levels")
    return train_on_source(
        problem, "last" if problem.engine.runtime.is_cpu else "all", _FINETUNING_STEPS
    )


def level_extractor(
    problem: Problem, levels: Levels, domain: Encoder, finetuned: Encoder | None = None
) -> LevelFeatures:
    """Learn where the domain shows, on a sample of each side."""
    backbone, runtime, seed = (
        problem.require_encoder("levels"),
        problem.engine.runtime,
        problem.seed,
    )
    source, target = (
        side.collection.sample(defaults.SAMPLE, seed=seed)
        for side in (problem.source, problem.target)
    )
    scorer = None
    if levels.maps == "occlusion":
        domain = fine_tune_on_domains(domain, source.items, target.items, runtime, seed=seed)
    else:
        local = [
            problem.engine.read(side, LocalFeatures(domain)).features for side in (source, target)
        ]
        sides = np.split(np.arange(len(source) + len(target)), [len(source)])
        scorer = train_scorer(torch.cat(local), sides, runtime, seed).cpu()
    return LevelFeatures(levels, backbone, domain, scorer, finetuned, seed=seed)


def fit_levels_head(
    problem: Problem, source: Tensor, target: Tensor, pairs: defaults.Pairs
) -> LevelsHead:
    device, width = problem.engine.runtime.device, problem.source.features.shape[1]
    source_whole, source_levels = split_features(source.to(device), width)
    target_whole, target_levels = split_features(target.to(device), width)
    pair_heads: list[FeatureHead] = []
    maps: list[Affine] = []
    if pairs == "refine":
        for source_level, target_level in itertools.product(source_levels, target_levels):
            maps.append(projection := _principal_axes(source_level, target_level, problem.seed))
            projected = projection(source_level).cpu(), projection(target_level).cpu()
            pair_heads.append(refine_problem(problem.with_features(*projected)).head)
    else:
        svms = [linear_svm(level, problem.source.labels) for level in source_levels]
        plain = [svm for svm in svms for _ in target_levels]
        maps = adapted_pairs(svms, target_levels) if pairs == "dam" else plain
    whole_svm = linear_svm(F.normalize(source_whole, dim=1), problem.source.labels)
    whole_head = refine_problem(problem.with_features(source_whole.cpu(), target_whole.cpu())).head
    head = LevelsHead(
        whole_shape=list(whole_svm.weight.shape),
        pair_shape=list(maps[0].weight.shape),
        whole_head=whole_head.settings(),
        pair_heads=[pair_head.settings() for pair_head in pair_heads],
    )
    head.whole_weight, head.whole_bias = whole_svm
    head.pair_weights, head.pair_biases = map(torch.stack, zip(*maps, strict=True))
    head.whole_head, head.pair_heads = whole_head, torch.nn.ModuleList(pair_heads)
    return head.cpu().eval()


def _principal_axes(source: Tensor, target: Tensor, seed: int) -> Affine:
    both = torch.cat([source, target])
    with seeded(seed, both.device):
        axes = torch.pca_lowrank(both, q=min(_REFINED_WIDTH, *both.shape))[2]
    return Affine(axes, -both.mean(dim=0) @ axes)
