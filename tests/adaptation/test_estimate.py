import pytest
import torch

from rootshift.adaptation.estimate import Reference, class_accuracy, estimate_accuracy
from rootshift.adaptation.refine import refine
from tests.adaptation.blobs import Blobs, accuracy, predicted

BELIEFS = torch.tensor([[0.9, 0.1], [0.2, 0.8], [0.5, 0.5]])


def test_the_estimate_is_the_mean_belief_in_each_prediction():
    reference = Reference(torch.tensor([3, 0, 1]), BELIEFS, reliable=True)
    guesses = torch.tensor([1, -1, 1, 0])
    assert estimate_accuracy(guesses, reference).accuracy == pytest.approx((0.9 + 0.8) / 3)
    expected = [0.9 / 1.6, 0.8 / 1.4]
    assert class_accuracy(guesses, reference).tolist() == pytest.approx(expected)


def test_the_range_narrows_with_more_items_and_stays_in_bounds():
    def estimate(count):
        reference = Reference(torch.arange(count), torch.eye(2)[[0] * count], reliable=True)
        return estimate_accuracy(torch.zeros(count, dtype=torch.long), reference)

    assert 0 <= estimate(3).low < estimate(3000).low < estimate(3000).high == 1


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("distance", [2.5, 4.0])
def test_the_range_holds_the_truth_for_any_model(distance, shifted):
    blobs = Blobs(distance=distance)
    target, truth = blobs.draw(60, shifted=shifted)
    result = refine(*blobs.draw(80), target)
    ours = [predicted(head, target) for head in (result.baseline, result.head)]
    for guesses in (*ours, torch.where(truth < 2, 5, ours[1]), torch.zeros_like(truth)):
        estimate = estimate_accuracy(guesses, result.reference)
        assert estimate.low <= (guesses == truth).float().mean() <= estimate.high
        assert estimate.high - estimate.low < 0.3


def test_confidence_follows_accuracy_on_a_shifted_target():
    blobs = Blobs(distance=3.0)
    target, truth = blobs.draw(100, shifted=True)
    result = refine(*blobs.draw(80), target)
    for head in (result.baseline, result.head):
        confidence = head(target, "target").probabilities.amax(dim=1).mean()
        assert confidence == pytest.approx(accuracy(head, target, truth), abs=0.08)


def test_the_class_that_the_shift_hurts_is_most_at_risk():
    blobs = Blobs()
    target, truth = blobs.draw(80, shifted=True)
    result = refine(*blobs.draw(60), target)
    guesses = predicted(result.baseline, target)
    measured = truth[guesses == truth].bincount(minlength=6)
    assert class_accuracy(guesses, result.reference).argmin() == measured.argmin()
