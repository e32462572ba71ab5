"""Where training batches come from: pixels, or cached activations of a few augmentations."""

import math
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from rootshift.adaptation.problem import Problem
from rootshift.adaptation.training.augmentation import augment, degrade
from rootshift.adaptation.training.distortion import distort
from rootshift.adaptation.training.training_settings import Schedule
from rootshift.aliases import Integers, Side
from rootshift.encoders.descriptors import as_pixels
from rootshift.encoders.encoder import Encoder, Extractor
from rootshift.engine.domain import Domain
from rootshift.engine.fetching import map_items
from rootshift.errors import RootshiftError
from rootshift.progress import progress_bar

# What one side may hold in memory. Past it, training draws on a sample.
MOST_BYTES_A_SIDE = 4 * 10**9
_FEWEST_DEGRADED = 400  # A small side gets several degraded copies of each item.
_MOST_COPIES = 5
_DISTORTED_OF_FIVE = 3
_SPARED = 0.3  # So that training also sees items as prediction will.


class Batch(NamedTuple):
    inputs: Tensor  # [items, views, ...]: the source's items, then the target's
    labels: Tensor  # [size]
    target_rows: Tensor  # [size], rows of the problem's target
    undistorted: Tensor | None = None  # The same target items, for self-training.


class Batches(ABC):
    """Inputs for `encoder.stages[start:]`."""

    most_items = sys.maxsize  # Of each side.

    def __init__(self, problem: Problem, start: int, schedule: Schedule) -> None:
        self.start, device = start, problem.engine.runtime.device
        self._problem, self._schedule = problem, schedule
        self.rows: dict[Side, Tensor] = {}
        self._stores: dict[Side, Tensor] = {}
        self.notes: list[str] = []
        sides: dict[Side, Domain] = {"source": problem.source}
        if schedule.uses_target:
            sides["target"] = problem.target
        for side, domain in sides.items():
            count = len(domain.collection)
            fitting = MOST_BYTES_A_SIDE // self._load(domain.select(np.arange(1)), count).nbytes
            rows = self._sample(side, count, min(fitting, self.most_items))
            if len(rows) < count:
                self.notes.append(f"Training drew on {len(rows):,} of {count:,} {side} items.")
            self.rows[side] = torch.from_numpy(rows).to(device)
            self._stores[side] = self._load(domain.select(rows), count).to(device)
        if len({store.shape[2:] for store in self._stores.values()}) > 1:
            raise RootshiftError("training the backbone needs as many views on both sides")
        self.labels = problem.source.labels.to(device)[self.rows["source"]]

    def draw(self, size: int, generator: torch.Generator) -> Batch:
        drawn = {
            side: self._draw_rows(len(store), size, generator).to(store.device)
            for side, store in self._stores.items()
        }
        stored = torch.cat([self._pick(side, rows, generator) for side, rows in drawn.items()])
        rows = torch.cat([self.rows[side][rows] for side, rows in drawn.items()])
        inputs, undistorted = self._vary(stored, generator), None
        if self._schedule.distorts and self._schedule.uses_target:
            undistorted = self._vary(stored[size:], None)
        return Batch(inputs, self.labels[drawn["source"]], rows[size:], undistorted)

    def unchanged_source(self, size: int) -> Iterator[Tensor]:
        """The inputs of the source's rows in order, without augmentation."""
        return (self._vary(stored, None) for stored in self._stores["source"][:, 0].split(size))

    def _pick(self, side: Side, rows: Tensor, generator: torch.Generator) -> Tensor:
        """One variant of each of these items, and some of its views."""
        store = self._stores[side]
        variants = torch.zeros_like(rows)
        if store.shape[1] > 1:
            variants = torch.randint(store.shape[1], (len(rows),), generator=generator)
        if not self._schedule.views:
            return store[rows, variants]
        views = torch.rand(len(rows), store.shape[2], generator=generator).argsort(dim=1)
        return store[rows[:, None], variants[:, None], views[:, : self._schedule.views]]

    def _draw_rows(self, count: int, size: int, generator: torch.Generator) -> Tensor:
        return torch.randint(count, (size,), generator=generator)

    def _sample(self, side: Side, count: int, most: int) -> Integers:
        order = np.random.default_rng(self._problem.seed).permutation(count)
        if side == "source":  # One item of each class comes first, so that none is lost.
            firsts = np.unique(self._problem.source.labels.numpy()[order], return_index=True)[1]
            order = np.concatenate([order[firsts], np.delete(order, firsts)])
        return np.sort(order[:most])

    @abstractmethod
    def _load(self, domain: Domain, side_size: int) -> Tensor:
        """`[items, variants, views, ...]`, the first variant being the item as it is."""

    @abstractmethod
    def _vary(self, stored: Tensor, generator: torch.Generator | None) -> Tensor: ...


