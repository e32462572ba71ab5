import math

import numpy as np
import pytest
import torch

from rootshift.adaptation.training import losses
from rootshift.adaptation.training.losses import Outputs

SIZE, WIDTH, CLASSES = 6, 4, 3


@pytest.fixture
def outputs():
    torch.manual_seed(0)
    embeddings = (torch.randn(SIZE, WIDTH, requires_grad=True) for _ in range(2))
    logits = ((4 * torch.randn(SIZE, CLASSES)).requires_grad_() for _ in range(2))
    return Outputs(*embeddings, *logits, torch.arange(SIZE) % CLASSES, torch.arange(SIZE), 0.2)


@pytest.mark.parametrize("conditional", [False, True])
def test_the_adversary_matches_a_loop_and_reverses_its_gradient(outputs, conditional):
    importance = torch.tensor([2.0, 1.0, 0.0])
    term = losses.Adversarial(WIDTH, importance, conditional=conditional)

    def chance_of_target(embedding, logits):
        joint = torch.outer(logits.detach().softmax(0), embedding).flatten()
        return term.discriminator(joint if conditional else embedding).sigmoid()[0]

    expected = 0
    for row in range(SIZE):
        source = chance_of_target(outputs.source_embedding[row], outputs.source_logits[row])
        target = chance_of_target(outputs.target_embedding[row], outputs.target_logits[row])
        expected -= (importance[outputs.labels[row]] * (1 - source).log() + target.log()) / SIZE / 2
    actual = term(outputs)
    torch.testing.assert_close(actual, expected)
    wanted = outputs.target_embedding, term.discriminator[0].weight
    ours, plain = (torch.autograd.grad(loss, wanted) for loss in (actual, expected))
    torch.testing.assert_close(ours[0], -(2 / (1 + math.exp(-2)) - 1) * plain[0])
    torch.testing.assert_close(ours[1], plain[1])


def test_center_loss_matches_a_loop_and_its_centres_find_the_class_means(outputs):
    term = losses.CenterLoss(WIDTH, CLASSES, source=0.3, target=0.7)
    for _ in range(40):
        term(outputs)
    means = [outputs.source_embedding[outputs.labels == c].mean(0) for c in range(CLASSES)]
    expected, confident = 0, 0
    for row in range(SIZE):
        expected += (
            0.3 * (outputs.source_embedding[row] - means[outputs.labels[row]]).square().sum()
        )
        confidence, guess = outputs.target_logits[row].softmax(0).max(0)
        if confidence > 0.9:
            confident += 1
            expected += 0.7 * (outputs.target_embedding[row] - means[guess]).square().sum()
    assert 0 < confident < SIZE
    torch.testing.assert_close(term(outputs), expected / SIZE / 2)


def test_the_nuclear_norm_is_numpys(outputs):
    term = losses.NuclearNorm(torch.full((CLASSES,), 1 / CLASSES), weight=0.5)
    expected = np.linalg.norm(outputs.target_logits.detach().softmax(1), "nuc")
    assert term(outputs).item() == pytest.approx(-0.5 * expected)


def test_the_reweighted_nuclear_norm_is_best_at_the_given_mix(outputs):
    term = losses.NuclearNorm(torch.tensor([0.8, 0.2]), weight=1)

    def loss(in_first):
        logits = 50 * torch.eye(2)[(torch.arange(10) >= in_first).long()]
        return term(outputs._replace(target_logits=logits))

    assert min(range(11), key=loss) == 8


def test_distillation_matches_a_loop(outputs):
    beliefs = torch.rand(SIZE, CLASSES) / CLASSES
    outputs = outputs._replace(target_rows=torch.arange(SIZE).flip(0))
    rows = zip(outputs.target_logits, outputs.target_rows, strict=True)
    expected = sum(-(beliefs[row] * logits.log_softmax(0)).sum() for logits, row in rows) / SIZE
    torch.testing.assert_close(losses.Distillation(beliefs)(outputs), 0.3 * expected)
    fading = losses.Distillation(beliefs, fades=True)
    torch.testing.assert_close(fading(outputs), 0.6 * expected)
    assert fading(outputs._replace(progress=0.7)) == 0


def test_self_training_counts_the_items_that_are_sure_when_undistorted(outputs):
    undistorted = 4 * outputs.source_logits.detach()
    undistorted[::2] /= 100
    terms = [
        -logits.log_softmax(0)[plain.argmax()]
        for logits, plain in zip(outputs.target_logits, undistorted, strict=True)
        if plain.softmax(0).max() > 0.9
    ]
    assert 0 < len(terms) < SIZE
    found = losses.SelfTraining()(outputs._replace(undistorted_logits=undistorted))
    torch.testing.assert_close(found, losses.ramp(outputs.progress) * sum(terms) / SIZE)
