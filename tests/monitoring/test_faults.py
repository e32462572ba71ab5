import pytest
import torch
from torch.nn import functional as F

from rootshift.data.collection import Collection
from rootshift.data.items import LostItem
from rootshift.monitoring.faults import FaultFinder
from rootshift.monitoring.frames import UNKNOWN, Frames
from rootshift.monitoring.looks import LOOKS
from rootshift.monitoring.sampling import SampledBatch

COUNT = 100


def frames(seed, *, likeness=1.0, contrast=100.0):
    """`likeness` is how much of the reference's common direction each image has."""
    random = torch.Generator().manual_seed(seed)
    own = F.normalize(torch.randn(COUNT, 256, generator=random))
    likeness = torch.as_tensor(likeness).reshape(-1, 1)
    features = F.normalize(2 * likeness * torch.eye(256)[0] + own)
    looks, unknown = torch.full((COUNT, len(LOOKS)), contrast), torch.full((COUNT,), UNKNOWN)
    return Frames(features, looks, 255 * torch.rand(COUNT, 256, generator=random), unknown, unknown)


def inspected(batch):
    images = Collection.of("batch", [LostItem("", "")] * COUNT)
    signs = FaultFinder(frames(0), 0).inspect(SampledBatch(images, batch, COUNT, 0))
    return [fault.kind for fault in signs.faults] + ["remote"] * signs.is_remote


@pytest.mark.parametrize(
    ("likeness", "expected"),
    [
        (1.0, []),
        ([0.0] * 20 + [1.0] * 80, ["foreign"]),
        ([0.0] * 20 + [0.45] * 80, []),  # The tail of a change to them all.
        (0.0, ["remote"]),
    ],
)
def test_foreign_images_stand_out_only_among_usual_ones(likeness, expected):
    assert inspected(frames(1, likeness=likeness)) == expected


def test_a_dim_batch_that_still_shows_its_objects_is_not_blank():
    assert inspected(frames(1, contrast=8.0)) == []
    assert inspected(frames(1, contrast=8.0, likeness=0.0)) == ["blank"]
    assert inspected(frames(1, contrast=3.0)) == ["blank"]
