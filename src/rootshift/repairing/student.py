"""The user's network as it is trained, and what it is trained on."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from rootshift.classifier.image_classifier import (
    ImageClassifier,
    are_probabilities,
    several_outputs,
)
from rootshift.errors import RootshiftError
from rootshift.isolation import seeded
from rootshift.learning import TINY

BATCH = 48
_PROBES = 4


class PixelNetwork(nn.Module):
    """A copy of the user's network, from plain pixels to logits and its last hidden features."""

    mean: Tensor
    std: Tensor

    def __init__(self, classifier: ImageClassifier, probes: Tensor) -> None:
        super().__init__()
        assert classifier.model.checkpoint and classifier.normalisation
        self.network = copy.deepcopy(classifier.model.checkpoint.network).cpu()
        for name, values in classifier.normalisation._asdict().items():
            self.register_buffer(name, 255 * torch.tensor(values))
        self._output, self._ends_in_softmax = classifier.output, False
        linear = (layer for layer in self.network.modules() if isinstance(layer, nn.Linear))
        self._last_layers = [m for m in linear if m.out_features == len(classifier.order)]
        with torch.no_grad():
            try:
                scores, features = self._laid_out(torch.channels_last)(probes[:_PROBES])
            except RuntimeError:  # That layout is faster, but a network's `view` may refuse it.
                scores, features = self._laid_out(torch.contiguous_format)(probes[:_PROBES])
        if scores.shape[1] != len(classifier.order):
            raise RootshiftError("repair needs a network that gives a score for each class")
        self._ends_in_softmax = bool(are_probabilities(scores.numpy()).all())
        self.width = features.shape[1]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """If no linear layer gives the scores, they serve as the features too."""
        images, inputs = ((pixels - self.mean) / self.std).movedim(-1, 1), []
        with ExitStack() as hooks:
            for layer in self._last_layers:
                hooks.enter_context(layer.register_forward_pre_hook(lambda _, x: inputs.extend(x)))
            outputs = several_outputs(self.network(images.contiguous(memory_format=self._layout)))
        scores = [*outputs][self._output].flatten(1).float()
        features = inputs[-1].reshape(len(scores), -1) if inputs else scores
        return (scores + TINY).log() if self._ends_in_softmax else scores, features

    @torch.no_grad()
    def logits(self, pixels: Tensor) -> Tensor:
        batches = pixels.split(BATCH)
        return torch.cat([self(batch.to(self.mean.device))[0].cpu() for batch in batches])

    def _laid_out(self, layout: torch.memory_format) -> Self:
        self._layout = layout
        return self.eval().to(memory_format=layout)


class Examples(NamedTuple):
    pixels: Tensor  # [items, H, W, 3], uint8, at the network's size
    beliefs: Tensor  # [items, outputs], one-hot. All zero if the class has no output.
    hints: Tensor  # [items, width], the teacher's features


@dataclass(frozen=True)
class Course:
    """All that decides the result of training."""

    original: PixelNetwork
    source: Examples | None
    target: Examples  # Its first `held_out` items are not trained on until they have tested it.
    held_out: int
    steps: int | None
    learning_rate: float | None
    seed: int


class Student(nn.Module):
    held_out_answers: Tensor  # Part of a checkpoint, so that a resumed run still has them.

    def __init__(self, course: Course) -> None:
        super().__init__()
        self.learner = copy.deepcopy(course.original).cpu()
        self.register_buffer("held_out_answers", torch.zeros(course.held_out, dtype=torch.long))
        with seeded(course.seed):
            self.to_hints = nn.Linear(self.learner.width, course.target.hints.shape[1])

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Logits, and its guess at the hints."""
        logits, features = self.learner(pixels)
        return logits, self.to_hints(features)
