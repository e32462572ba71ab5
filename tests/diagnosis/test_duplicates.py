import numpy as np
import pytest
import torch

from rootshift.diagnosis.duplicates import near_duplicate_groups


def groups_of(features):
    return near_duplicate_groups(features, np.arange(len(features)) >= len(features) // 2)


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize(("photos", "copies"), [(60, 1), (60, 3), (6, 25)])
def test_bursts_are_found_whatever_their_length(photos, copies):
    truth = np.arange(photos).repeat(copies)
    features = torch.randn(photos, 4, 4, 60)[truth] + 0.25 * torch.randn(len(truth), 4, 4, 60)
    assert (groups_of(features) == truth).all()


def test_a_drifting_video_is_one_group():
    frames = torch.randn(4, 4, 60) + (0.15 * torch.randn(30, 4, 4, 60)).cumsum(dim=0)
    groups = groups_of(torch.cat([frames, torch.randn(130, 4, 4, 60)]))
    assert (len(set(groups[:30])), len(set(groups))) == (1, 131)


def test_a_strong_shift_neither_merges_a_side_nor_hides_a_photo_that_is_on_both():
    photos = torch.randn(50, 4, 4, 60)
    groups = groups_of(torch.cat([photos, photos + 10 * torch.randn(4, 4, 60)]))
    assert (groups == np.tile(np.arange(50), 2)).all()


def test_images_that_differ_along_few_lines_do_not_chain_into_one_group():
    features = (torch.randn(120, 5) @ torch.randn(5, 960)).view(120, 4, 4, 60)
    assert len(set(groups_of(features))) >= 40
