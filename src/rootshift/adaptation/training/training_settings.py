"""What the user may set for `network` and `finetune`, and what holds when they do not."""

from dataclasses import dataclass, fields, replace
from typing import Any, Literal

from rootshift.defaults import Adversary, Part, Preset
from rootshift.errors import check_at_least, check_choice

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
        check_choice("preset", self.preset, Preset)
        check_choice("adversary", self.adversary, Adversary)
        if self.train is not None:
            check_choice("train", self.train, Part)
        check_at_least(1, steps=self.steps)
        check_at_least(2, batch_size=self.batch_size)
        check_at_least(0, backbone_rate=self.backbone_rate, head_rate=self.head_rate)
        check_at_least(0, **{name: getattr(self, name) for name in WEIGHT_NAMES})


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
    last_blocks: int = 2  # How many `last` trains.
    views: int | None = None  # How many of a shape's views a step sees, drawn at random.
    degrades: bool = False  # Cached activations are of degraded copies, not mildly changed ones.
    distorts: bool = False  # Heavy augmentation, with self-training to see through it.

    @property
    def trained_part(self) -> str:
        last = "the last block" if self.last_blocks == 1 else "the last blocks"
        return {"head": "the head", "last": last, "all": "the whole network"}[self.train]

    def overridden_by(self, training: Training) -> Schedule:
        given: dict[str, Any] = {f.name: getattr(training, f.name, None) for f in fields(self)}
        return replace(self, **{name: value for name, value in given.items() if value is not None})
