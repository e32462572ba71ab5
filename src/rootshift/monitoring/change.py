"""Whether a batch differs from the reference by more than chance, and the likely cause."""

import math
from collections.abc import Sequence

import torch
from scipy.special import chdtrc
from torch.nn import functional as F

from rootshift.learning import TINY
from rootshift.monitoring.frames import Frames
from rootshift.monitoring.looks import LOOKS

_P_VALUE = 1e-3
_LEAST_DISTANCE = 0.005
_STANDARD_ERRORS = 4.5
_LEAST_EFFECT = 0.4  # In the reference's standard deviations.
_LOOKS_NAMED = 2
_MOST_SHUFFLES = 20_000
_LEAST_MIX_CHANGE = 0.15


class ChangeTest:
    def __init__(self, reference: Frames) -> None:
        self._size, self._centre = reference.size, reference.features.mean(dim=0)
        centred = reference.features - self._centre
        self._variance = float(centred.square().sum(dim=1).mean()) + TINY
        # Satterthwaite's: a sum of unequal squares is nearly a chi-square with this many.
        self._degrees = self._variance**2 / float(
            (centred.T @ centred / self._size).square().sum() + TINY
        )
        deviation, self._looks = torch.std_mean(reference.looks, dim=0)
        self._looks_deviation = deviation + torch.tensor([look.slight for look in LOOKS.values()])

    def distance(self, frames: Frames) -> float:
        """Between the mean features, squared, over the reference's variance. Chance gives 0."""
        squared = float((frames.features.mean(dim=0) - self._centre).square().sum())
        return max(squared / self._variance - self._noise(frames), 0)

    def gap(self, frames: Frames) -> float:
        """Between the mean features, less what chance gives."""
        return (self.distance(frames) * self._variance) ** 0.5

    def has_changed(self, frames: Frames, *, p_value: float = _P_VALUE) -> bool:
        distance = self.distance(frames)
        found = chdtrc(self._degrees, self._degrees * (1 + distance / self._noise(frames)))
        return bool(self.looks(frames) or (distance > _LEAST_DISTANCE and found < p_value))

    def looks(self, frames: Frames) -> list[str]:
        """The words for how these images differ, the strongest first."""
        effects = (frames.looks.mean(dim=0) - self._looks) / self._looks_deviation
        least = max(_LEAST_EFFECT, _STANDARD_ERRORS * self._noise(frames) ** 0.5)
        ranked = sorted(
            zip(effects.tolist(), LOOKS.values(), strict=True), key=lambda e: -abs(e[0])
        )
        strongest = abs(ranked[0][0])
        return [
            look.risen if e > 0 else look.fallen
            for e, look in ranked[:_LOOKS_NAMED]
            if abs(e) > max(least, strongest / 2)
        ]

    def _noise(self, frames: Frames) -> float:
        return 1 / frames.size + 1 / self._size


def survives_shuffling(first: Frames, second: Frames, p_value: float) -> bool:
    """A permutation test of the means. It holds for a few images, where `ChangeTest` does not."""
    features = torch.cat([first.features, second.features])
    looks = torch.cat([first.looks, second.looks])
    features, looks = features - features.mean(dim=0), looks - looks.mean(dim=0)
    points = torch.hstack(
        [features / (features.norm() + TINY), F.normalize(looks, dim=0) / len(LOOKS) ** 0.5]
    )
    sides = torch.tensor([1 / first.size] * first.size + [-1 / second.size] * second.size)
    count, random = min(math.ceil(2 / p_value), _MOST_SHUFFLES), torch.Generator().manual_seed(0)
    shuffled = torch.vstack(
        [sides, sides[torch.rand(count, len(sides), generator=random).argsort()]]
    )
    gaps = (shuffled @ (points @ points.T) * shuffled).sum(dim=1)
    return int((gaps[1:] >= gaps[0] * (1 - 1e-4)).sum()) < max(p_value * count - 1, 1)


def likely_cause(looks: Sequence[str], mix: dict[str, float], usual: dict[str, float]) -> str:
    """`mix` and `usual` have each class's share of the answers."""
    if looks:
        return (
            f"The likely cause is that the images are {' and '.join(looks)} than the reference's."
        )
    most = max(mix, key=lambda name: mix[name] - usual.get(name, 0), default="")
    if mix and mix[most] - usual.get(most, 0) > _LEAST_MIX_CHANGE:
        return (
            f"Light, colour and focus are as usual, but {mix[most]:.0%} of the answers are "
            f"{most}, against {usual.get(most, 0):.0%} in the reference."
        )
    return "Light, colour and focus are as usual, so the likely cause is what the images show."
