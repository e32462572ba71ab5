"""What is read from each image of a reference or a batch."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from rootshift import defaults
from rootshift.aliases import Integers
from rootshift.data.decoded import copies_of
from rootshift.data.items import Item
from rootshift.engine.fetching import for_each
from rootshift.monitoring.looks import measure_looks

_THUMBNAIL = 16
UNKNOWN = -1  # In place of a class index.


class Frames(NamedTuple):
    features: Tensor  # [items, width], the backbone's, at unit length
    looks: Tensor  # [items, looks]
    thumbnails: Tensor  # [items, 256], grey, uint8
    labels: Tensor  # [items], class indices
    answers: Tensor  # [items], the model's class indices

    @classmethod
    def of(cls, items: Sequence[Item], features: Tensor) -> Self:
        """Without labels or answers. The items must come from `decoded_once`."""

        def describe(item: Item) -> tuple[object, object]:
            picture = Image.fromarray(copies_of(item).squares[defaults.SIZE])
            thumbnail = picture.convert("L").reduce(defaults.SIZE // _THUMBNAIL)
            return measure_looks(picture), np.asarray(thumbnail).ravel()

        columns = zip(*for_each(describe, items), strict=True)
        looks, thumbnails = (torch.tensor(np.array(column)) for column in columns)
        labels, answers = (torch.full((len(items),), UNKNOWN) for _ in range(2))
        unit = F.normalize(features.float())
        return cls(unit, looks, thumbnails, labels, answers)

    @property
    def size(self) -> int:
        return len(self.features)

    def take(self, rows: Integers | Tensor) -> Self:
        return type(self)(*(column[rows] for column in self))
