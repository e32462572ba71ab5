import numpy as np
import pytest
import torch

from rootshift.domainness.evidence import held_out_evidence
from rootshift.domainness.marks import find_marks
from tests.support import CPU

IS_TARGET = np.arange(160) >= 80


@pytest.fixture
def features():
    return torch.randn(160, 16, 16, 24, generator=torch.Generator().manual_seed(0))


def evidence(features):
    return held_out_evidence(features.half(), IS_TARGET, np.arange(160) % 2, runtime=CPU, seed=0)


def test_a_mark_on_a_few_target_images_ranks_first_and_is_placed(features):
    for row in range(80, 92):
        features[row, row - 80, 5] += 6
    found = evidence(features)
    assert set(np.argsort(-found.scores)[:12]) == set(range(80, 92))
    assert [found.maps[row].argmax() for row in range(80, 92)] == [16 * n + 5 for n in range(12)]


def test_like_collections_have_no_marks_and_pale_maps(features):
    assert not find_marks(features.flatten(1, 2), torch.tensor(IS_TARGET)).weight.any()
    assert np.abs(evidence(features).scores).max() < 1


def test_a_trait_that_comes_by_degrees_is_no_mark(features):
    features[80:, 1, 14] += torch.linspace(0, 1, 80)[:, None] ** 2 * 2
    assert not find_marks(features.flatten(1, 2), torch.tensor(IS_TARGET)).weight.any()
