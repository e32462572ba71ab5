import pytest
import torch
from torch.nn import functional as F

from rootshift.adaptation.refine.refinement import refine
from tests.adaptation.blobs import Blobs


def fields(width):
    """Two fields, each with its own classes around a look of its own."""
    for seed in (0, 1):
        blobs = Blobs(4, width, distance=width**0.5, seed=seed)
        blobs.means += 2 * blobs.noise(width)
        yield blobs


def flagged(head, features):
    return float(head(features, "target").unfamiliar.float().mean())


@pytest.mark.parametrize("width", [16, 64])
@pytest.mark.parametrize("mixed_in", [0, 8])
def test_items_of_another_field_are_flagged_even_if_the_target_held_some(width, mixed_in):
    ours, theirs = fields(width)
    target = torch.cat([ours.draw(80, shifted=True)[0], theirs.draw(mixed_in)[0]])
    result = refine(*ours.draw(60), target)
    for head in (result.baseline, result.head):
        assert flagged(head, theirs.draw(50)[0]) > 0.95
        assert flagged(head, ours.draw(100, shifted=True)[0]) < 0.1
        assert flagged(head, ours.draw(100)[0]) < 0.1


def test_one_source_item_a_class_does_not_make_the_target_unfamiliar():
    blobs = Blobs(40, distance=8.0)
    result = refine(*blobs.draw(1), blobs.draw(10, shifted=True)[0])
    assert flagged(result.head, blobs.draw(10, shifted=True)[0]) < 0.1


def test_a_model_holds_no_vector_of_a_single_target_item():
    blobs = Blobs()
    target = blobs.draw(50, shifted=True)[0]
    head = refine(*blobs.draw(50), target).head
    assert all(len(tensor) < len(target) for tensor in head.state_dict().values() if tensor.ndim)
    familiarity = head.familiarity.get()
    kept = F.normalize(familiarity.landmarks, dim=1)
    assert (F.normalize(target * familiarity.scale, dim=1) @ kept.T).max() < 0.9
