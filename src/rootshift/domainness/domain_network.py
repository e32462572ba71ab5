"""The network behind occlusion maps: a pretrained one, fine-tuned to tell the two sides apart."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from rootshift.data.items import Item
from rootshift.encoders.encoder import Encoder
from rootshift.encoders.runtime import Runtime
from rootshift.engine.fetching import for_each
from rootshift.learning.loop import train

_MOST_STEPS = 150
_MOST_EPOCHS = 8
_PER_SIDE = 8
_BACKBONE_RATE = 3e-4
_CLASSIFIER_RATE = 3e-3


def fine_tune_on_domains(
    encoder: Encoder, source: Sequence[Item], target: Sequence[Item], runtime: Runtime, *, seed: int
) -> Encoder:
    """A trained copy of `encoder`. Batch norm keeps its statistics, as the batches are small."""
    encoder = copy.deepcopy(encoder).to(runtime.device).requires_grad_(True)
    random = np.random.default_rng(seed)
    sides = [
        torch.from_numpy(np.stack(for_each(lambda item: item.views(encoder.preprocessing), items)))
        for items in (source, target)
    ]
    with torch.no_grad():
        width = encoder(sides[0][:1].to(runtime.device)).shape[1]
    classifier = nn.utils.skip_init(nn.Linear, width, 1, device=runtime.device)
    for parameter in classifier.parameters():
        nn.init.zeros_(parameter)
    optimiser = torch.optim.AdamW(
        [
            {"params": encoder.parameters(), "lr": _BACKBONE_RATE},
            {"params": classifier.parameters(), "lr": _CLASSIFIER_RATE},
        ]
    )
    steps = min(_MOST_STEPS, _MOST_EPOCHS * max(map(len, sides)) // _PER_SIDE + 1)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    truth = torch.arange(2.0, device=runtime.device).repeat_interleave(_PER_SIDE)

    def loss_at(step: int) -> Tensor:
        pixels = torch.cat([side[random.choice(len(side), _PER_SIDE).tolist()] for side in sides])
        with runtime.autocast():
            features = encoder(pixels.to(runtime.device))
        return F.binary_cross_entropy_with_logits(classifier(features)[:, 0], truth)

    train(loss_at, schedule, range(steps), title="Fine-tuning the domain network")
    return encoder.cpu()
