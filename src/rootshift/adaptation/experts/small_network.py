"""Training the small network on distorted copies of the source. It never sees the target."""

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from rootshift.adaptation.problem import Problem
from rootshift.adaptation.training.batches import Batches
from rootshift.adaptation.training.distortion import distort
from rootshift.adaptation.training.losses import CrossEntropy
from rootshift.adaptation.training.trainer import Learner, Trainer
from rootshift.adaptation.training.training_settings import Schedule
from rootshift.cache import cache_key
from rootshift.data.preprocessing import Preprocessing
from rootshift.encoders.backbones import SMALL_NETWORK, build_encoder
from rootshift.encoders.descriptors import Descriptor, SmallNetworkFeatures, as_pixels, shrink
from rootshift.encoders.encoder import Encoder
from rootshift.engine.domain import Domain

SCHEDULE = Schedule(
    train="all",
    steps=1500,
    batch_size=64,
    optimiser="adamw",
    backbone_rate=6e-3,
    head_rate=6e-3,
    uses_target=False,
)
_LABEL_SMOOTHING = 0.1


def train_small_network(problem: Problem, preprocessing: Preprocessing) -> SmallNetworkFeatures:
    """Its weights are cached, so another target for the same source costs no training."""
    encoder = build_encoder(SMALL_NETWORK, size=SmallNetworkFeatures.SIZE, seed=problem.seed)
    source = problem.source.digests, problem.source.labels.tolist()
    cache = problem.engine.cache
    key = cache_key(
        encoder.fingerprint(), SCHEDULE, source, preprocessing, problem.engine.runtime.dtype
    )
    if (saved := cache.get(key)) is not None:
        encoder.load_state_dict(safetensors.torch.load(saved.tobytes()))
    else:
        _train(encoder, problem, preprocessing)
        cache.put(key, np.frombuffer(safetensors.torch.save(encoder.state_dict()), np.uint8))
    return SmallNetworkFeatures(preprocessing, encoder)


def _train(encoder: Encoder, problem: Problem, preprocessing: Preprocessing) -> None:
    learner = Learner(encoder, 0, _Classifier(problem.class_count))
    batches = _DistortedBatches(problem, encoder, preprocessing)
    terms = [CrossEntropy(smoothing=_LABEL_SMOOTHING)]
    Trainer(problem, learner, terms, batches, SCHEDULE).run(identity=SMALL_NETWORK)
    learner.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]


class _Classifier(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(SmallNetworkFeatures.width, classes))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        return features, features @ self.weight


class _Thumbnails(Descriptor):
    def forward(self, pixels: Tensor) -> Tensor:
        return shrink(pixels[:, 0].movedim(-1, 1).float(), SmallNetworkFeatures.SIZE).round().byte()


class _DistortedBatches(Batches):
    most_items = 5000  # Decoding more would take longer than the training.

    def __init__(self, problem: Problem, encoder: Encoder, preprocessing: Preprocessing) -> None:
        self._encoder, self._thumbnails = encoder, _Thumbnails(preprocessing)
        super().__init__(problem, 0, SCHEDULE)
        self._chances = (1 / self.labels.bincount()[self.labels]).cpu()

    def _draw_rows(self, count: int, size: int, generator: torch.Generator) -> Tensor:
        """Every class is drawn equally often, since the target's class mix is not known."""
        return torch.multinomial(self._chances, size, replacement=True, generator=generator)

    def _load(self, domain: Domain, side_size: int) -> Tensor:
        return self._problem.engine.read(domain.collection, self._thumbnails).features[:, None]

    def _vary(self, stored: Tensor, generator: torch.Generator | None) -> Tensor:
        return self._encoder.normalise(as_pixels(distort(stored.float())))
