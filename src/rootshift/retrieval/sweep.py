"""How the `network` method's three loss weights affect retrieval."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rootshift.adaptation.models.model import Model
from rootshift.adaptation.problem import Problem
from rootshift.adaptation.refine.frozen_methods import refine_problem
from rootshift.adaptation.training.network import network_teacher, train_network
from rootshift.adaptation.training.training_settings import WEIGHT_NAMES, Training
from rootshift.cache import cache_key
from rootshift.data.collection import Skipped
from rootshift.engine.domain import Domain
from rootshift.errors import RootshiftError
from rootshift.progress import progress_bar
from rootshift.results import Result
from rootshift.retrieval.evaluation import evaluate_model


@dataclass(frozen=True)
class Trial:
    source_center: float
    target_center: float
    nuclear: float
    map: float
    first_tier: float
    accuracy: float


@dataclass(frozen=True)
class Sweep(Result):
    best: Trial
    trials: tuple[Trial, ...]
    base: dict[str, float]  # The weights that stay fixed while another one varies.
    varied: tuple[str, ...]
    is_grid: bool
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]

    @property
    def headline(self) -> str:
        weights = ", ".join(f"{name} {getattr(self.best, name):g}" for name in WEIGHT_NAMES)
        return (
            f"The best of {len(self.trials)} settings has MAP {self.best.map:.3f}: {weights}. "
            "A setting chosen this way has used the queries' labels, so that figure is "
            "optimistic and no longer label-free."
        )

    def rows(self) -> list[dict[str, Any]]:
        return [vars(trial).copy() for trial in self.trials]


def plan_sweep(
    training: Training, weights: Sequence[str], values: Sequence[float], *, grid: bool
) -> list[Training]:
    if not weights or not values or set(weights) - set(WEIGHT_NAMES):
        raise RootshiftError(f"a sweep needs values, and weights among {', '.join(WEIGHT_NAMES)}")
    changes: list[dict[str, Any]] = (
        [
            dict(zip(weights, at, strict=True))
            for at in itertools.product(values, repeat=len(weights))
        ]
        if grid
        else [{name: value} for name in weights for value in values]
    )
    return list(dict.fromkeys(replace(training, **change) for change in changes))


def run_trials(problem: Problem, queries: Domain, plan: Sequence[Training]) -> list[Trial]:
    """Each trial's scores are cached, so a sweep that was stopped goes on from there."""
    engine, source = problem.engine, problem.source.collection
    cache = engine.cache
    teacher = None
    if plan[0].preset != "paper":
        adapting = next((training for training in plan if training.uses_target), plan[0])
        teacher = network_teacher(problem, refine_problem(problem), adapting)
    data = cache_key(
        engine.fingerprint(problem.encoder) if problem.encoder else None,
        (problem.source.digests, source.labels, problem.target.digests),
        (queries.digests, queries.collection.labels, problem.seed, engine.runtime.device.type),
    )
    trials = []
    with progress_bar("Sweeping", len(plan)) as advance:
        for training in plan:
            key = cache_key("trial", data, training)
            if (scores := cache.get(key)) is None:
                _, encoder, head = train_network(problem, training, teacher)
                width = (encoder.probe() if encoder else problem.source.features).shape[1]
                model = Model("network", source.classes, width, encoder, head, problem.scales)
                found = evaluate_model(model, queries.collection, source, engine, side="target")
                scores = np.array([found.map, found.first_tier, found.accuracy], float)
                cache.put(key, scores)
            trials.append(Trial(*(getattr(training, n) for n in WEIGHT_NAMES), *scores.tolist()))
            advance(1)
    return trials
