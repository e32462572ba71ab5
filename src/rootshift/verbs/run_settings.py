"""The settings of an `adapt` run, so that measuring a saved model never replaces it by another."""

import json
from pathlib import Path
from typing import Any

from rootshift import defaults
from rootshift.adaptation.levels.levels_settings import Levels
from rootshift.adaptation.training.training_settings import Training
from rootshift.encoders.backbones import BackboneLike, as_backbone
from rootshift.errors import RootshiftError
from rootshift.results import plain


def describe_settings(
    backbone: BackboneLike | None,
    training: Training | None,
    levels: Levels | None,
    domain_backbone: BackboneLike,
    seed: int,
) -> dict[str, Any]:
    """Those that differ from the defaults, as JSON values under their options' names."""
    given = _flat(backbone, training or Training(), levels or Levels(), domain_backbone, seed)
    usual = _flat(None, Training(), Levels(), defaults.DOMAIN_BACKBONE, defaults.SEED)
    return {name: value for name, value in given.items() if value != usual.get(name)}


def check_same_model(folder: Path, method: str, settings: dict[str, Any]) -> None:
    """Refuse if `folder` holds a model that was made in another way."""
    try:
        summary = json.loads((folder / "summary.json").read_bytes())
        # Before 0.4.0 only the method was recorded.
        saved = {"method": summary["method"], **summary.get("settings", settings)}
    except (OSError, ValueError, LookupError, TypeError):
        return
    if saved != {"method": method, **settings}:
        made_with = ", ".join(f"{name} {value}" for name, value in saved.items())
        raise RootshiftError(
            f"{folder}: holds a model made with {made_with}, and this run would replace it by "
            "another; to measure that model give the same options again, or choose another --out"
        )


def _flat(
    backbone: BackboneLike | None,
    training: Training,
    levels: Levels,
    domain_backbone: BackboneLike,
    seed: int,
) -> dict[str, Any]:
    settings = {**plain(training), **plain(levels), "seed": seed}
    for prefix, given in (("", backbone), ("domain_", domain_backbone)):
        if given is not None:
            network, weights, size, mean, std = vars(as_backbone(given)).values()
            described = {
                "backbone": network if isinstance(network, str) else type(network).__name__,
                "weights": weights and Path(weights).name,
                **plain({"size": size, "mean": mean, "std": std}),
            }
            settings |= {prefix + name: value for name, value in described.items()}
    return settings
