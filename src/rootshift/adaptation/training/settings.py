"""What the user may set for `network` and `finetune`, and what holds when they do not."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal, get_args

from rootshift.errors import RootshiftError

Preset = Literal["default", "paper"]
Part = Literal["head", "last", "all"]
Adversary = Literal["none", "dann", "cdan"]

WEIGHT_NAMES = ("source_center", "target_center", "nuclear")


@dataclass(frozen=True, kw_only=True)
class Training:
    """Settings left as None come from the preset, the backbone and the device."""

    preset: Preset = "default"
    train: Part | None = None
    steps: int | None = None
    batch_size: int | None = None  # Items from each side.
    backbone_rate: float | None = None
    head_rate: float | None = None
    adversary: Adversary = "cdan"
    source_center: float = 0.005
    target_center: float = 0.01
    nuclear: float = 0.01

    @property
    def uses_target(self) -> bool:
        return bool(self.nuclear or self.target_center or self.adversary != "none")

    def __post_init__(self) -> None:
        for name, kind in (("preset", Preset), ("train", Part), ("adversary", Adversary)):
            if getattr(self, name) not in (None, *get_args(kind)):
                raise RootshiftError(f"{name} must be one of {', '.join(get_args(kind))}")
        for name, least in (("steps", 1), ("batch_size", 2)):
            if (value := getattr(self, name)) is not None and value < least:
                raise RootshiftError(f"{name} must be at least {least}, not {value}")
        for name in ("backbone_rate", "head_rate", *WEIGHT_NAMES):
            if (value := getattr(self, name)) is not None and not value >= 0:
                raise RootshiftError(f"{name} must be 0 or more, not {value}")


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """The settings of one run, with nothing left open."""

    train: Part
    steps: int
    batch_size: int
    optimiser: Literal["sgd", "adamw"]
    backbone_rate: float
    head_rate: float
    # Without it, batches hold no target items, which would move batch norm's statistics.
    uses_target: bool = True

    @property
    def trained_part(self) -> str:
        return {"head": "the head", "last": "the last blocks", "all": "the whole network"}[
            self.train
        ]

    def overridden_by(self, training: Training) -> "Schedule":
        given: dict[str, Any] = {f.name: getattr(training, f.name, None) for f in fields(self)}
        return replace(self, **{name: value for name, value in given.items() if value is not None})
