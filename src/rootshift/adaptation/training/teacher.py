"""Targets for training on the unlabelled side, from a model that is adapted already."""

from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.models.model import decide
from rootshift.adaptation.problem import Fit


def teacher_beliefs(teacher: Fit) -> Tensor:
    """The teacher's class for each item, counting as much as it is sure, and not if unfamiliar."""
    confidence, guesses, unfamiliar = decide(teacher.head, teacher.features[1], "target")
    weights = confidence.square() * ~unfamiliar
    return F.one_hot(guesses, len(teacher.class_mix)) * weights[:, None]
