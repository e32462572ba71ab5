"""Reading a sample of a reference or a batch, with each image decoded once."""

from dataclasses import dataclass, replace
from typing import Self

import torch
from PIL import Image
from torch import Tensor

from rootshift import defaults
from rootshift.adaptation.models.model import Model, decide
from rootshift.aliases import Side
from rootshift.cache import cache_key
from rootshift.data.classes import match_classes
from rootshift.data.collection import Collection, Skipped
from rootshift.data.decoded import copies_of, decoded_once
from rootshift.data.items import NO_SCALE, Item
from rootshift.data.pixels.scale import PixelScale
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.encoder import Encoder
from rootshift.engine.engine import Engine
from rootshift.engine.fetching import for_each, thumbnails
from rootshift.engine.scaling import with_scales
from rootshift.errors import UnreadableItem
from rootshift.monitoring.frames import UNKNOWN, Frames

_EXAMPLES = 6

Examples = tuple[tuple[str, ...], tuple[Image.Image | None, ...]]


@dataclass(frozen=True)
class SampledBatch:
    images: Collection  # Those of the sample that could be read.
    frames: Frames | None  # None if there are none.
    count: int  # Before sampling, with the files that were skipped.
    unreadable: float  # Their share.

    @classmethod
    def of(cls, whole: Collection, images: Collection, frames: Frames | None) -> Self:
        count, failed = len(whole) + len(whole.skipped), len(images.skipped) - len(whole.skipped)
        readable = len(whole) * len(images) / max(len(images) + failed, 1)
        return cls(images, frames, count, 1 - readable / count)

    def digest(self) -> str:
        """Of the content, whatever the names. Without any content, only the names are left."""
        content = sorted(item.digest() for item in self.images.items)
        failed = [file.path for file in self.images.skipped]
        return cache_key(content, len(failed) if content else (self.images.name, failed))

    def examples(self, rows: Tensor) -> Examples:
        """The names and the pictures of the first few of these rows."""
        items = [self.images.items[row] for row in rows[:_EXAMPLES].tolist()]
        return tuple(item.name for item in items), tuple(thumbnails(items, Preprocessing()))

    def skipped_examples(self) -> Examples:
        return tuple(f"{f.path} ({f.reason})" for f in self.images.skipped[:_EXAMPLES]), ()


@dataclass(frozen=True)
class Sampler:
    engine: Engine
    encoder: Encoder
    model: Model | None
    side: Side
    classes: tuple[str, ...]  # The model's, or else the reference's.
    most: int
    scale: PixelScale = NO_SCALE  # The reference's.

    def read(self, collection: Collection) -> SampledBatch:
        sample = collection.sample(self.most, seed=0)
        images = self._readable(sample) if len(sample) else sample
        return SampledBatch.of(collection, images, self._frames(images) if len(images) else None)

    def _readable(self, sample: Collection) -> Collection:
        """Unlike the other verbs, this goes on when most files fail: that is an alarm."""

        def failure(item: Item) -> str | None:
            try:
                item.digest()
                copies_of(item)
            except UnreadableItem as error:
                return str(error)
            return None

        networks = self.encoder.preprocessing, self.model and self.model.preprocessing
        sides = defaults.SIZE, *(network.size for network in networks if network)
        (scaled,) = with_scales(sample, kept=self.scale)
        images = decoded_once(scaled, sides, full_size=False)
        reasons = for_each(failure, images.items)
        pairs = zip(images.items, reasons, strict=True)
        failed = (Skipped(item.name, reason, images.name) for item, reason in pairs if reason)
        readable = images.select(row for row, reason in enumerate(reasons) if not reason)
        return replace(readable, skipped=(*images.skipped, *failed))

    def _frames(self, images: Collection) -> Frames:
        frames = Frames.of(images.items, self.engine.read(images, self.encoder).features)
        known_as = match_classes(images.classes, self.classes).known_as
        indices = {name: self.classes.index(known) for name, known in known_as.items()}
        labels = [indices.get(label or "", UNKNOWN) for label in images.labels]
        frames = frames._replace(labels=torch.tensor(labels))
        if not self.model:
            return frames
        features = self.model.read(images, self.side, self.engine).features
        return frames._replace(answers=decide(self.model.head, features, self.side).class_indices)
