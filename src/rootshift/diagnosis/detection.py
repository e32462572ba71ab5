"""The shift test from end to end: features, near duplicates, held-out evidence, the statistic."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch

from rootshift.aliases import Flags, Floats, Integers, Pixels, Side
from rootshift.data.collection import Collection
from rootshift.data.items import Item
from rootshift.data.pixels.images import resize_all
from rootshift.diagnosis.duplicates import near_duplicate_groups
from rootshift.diagnosis.shift_test import Shift, can_cross_fit, folds_by_side, measure_shift
from rootshift.domainness.evidence import Evidence, held_out_evidence
from rootshift.domainness.local_features import LocalFeatures
from rootshift.encoders.encoder import Encoder
from rootshift.encoders.runtime import Runtime
from rootshift.engine.domain import with_bursts
from rootshift.engine.engine import Engine


@dataclass(frozen=True)
class Detection:
    """Arrays have a row for each readable item: the source's, then the target's."""

    source: Collection
    target: Collection
    is_target: Flags
    copies: Integers  # Items with the same content share a number.
    groups: Integers  # So do near duplicates.
    folds: Integers
    evidence: Evidence | None  # None when there are too few items to hold any out.
    shift: Shift
    embed_looks: Callable[[Pixels], Floats]  # The same early features, of any images.

    @cached_property
    def items(self) -> tuple[Item, ...]:
        return self.source.items + self.target.items

    def sides(self) -> Iterator[tuple[Side, Integers]]:
        yield "source", np.flatnonzero(~self.is_target)
        yield "target", np.flatnonzero(self.is_target)

    def toward_own_side(self, values: Floats) -> Floats:
        """Flip the source's evidence, so that high means typical of the item's own side."""
        return (values.T * np.where(self.is_target, 1, -1).astype(np.float32)).T


def detect_shift(
    source: Collection, target: Collection, encoder: Encoder, engine: Engine, *, seed: int
) -> Detection:
    extractor = engine.keep((LocalFeatures, encoder), lambda: LocalFeatures(encoder))
    sides = [engine.read(side, extractor) for side in (source, target)]
    source, target = (side.collection for side in sides)
    copies = np.unique(sides[0].digests + sides[1].digests, return_inverse=True)[1]
    features = torch.cat([side.features for side in sides])
    del sides  # The features are large enough not to hold twice.
    is_target = np.arange(len(features)) >= len(source)
    findings = compare_features(
        features, is_target, engine.runtime, seed=seed, items=source.items + target.items
    )
    embed_looks = partial(mean_looks, extractor=extractor, engine=engine)
    return Detection(source, target, is_target, copies, *findings, embed_looks)


def mean_looks(images: Pixels, *, extractor: LocalFeatures, engine: Engine) -> Floats:
    resized = resize_all(images, (extractor.preprocessing.size,) * 2)
    return engine.encode(resized[:, None], extractor).mean(axis=(1, 2), dtype=np.float32)


def compare_features(
    features: torch.Tensor,
    is_target: Flags,
    runtime: Runtime,
    *,
    seed: int,
    items: Sequence[Item] = (),
) -> tuple[Integers, Integers, Evidence | None, Shift]:
    """Groups, folds, evidence and the test, from `LocalFeatures` of both sides."""
    groups = with_bursts(near_duplicate_groups(features, is_target), items)
    folds = folds_by_side(groups, is_target, seed=seed)
    evidence = None
    if can_cross_fit(folds, is_target):
        evidence = held_out_evidence(features, is_target, folds, runtime=runtime, seed=seed)
    scores = evidence.scores if evidence else np.zeros(len(features))
    return groups, folds, evidence, measure_shift(scores, is_target, groups, folds, seed=seed)
