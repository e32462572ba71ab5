"""The head that the methods on frozen features return: one or several experts, weighted."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from rootshift.adaptation.models.buffers import Stored
from rootshift.adaptation.models.head import Answers, TemperedHead
from rootshift.adaptation.refine.prototypes import (
    PrototypeClassifier,
    Scaling,
    Space,
    joint_directions,
)
from rootshift.adaptation.refine.source_fit import SourceFit
from rootshift.adaptation.uncertainty.familiarity import Familiarity
from rootshift.aliases import Side
from rootshift.learning import TINY
from rootshift.learning.temperature import temper

# The embedding flattens the probabilities, and a gallery item's most. That keeps a misclassified
# item, or one of a class that was never labelled, near the queries that it matches.
_PROFILE_POWERS: dict[Side, float] = {"source": 0.6, "target": 0.85}


class JointClassifier(NamedTuple):
    """A linear classifier of the experts' joint directions."""

    weights: Tensor  # [experts], which sum to 1
    source_prototypes: Tensor  # [classes, joint width], unit vectors
    prototypes: Tensor  # [classes, joint width], the target's, in logits
    bias: Tensor  # [classes]
    trust: Tensor  # [], its share of a target item's answer; the source's classifiers give the rest
    # [2], around the source's origin and the target's. An item whose best cosine to a source
    # prototype is below both is of an unknown class.
    least_cosines: Tensor


class _Expert(nn.Module):
    def __init__(self, scaling: Scaling, source: PrototypeClassifier, target: Space) -> None:
        super().__init__()
        self.scaling, self.source, self.target = Stored(scaling), Stored(source), Stored(target)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The source classifier's logits, and unit vectors around each side's origin."""
        points, source = self.scaling.get().apply(features), self.source.get()
        space = self.target.get()
        return (
            source.logits(source.cosines(source.directions(points))),
            space._replace(origin=source.origin).directions(points),
            space.directions(points),
        )


class FeatureHead(TemperedHead):
    """Its input ends with each expert's features, and starts with those that `familiarity` reads.

    These are the first expert's too, unless it got no weight. Nothing of a single item is kept.
    """

    def __init__(self, *, widths: list[int], classes: int, landmarks: list[int]) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {
            "widths": widths,
            "classes": classes,
            "landmarks": landmarks,
        }
        self.experts = nn.ModuleList(
            _Expert(
                Scaling.blank(width), PrototypeClassifier.blank(width, classes), Space.blank(width)
            )
            for width in widths
        )
        prototypes = classes, sum(widths) + len(widths)
        shapes = (len(widths),), prototypes, prototypes, (classes,), (), (2,)
        self.joint = Stored(JointClassifier(*map(torch.zeros, shapes)))
        self.familiarity = Stored(Familiarity.blank(*landmarks))

    @classmethod
    def of(
        cls,
        fits: Sequence[SourceFit],
        spaces: Sequence[Space],
        joint: JointClassifier,
        familiarity: Familiarity,
    ) -> Self:
        head = cls(
            widths=[len(space.origin) for space in spaces],
            classes=len(joint.bias),
            landmarks=list(familiarity.landmarks.shape),
        )
        head.experts = nn.ModuleList(
            _Expert(fit.scaling, fit.classifier, space)
            for fit, space in zip(fits, spaces, strict=True)
        )
        head.joint, head.familiarity = Stored(joint), Stored(familiarity)
        return head

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    def logits(self, features: Tensor) -> Tensor:
        source_logits, directions = self._consult_experts(features)
        return self._on_target(source_logits, directions["target"])

    def forward(self, features: Tensor, side: Side) -> Answers:
        joint = self.joint.get()
        source_logits, directions = self._consult_experts(features)
        if side == "target":
            logits = self._on_target(source_logits, directions[side])
            probabilities, profile = self.calibrated(logits), logits.softmax(dim=1)
        else:
            # Use the target's prototypes too. An item of an unlabelled class then gets similar
            # probabilities on both sides, so search can match it.
            shared = source_logits.lerp(directions[side] @ joint.prototypes.T, joint.trust / 2)
            probabilities, profile = source_logits.softmax(dim=1), shared.softmax(dim=1)
        is_foreign = self.familiarity.get().flags(features[:, : self._settings["landmarks"][1]])
        cosines = (torch.stack([*directions.values()], dim=1) @ joint.source_prototypes.T).amax(2)
        is_unknown = (cosines - joint.least_cosines).amax(dim=1) < 0
        embedding = search_embedding(directions[side], profile, _PROFILE_POWERS[side])
        return Answers(probabilities, embedding, is_foreign | is_unknown)

    def _consult_experts(self, features: Tensor) -> tuple[Tensor, dict[Side, Tensor]]:
        widths, weights = self._settings["widths"], self.joint.get().weights
        parts = features[:, -sum(widths) :].split(widths, dim=1)
        answers = [expert(part) for expert, part in zip(self.experts, parts, strict=True)]
        logits, as_source, as_target = zip(*answers, strict=True)
        return torch.stack(logits, dim=2) @ weights, {
            "source": joint_directions(as_source, weights),
            "target": joint_directions(as_target, weights),
        }

    def _on_target(self, source_logits: Tensor, directions: Tensor) -> Tensor:
        joint = self.joint.get()
        adapted = (directions @ joint.prototypes.T + joint.bias).softmax(dim=1)
        return source_logits.softmax(dim=1).lerp(adapted, joint.trust).clamp(min=TINY).log()


def search_embedding(directions: Tensor, probabilities: Tensor, power: float) -> Tensor:
    """The probabilities rank by class, and the directions by looks within a class."""
    return torch.cat([directions, temper(probabilities, power).sqrt()], dim=1)
