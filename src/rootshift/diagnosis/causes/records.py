"""What goes into the search for causes, and what comes out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from rootshift.aliases import Flags, Floats, Integers, Pixels, Side
from rootshift.errors import RootshiftError

Embed = Callable[[Pixels], Floats]  # From images to a row of features for each.
# From the scene to the file. A zoom comes after the background, which needs the masks in place.
ORDER = (
    *("background", "object_size", "brightness", "contrast", "saturation", "color_cast"),
    *("channel_order", "blur", "noise", "overlay", "compression"),
)


@dataclass(frozen=True)
class Sample:
    """Images from one side. Every field has one row per image."""

    pixels: Pixels  # [n, 224, 224, 3], the whole image
    details: Pixels  # [n, 96, 96, 3], a crop at the file's resolution, on its JPEG grid
    pooled: Floats  # [n, width], DINOv2's class token
    masks: Flags  # [n, 224, 224], true on the object. All true where no object can be told.
    groups: Integers  # [n], near-duplicates share a number
    classes: Integers | None = None  # [n], labels for the source, predictions for the target
    # [n, 2], each file's width and height. Compression is simulated at that size, or at 224 px.
    sizes: Integers | None = None

    def __post_init__(self) -> None:
        lengths = {name: len(rows) for name, rows in vars(self).items() if rows is not None}
        if len(set(lengths.values())) > 1:
            raise RootshiftError(f"a sample needs one row per image in each field, not {lengths}")
        if self.masks.shape != self.pixels.shape[:3] or self.masks.dtype != bool:
            raise RootshiftError(
                f"masks must be boolean and shaped {self.pixels.shape[:3]} like the images, "
                f"not {self.masks.dtype} {self.masks.shape}"
            )

    def __len__(self) -> int:
        return len(self.pixels)

    def take(self, rows: Integers | slice) -> Self:
        fields = {name: values[rows] for name, values in vars(self).items() if values is not None}
        return type(self)(**fields)


@dataclass(frozen=True)
class Simulation(ABC):
    """A cause at its measured strength, ready to be applied to other images."""

    # The side that lacks the trait. Blur can be added to sharp images, but not taken away.
    side: Side

    @abstractmethod
    def apply(self, pixels: Pixels, masks: Flags, random: np.random.Generator) -> Pixels:
        """Make images of `side` look, in this one respect, like the other side's."""

    def augmentation(self) -> str | None:
        """A torchvision `v2` expression that covers the change, where there is one."""
        return None


@dataclass(frozen=True)
class Cause:
    name: str
    direction: str  # a plain phrase, such as "the target is darker"
    # How well this cause alone tells the sides apart, from 0 to 1: the widest gap between the
    # shares of the two sides' images that pass a threshold on its measure. A plain mark on 30%
    # of one side scores 0.3. For class_mix, the share of images that would have to change class.
    effect: float
    examples: tuple[tuple[int, int], ...]  # (source row, target row), alike but for this cause
    symptoms: tuple[str, ...] = ()  # other differences that this cause accounts for
    share: float | None = None  # of the gap in early features, if that is more than chance
    # For a mark: where it lies in each image of each example.
    outlines: tuple[tuple[Flags, Flags], ...] = field(default=(), repr=False, compare=False)
    simulation: Simulation | None = field(default=None, repr=False, compare=False)
    # For class_mix with labels: the share of the target predicted to be in each class.
    class_shares: tuple[float, ...] | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Findings:
    causes: tuple[Cause, ...]  # strongest first
    unexplained: float  # share of the gap in features that is left once the causes are simulated


@dataclass(frozen=True)
class CandidateCause:
    """A difference that is real, but may yet turn out to be a side effect of another."""

    cause: Cause
    is_slight: bool = False  # small enough to be such a side effect


def simulated(
    causes: Iterable[Cause], side: Side, sample: Sample, random: np.random.Generator
) -> Pixels | None:
    """The images of `side` with every cause that applies to it, or None if none does."""
    simulations = {c.name: s for c in causes if (s := c.simulation) and s.side == side}
    pixels = sample.pixels
    for name in sorted(simulations, key=ORDER.index):
        pixels = simulations[name].apply(pixels, sample.masks, random)
    return pixels if simulations else None


def other_side(side: Side) -> Side:
    return "target" if side == "source" else "source"
