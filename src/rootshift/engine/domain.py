"""A collection once it has been read."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from rootshift.aliases import Integers
from rootshift.data.collection import Collection
from rootshift.data.items import Item


@dataclass(frozen=True)
class Domain:
    """Every field has a row for each item that could be read."""

    collection: Collection  # The items that could not be read are in its `skipped`.
    features: Tensor  # [items, ...]
    digests: tuple[str, ...]  # Hashes of the content.
    groups: Integers  # Items that share a number are duplicates, and stay together in any split.
    positions: Integers  # Sorting by these restores the order in which the items were given.

    @classmethod
    def of(cls, collection: Collection, features: Tensor, digests: tuple[str, ...]) -> Self:
        groups = with_bursts(np.unique(digests, return_inverse=True)[1], collection.items)
        return cls(collection, features, digests, groups, np.arange(len(digests)))

    def __len__(self) -> int:
        return len(self.digests)

    @cached_property
    def labels(self) -> Tensor:
        """Class indices. Every item must have a label."""
        return torch.from_numpy(self.collection.class_indices())

    def select(self, rows: Integers) -> Self:
        return type(self)(
            self.collection.select(rows),
            self.features[rows],
            tuple(self.digests[row] for row in rows),
            self.groups[rows],
            self.positions[rows],
        )

    def in_content_order(self) -> Self:
        """An order that does not depend on names or folders."""
        return self.select(np.argsort(self.digests, kind="stable"))

    def with_features(self, features: Tensor) -> Self:
        return replace(self, features=features)


def with_bursts(groups: Integers, items: Sequence[Item]) -> Integers:
    """Join the groups of items that share a burst, such as neighbouring frames of a video."""
    if not any(item.burst for item in items):
        return groups
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and seldom needed.

    joined, firsts = DisjointSet(groups.tolist()), dict[str, int]()
    for group, item in zip(groups.tolist(), items, strict=True):
        if item.burst:
            joined.merge(group, firsts.setdefault(item.burst, group))
    return np.unique([joined[group] for group in groups.tolist()], return_inverse=True)[1]
