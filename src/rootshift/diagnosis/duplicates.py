"""Finding copies, bursts and video frames, which must stay together in every split."""

import numpy as np
import torch
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform
from torch import Tensor
from torch.nn import functional as F

from rootshift.aliases import Flags, Integers
from rootshift.domainness.local_features import deep_channels

_GRID = 4  # Coarse enough that a hand-held camera's wobble does not matter.
# Distances between centred descriptors: 0 for copies, about 1 for unrelated images.
_NEAR = 0.53
_SAME = 0.02
# In a collection of like things, such as digits, near neighbours chain into huge groups.
# So a group that is large, or loose for its collection, must also stand apart from the rest and
# be tight on an absolute scale.
_SURELY_DISTINCT = 40
_LARGE_SHARE = 1 / 40
_LARGE_COUNT = 10
_APART = 1.3
_TIGHT = 0.45
_ITEMS_AT_ONCE = 64


def near_duplicate_groups(local_features: Tensor, is_target: Flags) -> Integers:
    """A group number for each image, from its `[GRID, GRID, width]` features."""
    descriptors = torch.cat([_describe(block) for block in local_features.split(_ITEMS_AT_ONCE)])
    # Centring each side removes the shift itself, which would make all of a side look alike.
    centred = descriptors.clone()
    for side in map(torch.from_numpy, (is_target, ~is_target)):
        centred[side] -= descriptors[side].mean(dim=0)
    absolute = _distances(descriptors)
    relative = (_distances(centred) / 2**0.5).where(absolute > _SAME / 10, 0)
    merges = hierarchy.linkage(squareform(relative, checks=False), "single")
    tree = hierarchy.to_tree(merges)
    to_nearest = absolute.fill_diagonal_(torch.inf).amin(dim=1)
    # How far apart the closest are, of the few most distinct images.
    spacing = merges[-min(_SURELY_DISTINCT, (len(merges) + 1) // 2), 2]
    large = max(_LARGE_COUNT, _LARGE_SHARE * len(descriptors))

    def is_one_group(node: hierarchy.ClusterNode, to_rest: float) -> bool:
        if node.dist >= _NEAR:
            return False
        if node.dist < _SAME or (node.count <= large and _APART * node.dist < spacing):
            return True
        is_tight = float(to_nearest[node.pre_order()].median()) < _TIGHT
        return is_tight and to_rest > _APART * node.dist

    groups = np.empty(len(descriptors), int)
    pending = [(tree, 0.0)]
    while pending:
        node, to_rest = pending.pop()
        if is_one_group(node, to_rest):
            members = node.pre_order()
            groups[members] = min(members)
        else:
            pending += [(node.left, node.dist), (node.right, node.dist)]
    return np.unique(groups, return_inverse=True)[1]


def _describe(features: Tensor) -> Tensor:
    """Where things are, in the deep channels, which noise and exposure move least."""
    deep = features[..., deep_channels(features.shape[-1])].float().permute(0, 3, 1, 2)
    cells = F.adaptive_avg_pool2d(deep, _GRID).flatten(2)
    # Without its mean it is the layout alone, which images of one class do not share.
    return (cells - cells.mean(dim=2, keepdim=True)).flatten(1)


def _distances(vectors: Tensor) -> Tensor:
    unit = F.normalize(vectors.double(), dim=1)
    return torch.cdist(unit, unit)
