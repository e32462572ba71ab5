"""Working through many items, with a single pass over each archive, video or Dataset."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from PIL import Image

from rootshift.data.files import Reader
from rootshift.data.items import FeatureRow, Item, LostItem
from rootshift.data.pixels.images import fitted
from rootshift.data.preprocessing import Preprocessing
from rootshift.engine.threads import map_on_threads
from rootshift.errors import UnreadableItem

_ITEMS_A_TASK = 16
_MOST_HELD_BYTES = 2**25  # In one task. A few tasks for each core are under way at once.
_THUMBNAIL = 160

Numbered = tuple[int, Item]  # With its row.


def fetched(items: Sequence[Item]) -> Iterator[Numbered]:
    """In the order of their stores, and on the caller's thread, as a Dataset may need."""
    with Reader() as reader:
        for row in sorted(range(len(items)), key=lambda row: items[row].position):
            try:
                item = items[row].fetch(reader)
            except UnreadableItem as error:
                item = LostItem(items[row].name, str(error))
            yield row, item


def in_batches(items: Iterable[Numbered], size: int) -> Iterator[list[Numbered]]:
    batch: list[Numbered] = []
    held = 0
    for row, item in items:
        batch.append((row, item))
        held += item.held_bytes
        if len(batch) == size or held > _MOST_HELD_BYTES:
            yield batch
            batch, held = [], 0
    if batch:
        yield batch


def map_items[Result](
    work: Callable[[Item], Result], items: Sequence[Item]
) -> Iterator[tuple[int, Result]]:
    """Each item's row and result, on all cores and in any order."""

    def run(batch: list[Numbered]) -> list[tuple[int, Result]]:
        return [(row, work(item)) for row, item in batch]

    for results in map_on_threads(run, in_batches(fetched(items), _ITEMS_A_TASK)):
        yield from results


def for_each[Result](work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    results = dict(map_items(work, items))
    return [results[row] for row in range(len(items))]


def thumbnails(
    items: Sequence[Item | None], preprocessing: Preprocessing | None, *, side: int = _THUMBNAIL
) -> list[Image.Image | None]:
    """None for an item that has no picture, or no longer has one."""

    def thumbnail(item: Item) -> Image.Image | None:
        if preprocessing is None or isinstance(item, FeatureRow):
            return None
        try:
            return fitted(item.picture(preprocessing), side)
        except UnreadableItem:
            return None

    return for_each(thumbnail, [item or LostItem("", "gone") for item in items])
