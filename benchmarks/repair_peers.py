"""Test-time adaptation, as published, to set beside `repair`. Each changes the network given."""

import torch
from torch import nn

from benchmarks.user_models import normalise

BATCH = 64


def batches_of(images):
    order = torch.randperm(len(images), generator=torch.Generator().manual_seed(0))
    return [normalise(images[rows]) for rows in order.tensor_split(-(-len(images) // BATCH))]


def batch_norm_adapted(network, images):
    """AdaBN (Li et al., 2016): every batch norm takes the target's statistics."""
    torch.optim.swa_utils.update_bn(batches_of(images), network)
    return network.eval()


def tent(network, images):
    """TENT (Wang et al., 2021): one pass that lowers entropy through batch norm's weights."""
    norms = [layer for layer in network.modules() if isinstance(layer, nn.BatchNorm2d)]
    network.requires_grad_(False).train()
    weights = [p.requires_grad_() for norm in norms for p in (norm.weight, norm.bias)]
    optimiser = torch.optim.Adam(weights, 1e-3)
    for batch in batches_of(images):
        torch.distributions.Categorical(logits=network(batch)).entropy().mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    return batch_norm_adapted(network, images)
