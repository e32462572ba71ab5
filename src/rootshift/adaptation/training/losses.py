"""The loss terms. Each is a module from one step's outputs to a weighted scalar.

The loop calls them in float32 with autocast off.
"""

import math
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CONFIDENT = 0.9
_DISCRIMINATOR_WIDTH = 256
_WIDEST_OUTER_PRODUCT = 4096
_PROJECTED_WIDTH = 1024
_CENTRE_RATE = 0.5
_LASTING_TEACHER_WEIGHT = 0.3  # Any more, and the network only repeats its teacher.


class Outputs(NamedTuple):
    source_embedding: Tensor  # [size, width]
    target_embedding: Tensor
    source_logits: Tensor  # [size, classes]
    target_logits: Tensor
    labels: Tensor  # [size], the source's
    target_rows: Tensor  # [size]
    progress: float  # 0..1
    undistorted_logits: Tensor | None = None  # The target items' own, without a gradient.


def ramp(progress: float) -> float:
    """From 0 to 1, so that terms on the target wait until its predictions mean something."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


class CrossEntropy(nn.Module):
    def __init__(self, *, smoothing: float = 0.0) -> None:
        super().__init__()
        self.smoothing = smoothing

    def forward(self, outputs: Outputs) -> Tensor:
        return F.cross_entropy(
            outputs.source_logits, outputs.labels, label_smoothing=self.smoothing
        )


class Adversarial(nn.Module):
    """DANN: a discriminator on the embedding, behind gradient reversal.

    With `conditional` it is CDAN, and sees the outer product of embedding and probabilities.
    `importance` weighs each source class, so that the source it aligns to has the target's mix.
    """

    importance: Tensor
    embedding_projection: Tensor | None
    class_projection: Tensor | None

    def __init__(self, width: int, importance: Tensor, *, conditional: bool) -> None:
        super().__init__()
        self.conditional = conditional
        classes = len(importance)
        inputs = width * classes if conditional else width
        is_projected = inputs > _WIDEST_OUTER_PRODUCT
        for name, rows in (("embedding_projection", width), ("class_projection", classes)):
            self.register_buffer(
                name, torch.randn(rows, _PROJECTED_WIDTH) if is_projected else None
            )
        self.register_buffer("importance", importance)
        self.discriminator = nn.Sequential(
            nn.Linear(_PROJECTED_WIDTH if is_projected else inputs, _DISCRIMINATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(_DISCRIMINATOR_WIDTH, _DISCRIMINATOR_WIDTH),
            nn.ReLU(),
            nn.Linear(_DISCRIMINATOR_WIDTH, 1),
        )

    def forward(self, outputs: Outputs) -> Tensor:
        inputs = torch.cat([outputs.source_embedding, outputs.target_embedding])
        # The same values, with a gradient of -ramp.
        inputs = inputs.detach() - ramp(outputs.progress) * (inputs - inputs.detach())
        if self.conditional:
            logits = torch.cat([outputs.source_logits, outputs.target_logits])
            inputs = self._condition(inputs, logits.detach().softmax(dim=1))
        source, target = self.discriminator(inputs)[:, 0].chunk(2)
        weights = self.importance[outputs.labels]
        source_loss = (weights * F.softplus(source)).sum() / weights.sum().clamp(min=1e-6)
        return (source_loss + F.softplus(-target).mean()) / 2

    def _condition(self, embedding: Tensor, probabilities: Tensor) -> Tensor:
        if self.embedding_projection is None or self.class_projection is None:
            return (probabilities[:, :, None] * embedding[:, None, :]).flatten(1)
        product = (embedding @ self.embedding_projection) * (probabilities @ self.class_projection)
        return product / math.sqrt(_PROJECTED_WIDTH)


class CenterLoss(nn.Module):
    """Half the mean squared distance to the class's centre, which follows the source's items.

    Source items count by their label, and confident target items by their prediction.
    """

    centres: Tensor

    def __init__(self, width: int, classes: int, *, source: float, target: float) -> None:
        super().__init__()
        self.source_weight, self.target_weight = source, target
        self.register_buffer("centres", torch.zeros(classes, width))

    def forward(self, outputs: Outputs) -> Tensor:
        confidence, guesses = outputs.target_logits.detach().softmax(dim=1).max(dim=1)
        source_offsets = outputs.source_embedding - self.centres[outputs.labels]
        target_offsets = outputs.target_embedding - self.centres[guesses]
        source = source_offsets.square().sum(dim=1).mean()
        # Not a mean, as a run on the source alone has no target items.
        target = target_offsets.square().sum(dim=1) @ (confidence > CONFIDENT).float()
        target = target / len(outputs.labels)
        # The update of Wen et al., whose pace does not depend on the loss's weight.
        members = F.one_hot(outputs.labels, len(self.centres)).T.float()
        pull = members @ source_offsets.detach() / (1 + members.sum(dim=1, keepdim=True))
        self.centres += _CENTRE_RATE * pull
        return (self.source_weight * source + self.target_weight * target) / 2


class NuclearNorm(nn.Module):
    """Minus the sum of the singular values of the target batch's probabilities.

    For confident predictions that sum is `sum(sqrt(count))` over classes, largest when the
    counts are equal. Scaling each column by `sqrt(mix)` moves the optimum to the given mix.
    """

    scales: Tensor

    def __init__(self, mix: Tensor, *, weight: float) -> None:
        super().__init__()
        self.weight = weight
        self.register_buffer("scales", (mix * len(mix)).sqrt())

    def forward(self, outputs: Outputs) -> Tensor:
        probabilities = outputs.target_logits.softmax(dim=1) * self.scales
        # The decomposition raises on NaN. The other terms carry it to the loop's own check.
        return -self.weight * torch.linalg.svdvals(probabilities.nan_to_num()).sum()


class SelfTraining(nn.Module):
    """FixMatch: a distorted target item must get the class that the item itself is surely given."""

    def forward(self, outputs: Outputs) -> Tensor:
        confidence, guesses = cast(Tensor, outputs.undistorted_logits).softmax(dim=1).max(dim=1)
        losses = F.cross_entropy(outputs.target_logits, guesses, reduction="none")
        return ramp(outputs.progress) * (losses * (confidence > CONFIDENT)).mean()


class Distillation(nn.Module):
    """Cross-entropy toward a teacher's beliefs about each target item, `[items, classes]`.

    A row that sums to less than 1 counts for that much less. With `fades`, the term is gone by
    the middle of the run: the teacher gives a safe start, and no ceiling.
    """

    beliefs: Tensor

    def __init__(self, beliefs: Tensor, *, fades: bool = False) -> None:
        super().__init__()
        self.fades = fades
        self.register_buffer("beliefs", beliefs)

    def forward(self, outputs: Outputs) -> Tensor:
        weight = max(0, 1 - 2 * outputs.progress) if self.fades else _LASTING_TEACHER_WEIGHT
        return weight * F.cross_entropy(outputs.target_logits, self.beliefs[outputs.target_rows])
