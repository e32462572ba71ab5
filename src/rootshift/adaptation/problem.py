"""What every method is given, and what it hands back."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from torch import Tensor

from rootshift.adaptation.models.head import TemperedHead
from rootshift.adaptation.uncertainty.estimate import Reference
from rootshift.aliases import Side
from rootshift.data.collection import HOW_TO_LABEL, Collection
from rootshift.data.pixels.scale import PixelScale
from rootshift.encoders.encoder import Encoder, Extractor
from rootshift.engine.domain import Domain
from rootshift.engine.engine import Engine
from rootshift.engine.scaling import with_scales
from rootshift.errors import RootshiftError

FeaturePair = tuple[Tensor, Tensor]  # The source's and the target's.


@dataclass(frozen=True)
class Problem:
    """A labelled source and a target without labels, with the backbone's features of both."""

    source: Domain
    target: Domain
    encoder: Encoder | None  # None when the user gave features.
    engine: Engine
    seed: int
    # As it was, if `encoder` had to learn the source before its features could serve.
    untrained: Encoder | None = None

    @classmethod
    def read(
        cls,
        source: Collection,
        target: Collection,
        encoder: Encoder | None,
        engine: Engine,
        seed: int,
    ) -> Self:
        """Both sides are put in order of content, so that no method can depend on file names."""
        sides = [
            engine.read(collection, encoder).in_content_order()
            for collection in with_scales(source, target.without_labels())
        ]
        require_classes(sides[0].collection)
        widths = [side.features.shape[1] for side in sides]
        if widths[0] != widths[1]:
            raise RootshiftError(
                f"the source has {widths[0]} features an item, but the target has {widths[1]}"
            )
        return cls(sides[0], sides[1], encoder, engine, seed)

    @property
    def features(self) -> FeaturePair:
        return self.source.features, self.target.features

    @property
    def scales(self) -> dict[Side, PixelScale]:
        return {"source": self.source.collection.scale, "target": self.target.collection.scale}

    @property
    def class_count(self) -> int:
        return len(self.source.collection.classes)

    def features_from(self, extractor: Extractor) -> FeaturePair:
        read = self.engine.read_again
        return read(self.source, extractor), read(self.target, extractor)

    def with_features(self, source: Tensor, target: Tensor) -> Self:
        """Other features of the same items."""
        return replace(
            self, source=self.source.with_features(source), target=self.target.with_features(target)
        )

    def with_encoder(self, encoder: Encoder) -> Self:
        return replace(self.with_features(*self.features_from(encoder)), encoder=encoder)

    def require_encoder(self, method: str) -> Encoder:
        if self.encoder is None:
            raise RootshiftError(f"the {method} method needs images or shapes, not feature arrays")
        return self.encoder


@dataclass(frozen=True, kw_only=True)
class Fit:
    extractor: Extractor | None
    head: TemperedHead
    features: FeaturePair  # What the extractor gives, and the head takes.
    adapted: bool
    reason: str
    class_mix: Tensor  # [classes], the target's, estimated
    reference: Reference  # What its accuracy is estimated against.
    notes: tuple[str, ...] = ()
    experts: Mapping[str, float] = field(default_factory=dict)  # Their weights, by name.


def require_classes(labelled: Collection) -> None:
    if len(labelled.classes) < 2:
        raise RootshiftError(
            f"{labelled.name}: has a single class ({labelled.classes[0]}), and needs labels for "
            f"at least two; {HOW_TO_LABEL}"
        )
