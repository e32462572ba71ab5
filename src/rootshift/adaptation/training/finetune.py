"""The `finetune` method: train the backbone under the default method's model, then refine again.

The teacher labels each target item as it is, and the network must agree on degraded copies
with patches missing. A nuclear norm at the estimated class mix keeps classes from merging.
"""

import copy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.adaptation.experts.ensemble import fit_with_helpers, helpers_for
from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine.frozen_methods import refine_problem
from rootshift.adaptation.refine.refinement import Refinement
from rootshift.adaptation.training.batches import batches_for, feasible
from rootshift.adaptation.training.losses import CrossEntropy, Distillation, NuclearNorm
from rootshift.adaptation.training.teacher import teacher_beliefs
from rootshift.adaptation.training.trainer import Learner, Trainer
from rootshift.adaptation.training.training_settings import WEIGHT_NAMES, Schedule, Training
from rootshift.encoders.encoder import Encoder
from rootshift.errors import RootshiftError

_ON_ACCELERATOR = Schedule(
    train="all", steps=600, batch_size=32, optimiser="adamw", backbone_rate=1e-5, head_rate=1e-3
)
_ON_CPU = replace(
    _ON_ACCELERATOR, train="last", steps=200, batch_size=16, backbone_rate=3e-5, degrades=True
)
# A transformer's last block is computed for one token, which leaves time for large batches.
_LAST_BLOCK = replace(_ON_CPU, last_blocks=1, batch_size=64, backbone_rate=2e-4)
_CONVOLUTIONAL_RATE_FACTOR = 10
_NUCLEAR_WEIGHT = 1.28  # For each item of a batch.
# Dropping patches is an augmentation, and saves work.
_PATCH_SHARES = {"last": 0.25, "all": 0.5}
_LOGIT_SCALE = 16.0


class _CosineClassifier(nn.Module):
    """No layer of its own stands between it and the features, so it is they that must improve."""

    def __init__(self, centres: Tensor, mean: Tensor) -> None:
        super().__init__()
        self.directions = nn.Parameter(F.normalize(centres - mean, dim=1))
        self.mean = nn.Parameter(mean.clone())

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        unit = F.normalize(F.normalize(features, dim=1) - self.mean, dim=1)
        return unit, _LOGIT_SCALE * unit @ F.normalize(self.directions, dim=1).T


def fit_finetune(
    problem: Problem, frozen: Refinement, training: Training, *, with_experts: bool
) -> Fit:
    of_network = {name: getattr(Training, name) for name in ("preset", "adversary", *WEIGHT_NAMES)}
    if replace(training, **of_network) != training:
        raise RootshiftError(f"these settings are for network alone: {', '.join(of_network)}")
    encoder = copy.deepcopy(problem.require_encoder("finetune"))
    schedule = feasible(_schedule(problem, encoder, training), encoder)
    if schedule.train == "head":
        raise RootshiftError("finetune trains the backbone; for the head alone, use refine")
    helpers = helpers_for(frozen) if with_experts else []
    teacher = fit_with_helpers(problem, frozen, helpers)
    batches = batches_for(problem, encoder, schedule)
    distillation = Distillation(teacher_beliefs(teacher))
    nuclear = NuclearNorm(teacher.class_mix.float(), weight=_NUCLEAR_WEIGHT / schedule.batch_size)
    classifier = _initial_classifier(problem, distillation.beliefs)
    learner = Learner(
        encoder,
        batches.start,
        classifier,
        patch_share=_PATCH_SHARES[schedule.train],
        keeps_statistics=True,
    )
    trainer = Trainer(problem, learner, [CrossEntropy(), distillation, nuclear], batches, schedule)
    trainer.run(identity="finetune")
    learner.cpu()
    trained = problem.with_encoder(encoder)
    fit = fit_with_helpers(trained, refine_problem(trained), helpers)
    return replace(
        fit,
        adapted=True,
        experts=fit.experts if with_experts else {},
        reason=f"Trained {schedule.trained_part} for {schedule.steps:,} steps, then refined.",
        # The trained features agree with the teacher's labels, right or wrong, so are no witness.
        reference=teacher.reference,
        notes=tuple(batches.notes),
    )


def _schedule(problem: Problem, encoder: Encoder, training: Training) -> Schedule:
    schedule = _ON_CPU if problem.engine.runtime.is_cpu else _ON_ACCELERATOR
    if encoder.has_batch_norm:
        rate = schedule.backbone_rate * _CONVOLUTIONAL_RATE_FACTOR
        schedule = replace(schedule, backbone_rate=rate)
    elif encoder.has_patch_tokens and (training.train or schedule.train) == "last":
        schedule = _LAST_BLOCK
    return schedule.overridden_by(training)


def _initial_classifier(problem: Problem, beliefs: Tensor) -> _CosineClassifier:
    """Start at the class means, so that early gradients do not undo the pretrained features."""
    features = F.normalize(torch.cat([problem.source.features, problem.target.features]), dim=1)
    members = torch.cat([F.one_hot(problem.source.labels).float(), beliefs]).T
    return _CosineClassifier(
        members @ features / members.sum(dim=1, keepdim=True), features.mean(0)
    )
