"""The `network` method: the retrieval paper's end-to-end network."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift import defaults
from rootshift.adaptation.experts.ensemble import fit_experts, fit_without_pretraining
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
    SelfTraining,
)
from rootshift.adaptation.training.network_head import WIDTH, NetworkHead
from rootshift.adaptation.training.schedules import is_untrained, network_schedule
from rootshift.adaptation.training.teacher import teacher_beliefs
from rootshift.adaptation.training.trainer import Learner, Trainer
from rootshift.adaptation.training.training_settings import Schedule, Training
from rootshift.data.collection import Collection
from rootshift.defaults import Part, Preset
from rootshift.encoders.encoder import Encoder, mean_and_maximum
from rootshift.engine.engine import Engine
from rootshift.isolation import seeded
from rootshift.learning.loop import Diverged

SOURCE_ONLY: dict[str, Any] = {
    "adversary": "none",
    "source_center": 0,
    "target_center": 0,
    "nuclear": 0,
}

_FAMILIAR_SHARE = 0.995
_ABSENT_BELOW = 1 / 3  # Of an equal share.
_MOST_LOST_SHARE = 0.3
_STEPS_TO_LEARN = 100
_WARM_UP_DIVISOR = 3


class NetworkRun(NamedTuple):
    trainer: Trainer
    encoder: Encoder | None
    head: NetworkHead


def read_for_network(
    source: Collection,
    target: Collection,
    encoder: Encoder | None,
    engine: Engine,
    seed: int,
    training: Training,
) -> Problem:
    """A backbone that is not pretrained first gets a short run on the source alone.

    The class mix, the source-only baseline and the estimate need features that mean something.
    """
    if encoder and is_untrained(encoder):
        encoder = encoder.with_spec(standardises=training.preset != "paper")
        problem = Problem.read(source, target, encoder, engine, seed)
        steps = network_schedule(problem, training).steps // _WARM_UP_DIVISOR + 1
        warmed_up = train_on_source(problem, "all", steps, preset=training.preset)
        return replace(problem.with_encoder(warmed_up), untrained=encoder)
    if not (encoder and source.holds_shapes):
        return Problem.read(source, target, encoder, engine, seed)
    # Training needs each view's features, and this leaves them in the cache.
    problem = Problem.read(source, target, _by_view(encoder), engine, seed)
    views = (side.unflatten(1, (defaults.VIEWS, -1)) for side in problem.features)
    return replace(problem.with_features(*map(mean_and_maximum, views)), encoder=encoder)


def fit_network(
    problem: Problem, frozen: Refinement, training: Training, *, with_experts: bool
) -> Fit:
    teacher = network_teacher(problem, frozen, training, with_experts=with_experts)
    trainer, encoder, head = train_network(problem, training, teacher)
    schedule, own, features = trainer.schedule, frozen, problem.features
    if encoder is not None and encoder is not problem.encoder:
        features = problem.features_from(encoder)
    if schedule.train != "head":
        own = refine_problem(problem.with_features(*map(head.pooled, features)))
    head.familiarity = own.baseline.familiarity
    # Features that have learned the source put any image near some class, so they prove nothing.
    is_reliable = teacher.reference.reliable and not is_untrained(problem.encoder)
    return replace(
        teacher,
        extractor=encoder,
        head=head,
        features=features,
        adapted=training.uses_target,
        reason=f"Trained {schedule.trained_part} for {schedule.steps:,} steps "
        f"on {'both collections' if training.uses_target else 'the source alone'}.",
        experts={},
        reference=replace(teacher.reference, reliable=is_reliable),
        notes=tuple(trainer.batches.notes),
    )


def network_teacher(
    problem: Problem, frozen: Refinement, training: Training, *, with_experts: bool = False
) -> Fit:
    """What the default preset learns from at first, and what any run's accuracy is judged by."""
    if training.uses_target and network_schedule(problem, training).distorts:
        return fit_without_pretraining(problem, frozen)
    is_taught = training.uses_target and training.preset != "paper"
    return (fit_experts if with_experts and is_taught else fit_refined)(problem, frozen)


def train_network(problem: Problem, training: Training, teacher: Fit | None) -> NetworkRun:
    """The default preset needs a `teacher`, if any of its loss terms uses the target."""
    trainer, _, head = run = network_trainer(problem, training, teacher)
    trainer.run(identity=training)
    source = trainer.source_features()
    trainer.learner.cpu()
    _describe_source(head.eval(), source, trainer.batches, trainer.schedule)
    return run


def network_trainer(problem: Problem, training: Training, teacher: Fit | None) -> NetworkRun:
    schedule = feasible(network_schedule(problem, training), problem.encoder)
    encoder, width = _encoder_to_train(problem, training, schedule)
    by_view = bool(encoder and encoder.spec.kept_views)
    batches = batches_for(problem, encoder, schedule)
    with seeded(problem.seed):
        head = NetworkHead(
            features=width // defaults.VIEWS if by_view else width,
            classes=problem.class_count,
            by_view=by_view,
            ranks_by_class=training.preset != "paper",
        )
        terms = _terms(problem, training, teacher)
    if schedule.distorts and training.uses_target:
        terms.append(SelfTraining())
    learner = Learner(None if schedule.train == "head" else encoder, batches.start, head.bottleneck)
    return NetworkRun(Trainer(problem, learner, terms, batches, schedule), encoder, head)


def train_on_source(
    problem: Problem, part: Part, steps: int, *, preset: Preset = "default"
) -> Encoder:
    training = Training(preset=preset, train=part, steps=steps, **SOURCE_ONLY)
    trained = cast(Encoder, train_network(problem, training, teacher=None).encoder)
    return trained.with_spec(kept_views=None)


def _encoder_to_train(
    problem: Problem, training: Training, schedule: Schedule
) -> tuple[Encoder | None, int]:
    """With the width of its features."""
    encoder, has_views = problem.encoder, problem.source.collection.holds_shapes
    if encoder is None or (schedule.train == "head" and not has_views):
        return encoder, problem.source.features.shape[1]
    if schedule.train != "head":
        is_restart = problem.untrained is not None and training.preset == "paper"
        encoder = copy.deepcopy(cast(Encoder, problem.untrained) if is_restart else encoder)
    if has_views and schedule.train != "head" and encoder.first_dense_stage:
        encoder = encoder.with_spec(stages_per_view=encoder.first_dense_stage)
    elif has_views:
        encoder = _by_view(encoder)
    return encoder, encoder.probe().shape[1]


def _by_view(encoder: Encoder) -> Encoder:
    return encoder.with_spec(kept_views=defaults.VIEWS)


def _terms(problem: Problem, training: Training, teacher: Fit | None) -> list[nn.Module]:
    classes = problem.class_count
    mix, importance = torch.full((classes,), 1 / classes), torch.ones(classes)
    terms: list[nn.Module] = [CrossEntropy()]
    if teacher and training.uses_target and training.preset != "paper" and _helps(teacher, problem):
        terms.append(Distillation(teacher_beliefs(teacher), fades=True))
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


def _helps(teacher: Fit, problem: Problem) -> bool:
    """From a shape's pooled views, `refine` often loses a class or two that the network can find.

    So there it teaches only if many classes seem absent, when aiming at equal classes would harm.
    """
    seems_absent = teacher.class_mix * problem.class_count < _ABSENT_BELOW
    is_partial = int(seems_absent.sum()) > _MOST_LOST_SHARE * problem.class_count
    return is_partial or not problem.source.collection.holds_shapes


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
