"""Targets for training on the unlabelled side, from `refine`."""

from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.models.model import answer_in_blocks
from rootshift.adaptation.refine.refinement import Refinement


def teacher_beliefs(teacher: Refinement, target: Tensor) -> Tensor:
    """The teacher's class for each item, counting as much as it is sure, and not if unfamiliar."""
    answers = answer_in_blocks(teacher.head, target, "target")
    confidence, guesses = answers.probabilities.max(dim=1)
    weights = confidence.square() * ~answers.unfamiliar
    return F.one_hot(guesses, answers.probabilities.shape[1]) * weights[:, None]
