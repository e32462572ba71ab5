"""One scale for the images of all collections that have more than 8 bits a channel."""

from collections.abc import Iterable

from rootshift.data.collection import Collection
from rootshift.data.items import Item
from rootshift.data.preprocessing import FULL_16_BITS
from rootshift.errors import UnreadableItem

# Floats in 0..1, and the sensors that 16-bit files usually hold.
_USUAL_LEVELS = (1.0, *(2.0**bits - 1 for bits in (8, 10, 12, 14, 16)))
_ITEMS_PROBED = 64


def white_level(collections: Iterable[Collection]) -> float:
    """The smallest usual level that holds every value.

    A 12-bit sensor's images would be nearly black on the full 16-bit scale, and a scale for
    each image would erase a shift in brightness.
    """
    peak = 0.0
    for collection in collections:
        if any(map(_peak, collection.sample(_ITEMS_PROBED, seed=0).items)):
            for item in collection.items:
                peak = max(peak, _peak(item))
                if _USUAL_LEVELS[-2] < peak <= FULL_16_BITS:
                    break  # Nothing that fits in 16 bits can change the answer now.
    return next((level for level in _USUAL_LEVELS if level >= peak), peak) if peak else FULL_16_BITS


def _peak(item: Item) -> float:
    try:
        return item.deep_peak() or 0.0
    except UnreadableItem:
        return 0.0  # Listed as skipped when its turn comes.
