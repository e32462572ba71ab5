"""What every method is given, and what it hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from rootshift.adaptation.head import TemperedHead
from rootshift.adaptation.refine import Refinement, refine
from rootshift.data.collection import HOW_TO_LABEL, Collection
from rootshift.encoders.encoder import Encoder, Extractor
from rootshift.encoders.extraction import Extracted, extract
from rootshift.encoders.runtime import Runtime
from rootshift.errors import RootshiftError


@dataclass(frozen=True)
class Problem:
    """A labelled source and a target without labels, with the frozen features of both.

    Both are in order of content, so that no method can depend on names or folders.
    """

    source: Extracted
    target: Extracted
    encoder: Encoder | None  # None when the user gave features.
    runtime: Runtime
    seed: int
    # Where training starts, if `encoder` had to learn the source before its features could serve.
    untrained: Encoder | None = None

    @classmethod
    def read(
        cls,
        source: Collection,
        target: Collection,
        encoder: Encoder | None,
        runtime: Runtime,
        seed: int,
    ) -> "Problem":
        sides = [
            extract(collection, encoder, runtime).in_content_order()
            for collection in (source, target.without_labels())
        ]
        require_classes(sides[0].collection)
        widths = [side.features.shape[1] for side in sides]
        if widths[0] != widths[1]:
            raise RootshiftError(
                f"the source has {widths[0]} features an item, but the target has {widths[1]}"
            )
        return cls(sides[0], sides[1], encoder, runtime, seed)

    @cached_property
    def labels(self) -> Tensor:
        return torch.from_numpy(self.source.collection.class_indices())

    @cached_property
    def groups(self) -> Tensor:
        """An id for each source item, which its copies share."""
        return torch.from_numpy(self.source.copies())

    @property
    def class_count(self) -> int:
        return len(self.source.collection.classes)

    @cached_property
    def refinement(self) -> Refinement:
        return self.refine_on(self.source.features, self.target.features)

    def refine_on(self, source: Tensor, target: Tensor) -> Refinement:
        """Run `refine` on other features of the same items."""
        return refine(source, self.labels, target, groups=self.groups, seed=self.seed)

    def with_encoder(self, encoder: Encoder) -> "Problem":
        collections = self.source.collection, self.target.collection
        return self.read(*collections, encoder, self.runtime, self.seed)

    def require_encoder(self, method: str) -> Encoder:
        if self.encoder is None:
            raise RootshiftError(f"the {method} method needs images or shapes, not feature arrays")
        return self.encoder


@dataclass(frozen=True)
class Fit:
    extractor: Extractor | None
    head: TemperedHead
    adapted: bool
    reason: str
    notes: tuple[str, ...] = ()
    trained: Problem | None = None  # With the features of a backbone that the method trained.
    # The extractor's features of the source and of the target, if they are not the backbone's.
    features: tuple[Tensor, Tensor] | None = None
    refinement: Refinement | None = None  # If the method heard more experts than the backbone.
    experts: Mapping[str, float] = field(default_factory=dict)  # Their weights, by name.


def require_classes(labelled: Collection) -> None:
    if len(labelled.classes) < 2:
        raise RootshiftError(
            f"{labelled.name}: has a single class ({labelled.classes[0]}), and needs labels for "
            f"at least two; {HOW_TO_LABEL}"
        )
