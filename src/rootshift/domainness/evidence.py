"""The evidence map: a domain classifier that scores each location and pools the scores.

Its decision is made of the scores, so they are the map, in one pass.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.aliases import Flags, Floats, Integers
from rootshift.domainness.local_features import GRID, emphasis
from rootshift.domainness.marks import MARKS, find_marks
from rootshift.encoders.runtime import Runtime
from rootshift.isolation import seeded
from rootshift.learning.loop import train
from rootshift.learning.temperature import fit_temperature

_HIDDEN = 32
_STEPS = 200
_PER_SIDE = 12
_RATE = 4.5e-3
_DECAY = 0.5
_ITEMS_AT_ONCE = 64
_SEARCHED_FOR_MARKS = 400  # Images a side. The search takes time as their square.
_MARK_EVIDENCE = 60.0  # In one cell, enough to outweigh the rest of an image.
_WINDOW = 5  # In cells.
_WINDOW_SHARE = 2 / 3
_LARGEST_EXPONENT = 700


@dataclass(frozen=True)
class Evidence:
    """From classifiers that never saw the image. Positive means typical of the target."""

    scores: Floats  # [images], log odds
    maps: Floats  # [images, GRID, GRID]


def held_out_evidence(
    features: Tensor, is_target: Flags, folds: Integers, *, runtime: Runtime, seed: int
) -> Evidence:
    """Score each fold with a classifier that was trained on the others."""
    maps = torch.empty(len(features), GRID, GRID)
    for fold in np.unique(folds):
        training = folds != fold
        sides = [np.flatnonzero(training & (is_target == side)) for side in (False, True)]
        scorer = train_scorer(features, sides, runtime, seed + int(fold))
        with torch.inference_mode():
            for rows in torch.from_numpy(np.flatnonzero(~training)).split(_ITEMS_AT_ONCE):
                maps[rows] = scorer(features[rows].to(runtime.device)).cpu()
    scores = pool_evidence(maps).numpy()
    temperature = _temperature(scores, is_target)
    return Evidence(scores / temperature, maps.numpy() / temperature)


def _temperature(scores: Floats, is_target: Flags) -> float:
    """The temperature that calibrates the held-out scores as log odds.

    A classifier of two like collections is overconfident, and its maps should be pale.
    """
    margins = np.where(is_target, scores, -scores)

    def log_loss(temperature: float) -> float:
        losses = np.logaddexp(0, -margins / temperature)
        return float(losses[is_target].mean() + losses[~is_target].mean())

    return fit_temperature(log_loss, 1, 50)


class Scorer(nn.Module):
    """From local features to a score for each location, `[images, GRID, GRID]`."""

    mean: Tensor
    scale: Tensor
    mark_weight: Tensor
    mark_bias: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("scale", torch.ones(width))
        self.register_buffer("mark_weight", torch.zeros(width, MARKS))
        self.register_buffer("mark_bias", torch.zeros(MARKS))
        self.project = nn.Linear(width, _HIDDEN)
        self.context = nn.Conv2d(_HIDDEN, _HIDDEN, 3, padding=1, padding_mode="replicate")
        self.score = nn.Conv2d(_HIDDEN, 1, 1)
        nn.init.zeros_(self.score.weight)

    def forward(self, features: Tensor) -> Tensor:
        return self.learned(self.standardise(features)) + self.marked(features)

    def standardise(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale

    def learned(self, standardised: Tensor) -> Tensor:
        hidden = self.project(standardised).relu().permute(0, 3, 1, 2)
        return self.score(self.context(hidden).relu())[:, 0].float()

    def marked(self, features: Tensor) -> Tensor:
        marks = (features.float() @ self.mark_weight + self.mark_bias).clamp(0, 1)
        of_source, of_target = (side.amax(dim=3) for side in marks.chunk(2, dim=3))
        return _MARK_EVIDENCE * (of_target - of_source)


def pool_evidence(maps: Tensor) -> Tensor:
    """The mean where scores are mild, and nearly the extreme where a few stand out."""
    # Pooling windows as well as cells makes the whole of a changed region score, not its peak.
    cells = torch.stack([maps, _window_means(maps)]).flatten(2)
    return (cells.logsumexp(dim=2) - (-cells).logsumexp(dim=2)).mean(dim=0) / 2


def by_region(maps: Floats) -> Floats:
    """Blend each cell with the soft maximum of the windows that it lies in.

    A change is often invisible in part of its region, as blur is on a flat wall.
    """
    cells = torch.from_numpy(maps).double()
    windows = _window_means(_window_means(cells).clamp(-_LARGEST_EXPONENT, _LARGEST_EXPONENT).exp())
    return cells.lerp(windows.log(), _WINDOW_SHARE).float().numpy()


def _window_means(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, _WINDOW, stride=1, padding=_WINDOW // 2, count_include_pad=False)


def train_scorer(
    features: Tensor, sides: Sequence[Integers], runtime: Runtime, seed: int
) -> Scorer:
    """`sides` holds the rows to train on: the source's, and the target's."""
    random, device = np.random.default_rng(seed), runtime.device
    scorer = _initial_scorer(features, sides, random).to(device)
    blocks = torch.from_numpy(np.concatenate(sides)).split(_ITEMS_AT_ONCE)
    standardised = (scorer.standardise(features.index_select(0, b).to(device)) for b in blocks)
    inputs = torch.cat([block.to(runtime.dtype) for block in standardised])

    optimiser = torch.optim.AdamW(scorer.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, _RATE, total_steps=_STEPS)
    truth = torch.arange(2.0, device=device).repeat_interleave(_PER_SIDE)

    def loss_at(step: int) -> Tensor:
        source, target = (random.integers(len(side), size=_PER_SIDE) for side in sides)
        rows = torch.from_numpy(np.concatenate([source, len(sides[0]) + target])).to(device)
        with runtime.autocast():  # Without the marks, or it would leave what they find unmapped.
            maps = scorer.learned(inputs.index_select(0, rows))
        return F.binary_cross_entropy_with_logits(pool_evidence(maps), truth)

    train(loss_at, schedule, range(_STEPS), title="Training the domain classifier")
    return scorer.eval()


def _initial_scorer(
    features: Tensor, sides: Sequence[Integers], random: np.random.Generator
) -> Scorer:
    with seeded(int(random.integers(2**31))):
        scorer = Scorer(features.shape[-1])
    sample = np.concatenate([random.choice(side, _ITEMS_AT_ONCE // 2) for side in sides])
    spread, scorer.mean = torch.std_mean(features[sample.tolist()].float(), dim=(0, 1, 2))
    scorer.scale = emphasis(len(spread)) / (spread + 0.1 * spread.mean() + 1e-6)
    searched = [random.permutation(side)[:_SEARCHED_FOR_MARKS] for side in sides]
    rows = torch.from_numpy(np.concatenate(searched))
    scorer.mark_weight, scorer.mark_bias = find_marks(
        features.index_select(0, rows).flatten(1, 2), torch.arange(len(rows)) >= len(searched[0])
    )
    return scorer
