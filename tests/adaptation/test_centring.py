import pytest
import torch

from rootshift.adaptation.refine.centring import fit_centring
from rootshift.adaptation.refine.refinement import refine
from rootshift.adaptation.refine.source_fit import fit_source
from tests.adaptation.blobs import Blobs, accuracy


def blurred(blobs, counts):
    """A target as real ones are: its classes lie closer together, and it is moved across them."""
    features, labels = blobs.draw(counts)
    closer = features - 0.3 * (blobs.means[labels] - blobs.means.mean(dim=0))
    return closer + 0.2 * Blobs(seed=9).noise(features.shape[1]), labels


def test_a_translation_is_told_from_a_change_of_mix():
    blobs = Blobs(4, 16, distance=5.0)
    source = fit_source(*blobs.draw(100), groups=None, seed=0)
    target = blobs.draw([300, 100, 0, 0])[0] + 0.5 * blobs.shift
    centring = fit_centring(source, source.scaling.apply(target))
    offset = (centring.origin(centring.mix) - source.classifier.origin) / source.scaling.scale
    assert centring.mix.tolist() == pytest.approx([0.75, 0.25, 0, 0], abs=0.03)
    assert (offset - 0.5 * blobs.shift).norm() < 0.25 * blobs.shift.norm()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("counts", [[300, 30], [300, 0], [300, 100, 0, 0]], ids=str)
def test_a_dominant_class_is_not_cut_in_two(counts, seed):
    blobs = Blobs(len(counts), 200, distance=5.0, seed=seed)
    target, truth = blurred(blobs, counts)
    result = refine(*blobs.draw(100), target)
    assert accuracy(result.head, target, truth) > accuracy(result.baseline, target, truth) - 0.02


def test_the_source_only_model_stays_where_adapting_parts_similar_items(monkeypatch):
    monkeypatch.setattr("rootshift.adaptation.refine.centring._MIX_VARIANCE", 0)  # So that it errs.
    blobs, truth = Blobs(2, 200, distance=8.0), torch.zeros(200)
    toward_first = (0.4 + 0.15 * blobs.noise(200, 1)) * (blobs.means[0] - blobs.means[1]) / 2
    poses = 0.5 * blobs.noise(200, 4) @ blobs.noise(4, 200)
    target = blobs.means.mean(dim=0) + toward_first + poses + 0.5 * blobs.noise(200)
    source = blobs.draw(100)
    guarded = refine(*source, target)
    monkeypatch.setattr("rootshift.adaptation.refine.refinement._COLLAPSING_GAP", 0)
    unguarded = refine(*source, target)
    assert "similar target items different classes" in guarded.reason
    assert accuracy(guarded.head, target, truth) > accuracy(unguarded.head, target, truth)


def test_classes_with_one_mean_give_a_finite_origin():
    source = fit_source(torch.ones(8, 3), torch.arange(8) % 2, groups=None, seed=0)
    centring = fit_centring(source, torch.ones(30, 3))
    assert centring.origin(centring.mix).isfinite().all()
