"""The `network` method's schedule for each kind of backbone, data and device."""

from dataclasses import replace
from typing import Any

from rootshift.adaptation.problem import Problem
from rootshift.adaptation.training.training_settings import Schedule, Training
from rootshift.encoders.backbones import LENET
from rootshift.encoders.encoder import Encoder

_PAPER_DIGITS = Schedule(
    train="all", steps=6000, batch_size=64, optimiser="sgd", backbone_rate=0.01, head_rate=0.01
)
_PAPER_PHOTOS = replace(_PAPER_DIGITS, steps=3500, batch_size=32, backbone_rate=0.001)
_PAPER_SHAPES = replace(
    _PAPER_PHOTOS, steps=2000, batch_size=8, backbone_rate=0.0001, head_rate=0.001
)
_HEAD_ONLY = replace(_PAPER_DIGITS, train="head", steps=1000)
_FROM_SCRATCH = replace(
    _PAPER_DIGITS, steps=3000, optimiser="adamw", backbone_rate=4e-3, head_rate=4e-3, distorts=True
)
_SHAPES_HEAD = replace(_HEAD_ONLY, batch_size=32, views=6)
_SHAPES = replace(_PAPER_PHOTOS, steps=1000, batch_size=16, last_blocks=1, views=4)
_STEPS_ON_CPU = 500
_LARGE_TARGET = 10_000
# Transformers lose their pretrained features at the rates that suit convolutions.
_TRANSFORMER_RATES: dict[str, Any] = {
    "optimiser": "adamw",
    "backbone_rate": 3e-6,
    "head_rate": 1e-3,
}


def is_untrained(encoder: Encoder | None) -> bool:
    return encoder is not None and encoder.spec.architecture == LENET


def network_schedule(problem: Problem, training: Training) -> Schedule:
    encoder, is_paper = problem.encoder, training.preset == "paper"
    if encoder is None:
        return replace(_HEAD_ONLY.overridden_by(training), train="head")
    has_views = problem.source.collection.holds_shapes
    if is_untrained(encoder):
        schedule = _PAPER_DIGITS if is_paper or has_views else _FROM_SCRATCH
        if len(problem.target) > _LARGE_TARGET:  # The shorter run sees each item too seldom.
            schedule = replace(schedule, steps=_PAPER_DIGITS.steps)
        return schedule.overridden_by(training)
    trains_backbone = training.train != "head" and (is_paper or training.train is not None)
    if is_paper and not has_views:
        schedule = _PAPER_PHOTOS
    elif not trains_backbone:
        schedule = _SHAPES_HEAD if has_views else _HEAD_ONLY
    elif is_paper and encoder.first_dense_stage:
        schedule = _PAPER_SHAPES
    else:
        schedule = _SHAPES if has_views else _PAPER_PHOTOS
        if problem.engine.runtime.is_cpu:
            schedule = replace(schedule, steps=_STEPS_ON_CPU)
        if not encoder.has_batch_norm:
            schedule = replace(schedule, **_TRANSFORMER_RATES)
    return schedule.overridden_by(training)