class PixelBatches(Batches):
    """Decoded once and kept on the device, so that nothing but arithmetic is left to each step."""

    def __init__(self, problem: Problem, encoder: Encoder, schedule: Schedule) -> None:
        self._encoder = encoder
        super().__init__(problem, 0, schedule)

    def _load(self, domain: Domain, side_size: int) -> Tensor:
        items, preprocessing = domain.collection.items, self._encoder.preprocessing
        shape = items[0].views(preprocessing).shape
        pixels = np.empty((len(items), *shape), np.uint8)
        with progress_bar(f"Decoding {domain.collection.name}", len(items)) as advance:
            for row, views in map_items(lambda item: item.views(preprocessing), items):
                if views.shape != shape:
                    raise RootshiftError(
                        f"{items[row].name}: has {len(views)} views, not {shape[0]}"
                    )
                pixels[row] = views
                advance(1)
        return torch.from_numpy(pixels)[:, None]

    def _vary(self, stored: Tensor, generator: torch.Generator | None) -> Tensor:
        if generator is None:
            return self._encoder.normalise(stored)
        if not self._schedule.distorts:
            return self._encoder.normalise(augment(stored, generator, spared=_SPARED))
        # The rest keep their colours, which may be what tells the classes apart.
        is_distorted = torch.arange(len(stored), device=stored.device) % 5 < _DISTORTED_OF_FIVE
        pixels = stored.float()
        pixels[is_distorted] = as_pixels(distort(pixels[is_distorted, 0].movedim(-1, 1)))
        pixels[~is_distorted] = augment(stored[~is_distorted], generator, spared=_SPARED)
        return self._encoder.normalise(pixels)


class ActivationBatches(Batches):
    """The output of the frozen stages, computed once for each variant and cached."""

    def __init__(
        self, problem: Problem, encoder: Encoder | None, start: int, schedule: Schedule
    ) -> None:
        self._encoder = encoder
        super().__init__(problem, start, schedule)

    def _load(self, domain: Domain, side_size: int) -> Tensor:
        if self._encoder is None:
            return domain.features[:, None, None]  # [items, variants, views, width]
        is_pooled = self.start == len(self._encoder.stages)
        if is_pooled and (views := self._encoder.spec.kept_views):
            features = self._problem.engine.read(domain.collection, self._encoder).features
            return features.unflatten(1, (1, views, -1))
        copies = 0 if self._schedule.views else 1  # Leaving views out is augmentation enough.
        if self._schedule.degrades:
            copies = min(math.ceil(_FEWEST_DEGRADED / side_size), _MOST_COPIES)
        variants = [
            domain.features[:, None]
            if is_pooled and not variant
            else self._problem.engine.read(
                domain.collection,
                _FrozenStages(self._encoder, self.start, variant, self._schedule.degrades),
            ).features
            for variant in range(1 + copies)
        ]
        return torch.stack(variants, dim=1)

    def _vary(self, stored: Tensor, generator: torch.Generator | None) -> Tensor:
        return stored.float()


class _FrozenStages(Extractor):
    def __init__(self, encoder: Encoder, stop: int, variant: int, degrades: bool) -> None:
        super().__init__()
        self.backbone, self._stop, self._variant, self._degrades = encoder, stop, variant, degrades

    def settings(self) -> object:
        return self._stop, self._variant, self._degrades

    def forward(self, pixels: Tensor) -> Tensor:
        if self._variant:
            # Seeded by the item's own pixels, so that the result can be cached by its content.
            seeds = (pixels.flatten(1).sum(dim=1) + self._variant).tolist()
            generators = (torch.Generator().manual_seed(seed) for seed in seeds)
            change = degrade if self._degrades else augment
            pixels = torch.cat(list(map(change, pixels.split(1), generators, strict=True)))
        values = self.backbone.run(self.backbone.normalise(pixels), stop=self._stop)
        is_pooled = self._stop == len(self.backbone.stages)
        return values.flatten(2).float() if is_pooled else values.half().contiguous()


def feasible(schedule: Schedule, encoder: Encoder | None) -> Schedule:
    """Only a network that can be cut into stages can have its last blocks trained alone."""
    if schedule.train != "last" or encoder is None or len(encoder.stages) > 1:
        return schedule
    if encoder.is_own_module:
        return replace(schedule, train="all")
    raise RootshiftError(
        f"the last blocks of {encoder.spec.architecture} cannot be trained alone; "
        "give --train all, or use another backbone"
    )


def batches_for(problem: Problem, encoder: Encoder | None, schedule: Schedule) -> Batches:
    if encoder is None or schedule.train == "head":
        start = len(encoder.stages) if encoder else 0
    elif schedule.train == "last" and len(encoder.weighted_stages) > schedule.last_blocks:
        start = encoder.weighted_stages[-schedule.last_blocks]
    else:
        return PixelBatches(problem, encoder, schedule)
    return ActivationBatches(problem, encoder, start, schedule)
