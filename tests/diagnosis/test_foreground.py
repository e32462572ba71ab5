import numpy as np
import pytest
from scipy import ndimage

from rootshift.diagnosis.foreground import split_domainness
from rootshift.errors import RootshiftError

COUNT = 60
GROUPS = np.arange(COUNT)


def boxes(random):
    masks = np.zeros((COUNT, 16, 16), dtype=bool)
    for mask, (top, left) in zip(masks, random.integers(1, 8, (COUNT, 2)), strict=True):
        mask[top : top + 8, left : left + 8] = True
    return masks


@pytest.mark.parametrize(
    ("inside", "outside", "verdict"),
    [(1, 0, "object"), (0, 1, "background"), (1, 1, "both"), (0, 0, "neither")],
)
def test_the_verdict_survives_evidence_that_leaks_over_outlines(inside, outside, verdict):
    random = np.random.default_rng(0)
    masks = boxes(random)
    maps = ndimage.gaussian_filter(np.where(masks, inside, outside) * 1.0, 1.5, axes=(1, 2))
    maps += random.normal(0, 0.3, maps.shape)
    assert split_domainness(maps, masks, GROUPS).verdict == verdict


def test_means_match_a_naive_loop_overall_and_by_class():
    random = np.random.default_rng(1)
    masks, maps, classes = boxes(random), random.random((COUNT, 16, 16)), GROUPS % 3
    large = masks.repeat(14, axis=1).repeat(14, axis=2)
    result = split_domainness(maps, large, GROUPS, classes)
    inside = np.array([one[mask].mean() for one, mask in zip(maps, masks, strict=True)])
    outside = np.array([one[~mask].mean() for one, mask in zip(maps, masks, strict=True)])
    assert result.overall.inside.value == pytest.approx(inside.mean())
    assert result.by_class[2].outside.value == pytest.approx(outside[classes == 2].mean())
    half_width = (result.overall.inside.high - result.overall.inside.low) / 2
    assert half_width == pytest.approx(1.96 * inside.std() / COUNT**0.5, rel=0.15)


def test_copies_do_not_narrow_the_interval():
    random = np.random.default_rng(2)
    masks, maps, rows = boxes(random), random.random((COUNT, 16, 16)), GROUPS.repeat(4)
    once = split_domainness(maps, masks, GROUPS).overall.inside
    copied = split_domainness(maps[rows], masks[rows], rows).overall.inside
    assert copied.high - copied.low == pytest.approx(once.high - once.low, rel=0.1)


def test_without_both_regions_there_is_no_split():
    assert split_domainness(np.ones((3, 4, 4)), np.ones((3, 8, 8), bool), np.arange(3)) is None


def test_a_map_with_nan_is_refused():
    with pytest.raises(RootshiftError, match="finite"):
        split_domainness(np.full((1, 4, 4), np.nan), np.ones((1, 8, 8), bool), np.arange(1))
