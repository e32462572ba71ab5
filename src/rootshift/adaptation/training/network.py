"""The `network` method: the retrieval paper's end-to-end network."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine.frozen_methods import fit_refined, refine_problem
from rootshift.adaptation.refine.refinement import Refinement
from rootshift.adaptation.training.batches import Batches, batches_for, feasible
from rootshift.adaptation.training.losses import (
    Adversarial,
    CenterLoss,
    CrossEntropy,
    Distillation,
    NuclearNorm,
)
from rootshift.adaptation.training.network_head import WIDTH, NetworkHead
from rootshift.adaptation.training.teacher import teacher_beliefs
from rootshift.adaptation.training.trainer import Learner, Trainer
from rootshift.adaptation.training.training_settings import Schedule, Training
from rootshift.defaults import Part
from rootshift.encoders.backbones import LENET
from rootshift.encoders.encoder import Encoder
from rootshift.isolation import seeded
from rootshift.learning.loop import Diverged

SOURCE_ONLY: dict[str, Any] = {
    "adversary": "none",
    "source_center": 0,
    "target_center": 0,
    "nuclear": 0,
}

_PAPER_DIGITS = Schedule(
    train="all", steps=6000, batch_size=64, optimiser="sgd", backbone_rate=0.01, head_rate=0.01
)
_PAPER_PHOTOS = replace(_PAPER_DIGITS, steps=3500, batch_size=32, backbone_rate=0.001)
_PAPER_SHAPES = replace(
    _PAPER_PHOTOS, steps=2000, batch_size=8, backbone_rate=0.0001, head_rate=0.001
)
_HEAD_ONLY = replace(_PAPER_DIGITS, train="head", steps=1000)
# Transformers lose their pretrained features at the rates that suit convolutions.
_TRANSFORMER_RATES: dict[str, Any] = {
    "optimiser": "adamw",
    "backbone_rate": 3e-6,
    "head_rate": 1e-3,
}
_FAMILIAR_SHARE = 0.995
_STEPS_TO_LEARN = 100
_WARM_UP_DIVISOR = 4


class NetworkRun(NamedTuple):
    trainer: Trainer
    encoder: Encoder | None
    head: NetworkHead


def fit_network(problem: Problem, frozen: Refinement, training: Training) -> Fit:
    trainer, encoder, head = train_network(problem, training, teacher=frozen)
    schedule, refinements = trainer.schedule, [frozen]
    if encoder and schedule.train != "head":
        problem = problem.with_encoder(encoder)
        refinements.append(refine_problem(problem))
    head.familiarity = refinements[-1].baseline.familiarity
    return replace(
        fit_refined(problem, frozen),
        head=head,
        adapted=training.uses_target,
        reason=f"Trained {schedule.trained_part} for {schedule.steps:,} steps "
        f"on {'both collections' if training.uses_target else 'the source alone'}.",
        references=tuple(refinement.reference for refinement in refinements),
        notes=tuple(trainer.batches.notes),
    )


def train_network(problem: Problem, training: Training, teacher: Refinement | None) -> NetworkRun:
    """The default preset needs a `teacher`, if any of its loss terms uses the target."""
    trainer, _, head = run = network_trainer(problem, training, teacher)
    trainer.run(identity=training)
    source = trainer.features("source")
    trainer.learner.cpu()
    _describe_source(head.eval(), source, trainer.batches, trainer.schedule)
    return run


def network_trainer(problem: Problem, training: Training, teacher: Refinement | None) -> NetworkRun:
    has_views = problem.source.collection.holds_shapes
    schedule = _schedule(problem, training, has_views=has_views)
    trained = None
    if schedule.train != "head":
        trained = copy.deepcopy(problem.untrained or problem.encoder)
    if trained and has_views:
        trained.spec = replace(trained.spec, stages_per_view=_view_pooling_stage(trained))
    encoder = trained or problem.encoder
    width = (trained.probe() if trained else problem.source.features).shape[1]
    schedule = feasible(schedule, encoder)
    batches = batches_for(problem, encoder, schedule)
    with seeded(problem.seed):
        head = NetworkHead(features=width, classes=problem.class_count)
        terms = _terms(problem, training, teacher)
    learner = Learner(trained, batches.start, head.bottleneck)
    return NetworkRun(Trainer(problem, learner, terms, batches, schedule), encoder, head)


def with_usable_features(problem: Problem, training: Training) -> Problem:
    """Give a backbone that is not pretrained a short run on the source alone.

    The class mix, the source-only baseline and the estimate need features that mean something.
    """
    if not is_untrained(problem.encoder):
        return problem
    steps = _PAPER_DIGITS.overridden_by(training).steps // _WARM_UP_DIVISOR + 1
    return replace(
        problem.with_encoder(train_on_source(problem, "all", steps)), untrained=problem.encoder
    )


def train_on_source(problem: Problem, part: Part, steps: int) -> Encoder:
    training = Training(train=part, steps=steps, **SOURCE_ONLY)
    return cast(Encoder, train_network(problem, training, teacher=None).encoder)


def is_untrained(encoder: Encoder | None) -> bool:
    return encoder is not None and encoder.spec.architecture == LENET


def _schedule(problem: Problem, training: Training, *, has_views: bool) -> Schedule:
    encoder = problem.encoder
    if encoder is None:
        return replace(_HEAD_ONLY.overridden_by(training), train="head")
    if is_untrained(encoder):
        return _PAPER_DIGITS.overridden_by(training)
    paper = _PAPER_SHAPES if has_views else _PAPER_PHOTOS
    if training.preset == "paper":
        return paper.overridden_by(training)
    if training.train in (None, "head"):
        return _HEAD_ONLY.overridden_by(training)
    schedule = replace(paper, steps=500) if problem.engine.runtime.is_cpu else paper
    if not encoder.has_batch_norm:
        schedule = replace(schedule, **_TRANSFORMER_RATES)
    return schedule.overridden_by(training)


def _view_pooling_stage(encoder: Encoder) -> int:
    """Views meet before the fully connected layers, or else before the last block."""
    weighted = encoder.weighted_stages
    convolutional = [
        index
        for index in weighted
        if any(isinstance(module, nn.Conv2d) for module in encoder.stages[index].modules())
    ]
    if len(convolutional) > 1 and convolutional[-1] != weighted[-1]:
        return convolutional[-1] + 1
    return weighted[-1] if len(weighted) > 1 else len(encoder.stages)


def _terms(problem: Problem, training: Training, teacher: Refinement | None) -> list[nn.Module]:
    classes = problem.class_count
    mix, importance = torch.full((classes,), 1 / classes), torch.ones(classes)
    terms: list[nn.Module] = [CrossEntropy()]
    if teacher and training.uses_target and training.preset != "paper":
        beliefs = teacher_beliefs(teacher, problem.target.features)
        terms.append(Distillation(beliefs, fades=True))
        mix = teacher.class_mix.float()
        importance = mix / (problem.source.labels.bincount() / len(problem.source.labels))
    if training.adversary != "none":
        terms.append(Adversarial(WIDTH, importance, conditional=training.adversary == "cdan"))
    if training.source_center or training.target_center:
        terms.append(
            CenterLoss(WIDTH, classes, source=training.source_center, target=training.target_center)
        )
    if training.nuclear:
        terms.append(NuclearNorm(mix, weight=training.nuclear))
    return terms


@torch.no_grad()
def _describe_source(
    head: NetworkHead, source: Tensor, batches: Batches, schedule: Schedule
) -> None:
    """Record where the source lies, after checking that the network has learned it at all."""
    embedding, logits = head.bottleneck(source)
    labels = batches.labels.cpu()
    has_collapsed = schedule.steps >= _STEPS_TO_LEARN and len(logits.argmax(dim=1).unique()) == 1
    if has_collapsed or not logits.isfinite().all():
        raise Diverged("the network gives every item the same class")
    members = F.one_hot(labels, logits.shape[1]).T.float()
    head.centres = members @ embedding / members.sum(dim=1, keepdim=True).clamp(min=1)
    head.reach = head.distance_to_centres(embedding).quantile(_FAMILIAR_SHARE)
