import numpy as np
import pytest

from rootshift.diagnosis.masks import object_masks
from rootshift.errors import RootshiftError


def discs(count, seed):
    """Discs, some cut by the rim, with patch features that mix two random vectors."""
    random = np.random.default_rng(seed)
    down, across = np.mgrid[:224, :224]
    rows, columns = random.uniform(50, 174, (2, count, 1, 1))
    truth = np.hypot(down - rows, across - columns) < random.uniform(40, 65, (count, 1, 1))
    colors = random.integers(0, 256, (2, count, 1, 1, 3), dtype=np.uint8)
    cover = truth.reshape(count, 16, 14, 16, 14).mean(axis=(2, 4))[..., None]
    front, back = random.normal(size=(2, count, 1, 1, 32)) + random.normal(size=(2, 1, 1, 1, 32))
    patches = cover * front + (1 - cover) * back + random.normal(0, 0.4, (count, 16, 16, 32))
    return patches, np.where(truth[..., None], *colors), truth


@pytest.mark.parametrize("count", [1, 40])
def test_masks_follow_the_outline(count):
    patches, pixels, truth = discs(count, seed=count)
    masks = object_masks(patches, pixels)
    assert ((masks & truth).sum(axis=(1, 2)) / (masks | truth).sum(axis=(1, 2))).min() > 0.85


def test_a_blank_image_has_no_object():
    assert not object_masks(np.ones((2, 16, 16, 8)), np.zeros((2, 224, 224, 3), np.uint8)).any()


def test_features_of_other_images_are_refused():
    patches, pixels, _ = discs(3, seed=0)
    with pytest.raises(RootshiftError, match="per image"):
        object_masks(patches[:2], pixels)
