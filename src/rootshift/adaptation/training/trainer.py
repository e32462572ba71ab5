"""Training on a `Problem`: a source of batches, a list of loss terms, and checkpoints."""

from collections.abc import Sequence
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from rootshift.adaptation.problem import Problem
from rootshift.adaptation.training.batches import Batches
from rootshift.adaptation.training.losses import Outputs
from rootshift.adaptation.training.training_settings import Schedule
from rootshift.cache import cache_key
from rootshift.encoders.encoder import Encoder, weights_digest
from rootshift.isolation import reseed, seeded
from rootshift.learning.loop import Diverged
from rootshift.learning.resumable import step_seed, train_resumably, warm_cosine

_MOMENTUM = 0.9
_SGD_DECAY = 5e-4
_COOL_DOWN = 0.3


class Learner(nn.Module):
    """The stages of an encoder from `start` on, and a classifier of their pooled features.

    In training, a vision transformer sees a random `patch_share` of each image's patches.
    With `keeps_statistics`, the encoder's batch norm stays as it was pretrained.
    """

    def __init__(
        self,
        encoder: Encoder | None,
        start: int,
        classifier: nn.Module,
        *,
        patch_share: float = 1,
        keeps_statistics: bool = False,
    ) -> None:
        super().__init__()
        self.patch_share, self._keeps_statistics = patch_share, keeps_statistics
        self.encoder, self.start, self.classifier = encoder, start, classifier

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.encoder and self._keeps_statistics:
            self.encoder.eval()
        return self

    def backbone_parameters(self) -> list[nn.Parameter]:
        if self.encoder is None:
            return []
        trained = nn.ModuleList(self.encoder.stages[self.start :]) if self.start else self.encoder
        return list(trained.parameters())

    def features(self, inputs: Tensor) -> Tensor:
        if self.encoder is None:
            return inputs.flatten(1)
        if not (self.training and self.patch_share < 1 and self.encoder.has_patch_tokens):
            return self.encoder.run(inputs, self.start)
        tokens = inputs if self.start else self.encoder.run(inputs, stop=1)  # [n, views, tokens, C]
        prefix = cast(int, self.encoder.network.num_prefix_tokens)
        return self.encoder.run(_drop_patches(tokens, prefix, self.patch_share), max(self.start, 1))


def _drop_patches(tokens: Tensor, prefix: int, share: float) -> Tensor:
    """Keep the first `prefix` of `[items, views, tokens, C]`, and a random `share` of the rest."""
    images = tokens.flatten(0, 1)
    draws = torch.rand(images.shape[:2], device=tokens.device)
    draws[:, :prefix] = torch.arange(-prefix, 0, device=tokens.device)
    kept = draws.argsort(dim=1)[:, : prefix + round(share * (draws.shape[1] - prefix))]
    rows = torch.arange(len(images), device=tokens.device)[:, None]
    return images[rows, kept].unflatten(0, tokens.shape[:2])


class Trainer:
    def __init__(
        self,
        problem: Problem,
        learner: Learner,
        terms: Sequence[nn.Module],
        batches: Batches,
        schedule: Schedule,
    ) -> None:
        self._problem, self.batches, self.schedule = problem, batches, schedule
        self.learner, self._terms = learner, nn.ModuleList(terms)
        self._state = nn.ModuleList([learner, self._terms])
        self._state.to(problem.engine.runtime.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        if learner.encoder:
            learner.encoder.choose_attention(problem.engine.runtime)
        self.optimiser = self._make_optimiser()

    def run(self, *, identity: object) -> None:
        """Train. `identity` is whatever sets the terms apart besides their state."""
        problem, cache = self._problem, self._problem.engine.cache
        data = problem.source.digests, problem.source.labels.tolist(), problem.target.digests
        encoders = problem.encoder, self.learner.encoder
        inputs = [encoder and encoder.fingerprint() for encoder in encoders], problem.engine.runtime
        state = weights_digest(self._state), self.schedule, identity, problem.seed
        key = cache_key(state, data, inputs)
        with seeded(problem.seed, problem.engine.runtime.device):
            train_resumably(
                self._state,
                self.loss_at,
                self.optimiser,
                self._rate_factor,
                steps=self.schedule.steps,
                store=cache,
                key=key,
            )
        self.learner.eval()

    def loss_at(self, step: int) -> Tensor:
        seed = step_seed(self._problem.seed, step)
        generator = reseed(seed, self._problem.engine.runtime.device)  # Dropout draws from it too.
        size = self.schedule.batch_size
        batch = self.batches.draw(size, generator)
        undistorted = None
        if batch.undistorted is not None:
            with torch.no_grad():
                undistorted = self._classify(batch.undistorted, training=False)[1]
        embedding, logits = self._classify(batch.inputs, training=True)
        outputs = Outputs(
            *(embedding[:size], embedding[size:], logits[:size], logits[size:]),
            batch.labels,
            batch.target_rows,
            step / self.schedule.steps,
            undistorted,
        )
        return torch.stack([term(outputs) for term in self._terms]).sum()

    def _classify(self, inputs: Tensor, *, training: bool) -> tuple[Tensor, Tensor]:
        if self.learner.training != training:
            self.learner.train(training)
        with self._problem.engine.runtime.autocast():
            features = self.learner.features(inputs)
        return self.learner.classifier(features.float())

    @torch.no_grad()
    def source_features(self) -> Tensor:
        """The present features of the items that training draws on, without augmentation."""
        self.learner.eval()
        inputs = self.batches.unchanged_source(2 * self.schedule.batch_size)
        with self._problem.engine.runtime.autocast():
            features = torch.cat([self.learner.features(batch).float() for batch in inputs])
        if not features.isfinite().all():
            raise Diverged("the features are not finite")
        return features.cpu()

    def _make_optimiser(self) -> torch.optim.Optimizer:
        schedule, backbone = self.schedule, self.learner.backbone_parameters()
        self.learner.requires_grad_(False).eval()
        head = [*self.learner.classifier.parameters(), *self._terms.parameters()]
        groups: list[dict[str, Any]] = [
            {"params": [p.requires_grad_() for p in parameters], "lr": rate}
            for parameters, rate in ((backbone, schedule.backbone_rate), (head, schedule.head_rate))
            if parameters
        ]
        if schedule.optimiser == "sgd":
            return torch.optim.SGD(groups, momentum=_MOMENTUM, weight_decay=_SGD_DECAY, fused=True)
        return torch.optim.AdamW(groups, fused=True)

    def _rate_factor(self, progress: float) -> float:
        if self.schedule.optimiser == "sgd":
            # The decay of DANN and CDAN, brought to rest because the last step is the result.
            return (1 + 10 * progress) ** -0.75 * min((1 - progress) / _COOL_DOWN, 1)
        return warm_cosine(progress)
