"""Checking an adapted model against evidence that it did not produce, to get a `Reference`.

A model cannot see its own failure. The witnesses are the labels of each item's nearest source
items, its neighbours in the target, and the source's cross-validated classifier.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from rootshift.adaptation.models.head import Answers
from rootshift.adaptation.refine.centring import LIKE_SOURCE, WIDEST_NEAR_GAP
from rootshift.adaptation.refine.expert import Expert
from rootshift.adaptation.uncertainty.estimate import Reference
from rootshift.learning import TINY
from rootshift.learning.temperature import temperature_for_accuracy

_LEAST_VOTE = 0.78  # The share of items on which the nearest source items agree with the model.
_LEAST_COHERENCE = 0.7
# With few classes, one cluster on the wrong class is a large error, so the items must lie closer.
_LEAST_CLOSENESS, _MORE_FOR_FEW_CLASSES = 0.42, 0.45
_LEAST_SKILL = 0.7  # In features that hardly show the classes, anything is like the source.
_LEAST_PLAIN_CLOSENESS = 0.75  # An offset can make a single cluster look like any class.
_MOST_UNFAMILIAR = 0.2


def check_against_witnesses(
    rows: Tensor, answers: Answers, experts: Sequence[Expert], weights: Tensor
) -> Reference:
    """`answers` are the model's for the experts' target items, before calibration."""
    probabilities, guesses = answers.probabilities, answers.probabilities.argmax(dim=1)

    def blend(parts: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(parts), dim=-1).float() @ weights

    votes = blend([F.one_hot(e.votes.mode(dim=1).values, probabilities.shape[1]) for e in experts])
    signs = [(e.gap, e.closeness, e.source.skill, e.graph.coherence(guesses)) for e in experts]
    gap, closeness, skill, coherence = (weights @ torch.tensor(signs)).tolist()
    plain_closeness = float(weights @ torch.tensor([e.centring.plain_closeness for e in experts]))
    is_near, is_like_source = gap < WIDEST_NEAR_GAP, closeness >= LIKE_SOURCE
    has_known_classes = float(answers.unfamiliar.float().mean()) <= _MOST_UNFAMILIAR
    least_closeness = _LEAST_CLOSENESS + _MORE_FOR_FEW_CLASSES / probabilities.shape[1] ** 0.5

    # The target falls into clusters, and the source agrees on the class of each.
    is_clustered = (
        (is_like_source or (is_near and closeness >= least_closeness))
        and coherence >= _LEAST_COHERENCE
        and float(votes.gather(1, guesses[:, None]).mean()) >= _LEAST_VOTE
    )
    # Or its items look so like the source's that what was measured there still holds.
    is_alike = is_near and is_like_source and plain_closeness >= _LEAST_PLAIN_CLOSENESS
    if not is_clustered and is_alike and skill >= _LEAST_SKILL:
        held_out = blend([e.source.classifier.logits(e.source.held_out.cosines) for e in experts])
        on_target = blend([e.source.classifier.logits(e.cosines) for e in experts])
        accuracy = _thresholded_confidence(held_out, experts[0].source.held_out.labels, on_target)
        logits = probabilities.clamp(min=TINY).log()
        beliefs = (logits / temperature_for_accuracy(logits, accuracy)).softmax(dim=1)
        return Reference(rows, beliefs, has_known_classes)
    is_reliable = is_clustered and has_known_classes
    if is_reliable:
        votes = _as_confirmations(votes, guesses)
    return Reference(rows, (probabilities + votes) / 2, is_reliable)


def _as_confirmations(votes: Tensor, guesses: Tensor) -> Tensor:
    """Keep the votes for each guess, and spread those against it over all the other classes.

    The vote repeats many mistakes of any source-only model, and would otherwise flatter one.
    """
    classes, in_favour = votes.shape[1], votes.gather(1, guesses[:, None])
    return torch.where(F.one_hot(guesses, classes) > 0, in_favour, (1 - in_favour) / (classes - 1))


def _thresholded_confidence(held_out: Tensor, labels: Tensor, on_target: Tensor) -> float:
    """The share of target logits that pass a threshold of confidence (ATC, Garg et al., 2022).

    The threshold lets as many held-out source items pass as were right.
    """
    confidences, guesses = held_out.softmax(dim=1).max(dim=1)
    threshold = confidences.quantile((guesses != labels).float().mean())
    return float((on_target.softmax(dim=1).amax(dim=1) >= threshold).float().mean())
