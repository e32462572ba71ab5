import pytest
import torch

import rootshift
from rootshift.adaptation.refine.refinement import refine
from rootshift.adaptation.uncertainty.estimate import (
    Reference,
    class_accuracy,
    estimate_accuracy,
    estimate_by_agreement,
)
from rootshift.adaptation.uncertainty.witnesses import _as_confirmations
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


@pytest.mark.parametrize("reliable", [True, False])
def test_a_model_that_knows_one_class_is_not_flattered_by_votes_that_lean_its_way(reliable):
    truth, constant = torch.arange(400) % 2, torch.zeros(400, dtype=torch.long)
    beliefs = torch.tensor([[1.0, 0.0], [0.3, 0.7]])[truth]
    reference = Reference(torch.arange(400), beliefs, reliable)
    estimate = estimate_by_agreement(constant, truth, reference).before
    assert estimate.low <= 0.5 <= estimate.high
    assert estimate.reliable == reliable == (estimate.accuracy == 0.5)


def test_agreement_gives_no_more_than_the_adapted_model_is_worth():
    reference, adapted = Reference(torch.arange(3), BELIEFS, reliable=True), torch.tensor([0, 1, 1])
    estimates = estimate_by_agreement(adapted, adapted, reference)
    assert estimates.before == estimates.after == reference.estimate(adapted)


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


def scrambled(blobs):
    """A far target whose clusters are as clear as the source's, and unrelated to its classes."""
    other = Blobs(distance=6.0, seed=1)
    target, truth = other.draw(60)
    return blobs.draw(60), target + 3 * other.noise(48), truth


def test_clusters_that_have_lost_their_classes_give_no_figure_and_no_certainty():
    source, target, truth = scrambled(Blobs(distance=6.0))
    result = refine(*source, target)
    for guesses in (predicted(result.head, target), truth):  # The second is a perfect model's.
        estimate = estimate_accuracy(guesses, result.reference)
        assert not estimate.reliable
        assert estimate.low <= (guesses == truth).float().mean() <= estimate.high
    assert result.head(target, "target").probabilities.max() < 0.9


def test_an_unreliable_result_makes_no_claims_and_says_what_to_label(tmp_path):
    (source, labels), target, truth = scrambled(Blobs(distance=6.0))
    sides = rootshift.Features(source.numpy(), labels.numpy()), target.numpy()
    result = rootshift.adapt(*sides, tmp_path)
    page, estimate = (tmp_path / "report.html").read_text(), result.summary()["estimate"]["after"]
    assert estimate["reliable"] is False
    assert all(outlook.accuracy is None for outlook in result.classes)
    for text in (result.headline, page):
        assert all(words in text for words in ("cannot be told without labels", "to_label.csv"))
        assert not any(
            words in text for words in ("source alone has", "most at risk", "Source only")
        )
    assert result.headline.count("%") == 2

    rows = "".join(f"{row.path},{truth[int(row.path)]}\n" for row in result.to_label)
    (tmp_path / "to_label.csv").write_text(f"path,label\n{rows}")
    measured = rootshift.adapt(*sides, tmp_path, target_labels=tmp_path / "to_label.csv")
    assert measured.headline.startswith("Measured on 33")
    assert "Estimated without labels" not in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize(("length", "reliable"), [(0, True), (20, False)])
def test_one_cluster_is_not_vouched_for_by_the_offset_that_puts_it_on_a_class(length, reliable):
    blobs = Blobs(distance=12.0)
    source, (target, _) = blobs.draw(60), blobs.draw([60] + [0] * 5)
    offset = length * torch.nn.functional.normalize(blobs.noise(48), dim=0)
    assert refine(*source, target + offset).reference.reliable == reliable


def test_a_target_too_small_to_check_is_not_reliable():
    blobs = Blobs()
    assert not refine(*blobs.draw(40), blobs.draw(2)[0]).reference.reliable
    assert refine(*blobs.draw(40), blobs.draw(40)[0]).reference.reliable


def test_votes_against_the_adapted_model_do_not_vouch_for_another_one():
    votes, guesses = torch.tensor([[0, 1.0, 0], [0.5, 0, 0.5]]), torch.tensor([0, 2])
    assert _as_confirmations(votes, guesses).tolist() == [[0, 0.5, 0.5], [0.25, 0.25, 0.5]]
