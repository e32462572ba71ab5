import torch
from torch.nn import functional as F

from rootshift.adaptation.class_mix import share_a_mix, target_bias
from tests.adaptation.blobs import Blobs

EVEN = torch.full((5,), 0.2)


def logits_for(counts):
    labels = torch.arange(5).repeat_interleave(torch.tensor(counts))
    return 4 * F.one_hot(labels, 5) + Blobs().noise(len(labels), 5)


def bias_for(logits, source_mix=EVEN):
    return target_bias(logits, logits.softmax(dim=1).sum(dim=0), source_mix, lean=1.0)


def test_a_favoured_class_is_held_back_when_the_mix_is_nearly_even():
    bias = bias_for(logits_for([100] * 5) + torch.tensor([1.5, 0, 0, 0, 0]))
    assert bias[0] < bias[1:].min() - 0.1


def test_absent_classes_are_not_filled():
    bias = bias_for(logits_for([250, 250, 0, 0, 0]))
    assert bias[2:].max() < bias[:2].min()


def test_an_uneven_mix_like_the_sources_is_kept():
    counts = [400, 50, 50, 50, 50]
    assert bias_for(logits_for(counts), torch.tensor(counts) / 600).argmax() == 0


def test_small_samples_of_one_mix_are_not_told_apart():
    generator = torch.Generator().manual_seed(0)
    first, second = (torch.randint(30, (300,), generator=generator).bincount() for _ in range(2))
    assert share_a_mix(first.float(), second.float())
    assert not share_a_mix(first * (torch.arange(30.0) % 2), second.float())
