import numpy as np
import pytest
from PIL import Image

from rootshift.diagnosis.mask_files import read_mask
from rootshift.diagnosis.masks import object_masks, show_one_object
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


@pytest.mark.parametrize(
    ("palette", "options"), [([9, 9, 9, 9, 9, 9], {"transparency": 1}), ([255] * 3 + [0] * 3, {})]
)
def test_a_palette_mask_is_read_as_it_is_shown(tmp_path, palette, options):
    is_background = np.broadcast_to(np.arange(224) > 50, (224, 224))
    mask = Image.fromarray(is_background.astype("u1"))
    mask.putpalette(palette)
    mask.save(tmp_path / "a.png", **options)
    assert (read_mask(tmp_path / "a.png") == ~is_background).all()


def test_masks_of_scenes_and_textures_are_not_trusted():
    down, across = np.ogrid[:224, :224]
    disc = np.hypot(down - 112, across - 112) < 50
    scraps = (down // 16 % 3 == 1) & (across // 16 % 3 == 1)
    skyline = np.broadcast_to(down < 100, disc.shape)
    disc, scraps, skyline = (np.stack([mask] * 5) for mask in (disc, scraps, skyline))
    assert show_one_object(disc, disc)
    assert show_one_object(disc, skyline)  # The object may leave the frame on one side.
    assert not show_one_object(disc, scraps)
    assert not show_one_object(skyline, skyline)
    assert not show_one_object(disc, np.zeros_like(disc))
