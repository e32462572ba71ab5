"""The head of a model that has learned from target labels."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.adaptation.labelling.principal_space import PrincipalSpace
from rootshift.adaptation.labelling.residual import Residual, as_beliefs
from rootshift.adaptation.levels.levels_head import LevelsHead
from rootshift.adaptation.models.buffers import Stored
from rootshift.adaptation.models.head import Answers, Head, TemperedHead
from rootshift.adaptation.refine.feature_head import FeatureHead, search_embedding
from rootshift.adaptation.training.network_head import NetworkHead
from rootshift.aliases import Side

MEMBER_KINDS: dict[str, type[Head]] = {
    "experts": FeatureHead,
    "network": NetworkHead,
    "levels": LevelsHead,
}
_LOGIT_SCALE = 8.0
_PROFILE_POWER = 0.85


class LabelledHead(TemperedHead):
    """A blend of other heads, its members, plus a linear correction.

    Its input is several parts of these `widths`. A member reads some of the parts, and a space
    reads one. The first member also gives the embedding and the flag. With `has_no_class`, one
    more score stands for items that were labelled as of no class, and raises the flag.
    """

    def __init__(
        self,
        *,
        widths: list[int],
        members: list[dict[str, Any]],
        spaces: list[dict[str, int]],
        classes: int,
        has_no_class: bool,
    ) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {
            "widths": widths,
            "members": members,
            "spaces": spaces,
            "classes": classes,
            "has_no_class": has_no_class,
        }
        self.members: Any = nn.ModuleList(MEMBER_KINDS[m["kind"]](**m["settings"]) for m in members)
        self.spaces: Any = nn.ModuleList(
            Stored(PrincipalSpace.blank(widths[space["part"]], space["axes"])) for space in spaces
        )
        outputs, axes = classes + has_no_class, sum(space["axes"] for space in spaces)
        shapes = (len(members),), (axes, outputs), (outputs,)
        self.correction = Stored(Residual(*map(torch.zeros, shapes)))

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    def logits(self, features: Tensor) -> Tensor:
        return self._scores(features)[0][:, : self._settings["classes"]]

    def forward(self, features: Tensor, side: Side) -> Answers:
        classes = self._settings["classes"]
        if side == "source":  # The labels say nothing of it.
            first = self._ask(0, features, side)
            new_classes = classes - first.probabilities.shape[1]
            probabilities = profile = F.pad(first.probabilities, (0, new_classes))
            unfamiliar = first.unfamiliar
        else:
            scores, first = self._scores(features)
            probabilities = self.calibrated(scores[:, :classes])
            profile, best = scores[:, :classes].softmax(dim=1), scores.argmax(dim=1)
            is_known_to_first = best < first.probabilities.shape[1]
            unfamiliar = (first.unfamiliar & is_known_to_first) | (best == classes)
        directions = F.normalize(first.embedding, dim=1)
        embedding = search_embedding(directions, profile, _PROFILE_POWER)
        return Answers(probabilities, embedding, unfamiliar)

    def _ask(self, member: int, features: Tensor, side: Side) -> Answers:
        parts = features.split(self._settings["widths"], dim=1)
        own = [parts[part] for part in self._settings["members"][member]["parts"]]
        return self.members[member](torch.cat(own, dim=1), side)

    def _scores(self, features: Tensor) -> tuple[Tensor, Answers]:
        answers = [self._ask(member, features, "target") for member in range(len(self.members))]
        beliefs = torch.stack([as_beliefs(answer.probabilities) for answer in answers])
        parts = features.split(self._settings["widths"], dim=1)
        directions = [
            space.get().directions(parts[described["part"]])
            for space, described in zip(self.spaces, self._settings["spaces"], strict=True)
        ]
        scores = self.correction.get().scores(beliefs, torch.cat(directions, dim=1))
        return _LOGIT_SCALE * scores, answers[0]
