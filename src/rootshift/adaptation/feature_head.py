"""The head that the methods on frozen features return."""

from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rootshift.adaptation.calibration import temper
from rootshift.adaptation.head import Answers, Head
from rootshift.adaptation.neighbours import Memory
from rootshift.adaptation.prototypes import Classifier, Scaling
from rootshift.aliases import Side

# In the embedding, a query commits to its likeliest class, and a gallery item stays within reach
# of its other possible ones.
_PROFILE_POWERS: dict[Side, float] = {"source": 0.85, "target": 1.2}


class Readout(NamedTuple):
    """From one side's scores to what a user sees."""

    power: Tensor  # [], calibrates the probabilities
    threshold: Tensor  # [], the best cosine below which an item is unfamiliar


Record = TypeVar("Record", Classifier, Memory, Readout, Scaling)


class _Stored(nn.Module, Generic[Record]):
    """A named tuple of tensors, kept as buffers."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        self._kind: type[Record] = type(record)
        self.set(record)

    def set(self, record: Record) -> None:
        for name, value in record._asdict().items():
            self.register_buffer(name, value.clone(memory_format=torch.contiguous_format))

    def get(self) -> Record:
        return self._kind(*(getattr(self, name) for name in self._kind._fields))


class FeatureHead(Head):
    """A classifier for each side and, once adapted, a memory of target items to consult."""

    def __init__(
        self, *, features: int, classes: int, anchors: int = 0, neighbours: int = 0
    ) -> None:
        super().__init__()
        self._settings = {
            "features": features,
            "classes": classes,
            "anchors": anchors,
            "neighbours": neighbours,
        }
        readout = Readout(torch.ones(()), torch.zeros(()))
        self.scaling = _Stored(Scaling(torch.ones(features), torch.tensor(False)))
        self.source = _Stored(Classifier.blank(features, classes))
        self.target = _Stored(Classifier.blank(features, classes))
        self.source_readout = _Stored(readout)
        self.target_readout = _Stored(readout)
        self.memory = _Stored(Memory.blank(anchors, features + 1, classes))

    def settings(self) -> dict[str, Any]:
        return dict(self._settings)

    def forward(self, features: Tensor, side: Side) -> Answers:
        source, target = self.source.get(), self.target.get()
        classifier = source if side == "source" else target
        directions = classifier.directions(self.scaling.get().apply(features))
        probabilities = classifier.logits(classifier.cosines(directions)).softmax(dim=1)
        if side == "source":
            # Classes without labels are only found across the gap if both sides describe them
            # in much the same terms.
            shared = source._replace(prototypes=(source.prototypes + target.prototypes) / 2)
            profile = shared.logits(shared.cosines(directions)).softmax(dim=1)
            readout = self.source_readout.get()
        else:
            if neighbours := self._settings["neighbours"]:
                probabilities = self.memory.get().consult(directions, probabilities, neighbours)
            profile, readout = probabilities, self.target_readout.get()
        return Answers(
            temper(probabilities, readout.power),
            torch.cat([directions, temper(profile, _PROFILE_POWERS[side]).sqrt()], dim=1),
            # The target's prototypes would hide an unknown class that they have moved toward.
            source.cosines(directions).amax(dim=1) < readout.threshold,
        )
