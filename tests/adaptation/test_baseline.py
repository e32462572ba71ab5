import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rootshift.adaptation.refine.source_fit import WIDEST_FEATURES, fit_source
from rootshift.errors import RootshiftError
from tests.adaptation.blobs import Blobs, accuracy, fit_baseline


def assert_as_good_as_logistic_regression(source, labels, test, truth):
    peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(source, labels)
    assert accuracy(fit_baseline(source, labels), test, truth) > peer.score(test, truth) - 0.02


@pytest.mark.parametrize("width", [2, 8, 48, 200])
def test_it_is_as_good_as_logistic_regression(width):
    blobs = Blobs(4, width, distance=3.0)
    assert_as_good_as_logistic_regression(*blobs.draw(60), *blobs.draw(300))


@pytest.mark.parametrize("width", [6, 48])
def test_columns_may_have_any_scale_and_origin(width):
    blobs = Blobs(4, width)
    scales = torch.logspace(-4, 4, width)
    (source, labels), (test, truth) = blobs.draw(60), blobs.draw(300)
    assert_as_good_as_logistic_regression((source + 9) * scales, labels, (test + 9) * scales, truth)


def test_classes_may_differ_only_in_length():
    blobs = Blobs(3, 40)
    blobs.means = torch.outer(torch.tensor([1.0, 2, 3]), torch.full((40,), 3.0))
    assert_as_good_as_logistic_regression(*blobs.draw(40), *blobs.draw(100))


def test_confidence_is_calibrated_where_classes_overlap():
    blobs = Blobs(5, distance=2.0)
    head, (test, truth) = fit_baseline(*blobs.draw(150)), blobs.draw(400)
    confidence = head(test, "source").probabilities.amax(dim=1).mean()
    assert 0.6 < accuracy(head, test, truth) < 0.85
    assert confidence == pytest.approx(accuracy(head, test, truth), abs=0.04)


def test_copies_in_a_group_do_not_flatter_cross_validation():
    noise, labels = Blobs().noise(60, 100), torch.arange(60) % 2
    copies = noise.repeat(4, 1), labels.repeat(4)
    assert fit_source(*copies, groups=None, seed=0).held_out.accuracy > 0.9
    assert fit_source(*copies, groups=torch.arange(60).repeat(4), seed=0).held_out.accuracy < 0.7


@pytest.mark.parametrize("counts", [1, [1, 1, 1, 30, 30, 30]])
def test_one_item_is_enough_for_a_class(counts):
    blobs = Blobs(distance=10.0)
    assert accuracy(fit_baseline(*blobs.draw(counts)), *blobs.draw(50)) > 0.95


@pytest.mark.parametrize("classes", [2, 8])
def test_items_of_no_known_class_are_flagged(classes):
    blobs = Blobs(classes, distance=8.0)
    head = fit_baseline(*blobs.draw(60))
    strangers = Blobs(20, distance=8.0, seed=1).draw(10)[0]
    assert head(blobs.draw(100)[0], "source").unfamiliar.float().mean() < 0.06
    assert head(strangers, "source").unfamiliar.float().mean() > 0.9


def test_features_past_the_width_limit_are_refused():
    with pytest.raises(RootshiftError, match="limit is 8,192"):
        fit_baseline(torch.zeros(2, WIDEST_FEATURES + 1), torch.arange(2))
