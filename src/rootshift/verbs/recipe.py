"""What decides a model besides its data. It is saved, so that labels can be added to the model."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

from rootshift import defaults
from rootshift.adaptation.experts.ensemble import fit_experts
from rootshift.adaptation.levels.fusion import fit_levels
from rootshift.adaptation.levels.levels_settings import Levels
from rootshift.adaptation.pipeline import CheckedFit, FitMethod, fit_and_estimate
from rootshift.adaptation.problem import Fit, Problem
from rootshift.adaptation.refine.frozen_methods import fit_refined, fit_source_only
from rootshift.adaptation.refine.refinement import Refinement
from rootshift.adaptation.training.finetune import fit_finetune
from rootshift.adaptation.training.network import fit_network, read_for_network
from rootshift.adaptation.training.schedules import is_untrained
from rootshift.adaptation.training.training_settings import Training
from rootshift.aliases import Side
from rootshift.data.collection import Collection
from rootshift.defaults import Method
from rootshift.domainness.local_features import IMAGE_SIZE
from rootshift.encoders.backbones import Backbone, BackboneLike, as_backbone
from rootshift.engine.engine import Engine
from rootshift.errors import RootshiftError, check_at_least, check_choice
from rootshift.results import plain
from rootshift.verbs.arguments import encoder_for

RECIPE = "recipe.json"
_BACKBONES = ("backbone", "domain_backbone")
Origins = Mapping[Side, Mapping[str, Any] | None]  # Each side's `Collection.origin`.


@dataclass(frozen=True)
class Recipe:
    method: Method = defaults.METHOD
    backbone: BackboneLike | None = None
    training: Training = field(default_factory=Training)
    levels: Levels = field(default_factory=Levels)
    domain_backbone: BackboneLike = defaults.DOMAIN_BACKBONE
    seed: int = defaults.SEED

    def __post_init__(self) -> None:
        check_choice("method", self.method, Method)
        check_at_least(0, seed=self.seed)

    def has_experts(self, *sides: Collection) -> bool:
        are_images = not any(side.holds_shapes or side.holds_features for side in sides)
        return self.backbone is None and are_images and self.method not in ("none", "levels")

    def fit(
        self, source: Collection, target: Collection, engine: Engine
    ) -> tuple[Problem, CheckedFit]:
        backbone = defaults.BACKBONE if self.backbone is None else self.backbone
        encoder = encoder_for(backbone, engine, source, target, seed=self.seed)
        if self.method == "network":
            problem = read_for_network(source, target, encoder, engine, self.seed, self.training)
        elif is_untrained(encoder):
            raise RootshiftError("lenet is not pretrained; use it with the network method")
        else:
            problem = Problem.read(source, target, encoder, engine, self.seed)
        has_experts = self.has_experts(source, target)
        methods: dict[Method, FitMethod] = {
            "none": fit_source_only,
            "refine": fit_experts if has_experts else fit_refined,
            "network": partial(fit_network, training=self.training, with_experts=has_experts),
            "finetune": partial(fit_finetune, training=self.training, with_experts=has_experts),
            "levels": self._fit_levels,
        }
        return problem, fit_and_estimate(problem, methods[self.method])

    def settings(self) -> dict[str, Any]:
        """Those that differ from the defaults, as JSON values under their options' names."""
        usual = Recipe()._flat()
        return {name: value for name, value in self._flat().items() if value != usual.get(name)}

    def write(self, folder: Path, origins: Origins) -> None:
        backbones = {name: _describe(getattr(self, name)) for name in _BACKBONES}
        described = {**plain(replace(self, backbone=None, domain_backbone="")), **backbones}
        (folder / RECIPE).write_text(json.dumps({**described, "origins": origins}, indent=1))

    @classmethod
    def read(cls, folder: Path) -> tuple[Self, Origins]:
        try:
            saved = json.loads((folder / RECIPE).read_bytes())
            backbones = {name: _restore(saved[name], folder) for name in _BACKBONES}
            training, levels = Training(**saved["training"]), Levels(**saved["levels"])
            recipe = cls(saved["method"], training=training, levels=levels, seed=saved["seed"])
            return replace(recipe, **backbones), {
                s: saved["origins"][s] for s in ("source", "target")
            }
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise RootshiftError(
                f"{folder}: has no readable {RECIPE}, which says how its model was made; "
                "run adapt again, with the same options"
            ) from error

    def as_saved_in(self, folder: Path) -> Self:
        """If nothing was chosen, the recipe of the model in `folder`. Another one is refused."""
        try:
            summary = json.loads((folder / "summary.json").read_bytes())
            # Before 0.4.0 only the method was recorded.
            saved = {"method": summary["method"], **summary.get("settings", self.settings())}
        except OSError, ValueError, LookupError, TypeError:
            return self
        if saved == {"method": self.method, **self.settings()}:
            return self
        if self.method == defaults.METHOD and not self.settings() and (folder / RECIPE).exists():
            return self.read(folder)[0]
        made_with = ", ".join(f"{name} {value}" for name, value in saved.items())
        raise RootshiftError(
            f"{folder}: holds a model made with {made_with}, and this run would replace it by "
            "another; to add labels to that model give the same options, or choose another --out"
        )

    def _fit_levels(self, problem: Problem, frozen: Refinement) -> Fit:
        problem.require_encoder("levels")
        domain = problem.engine.encoder(self.domain_backbone, size=IMAGE_SIZE, seed=self.seed)
        return fit_levels(problem, frozen, self.levels, domain)

    def _flat(self) -> dict[str, Any]:
        settings = {**plain(self.training), **plain(self.levels), "seed": self.seed}
        for prefix, given in (("", self.backbone), ("domain_", self.domain_backbone)):
            if given is not None:
                network, weights, size, mean, std = vars(as_backbone(given)).values()
                described = {
                    "backbone": network if isinstance(network, str) else type(network).__name__,
                    "weights": weights and Path(weights).name,
                    **plain({"size": size, "mean": mean, "std": std}),
                }
                settings |= {prefix + name: value for name, value in described.items()}
        return settings


def _describe(given: BackboneLike | None) -> dict[str, Any] | None:
    """The network is None if it is the user's own module."""
    if given is None:
        return None
    backbone = as_backbone(given)
    network = backbone.network if isinstance(backbone.network, str) else None
    weights = backbone.weights and str(Path(backbone.weights).absolute())
    return {**plain(replace(backbone, network="")), "network": network, "weights": weights}


def _restore(saved: dict[str, Any] | None, folder: Path) -> Any:
    if saved and saved["network"] is None:
        raise RootshiftError(
            f"{folder}: was made with your own nn.Module; fill in its to_label.csv, and pass that "
            "to adapt as `target_labels`, with the same backbone"
        )
    return saved and Backbone(**saved)
