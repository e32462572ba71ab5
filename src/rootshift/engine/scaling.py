"""Looking at a job's images before it starts, to give them one scale and to count their pages."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rootshift.data.classes import listed
from rootshift.data.collection import Collection
from rootshift.data.items import NO_SCALE, ImageItem, Item
from rootshift.data.pixels.images import Facts
from rootshift.data.pixels.scale import (
    PixelScale,
    Span,
    Window,
    find_window,
    why_in_doubt,
    window_for,
)
from rootshift.engine.fetching import map_items
from rootshift.errors import RootshiftError, UnreadableItem

_ITEMS_SAMPLED = 32
_MOST_DARK_BY_CHANCE = 4  # More images that are all nearly black are on another scale.


@dataclass(frozen=True)
class _Survey:
    collection: Collection
    scale: PixelScale  # What the user chose, now or for the model.
    facts: dict[int, Facts]  # By row, of the images that are more than one plain picture.

    def spans(self) -> list[dict[int, Span]]:
        """By row, for each type of number."""
        by_numbers: dict[str, dict[int, Span]] = defaultdict(dict)
        for row, (_, span, _) in self.facts.items():
            if span:
                by_numbers[span.numbers][row] = span
        return list(by_numbers.values())

    @property
    def is_mostly_8_bit(self) -> bool:
        return 2 * sum(map(len, self.spans())) < len(self.collection)


def with_scales(*collections: Collection, kept: PixelScale | None = None) -> list[Collection]:
    """The collections with their `scale` filled in, and given to the items that need it.

    `kept` is a fitted model's. A window that was chosen for the first serves all that have none.
    Images whose scale is in doubt move to `skipped`.
    """
    bands = next((c.scale.bands for c in collections if c.scale.bands), (kept or NO_SCALE).bands)
    window = collections[0].scale.window or (kept or NO_SCALE).window
    surveys = []
    for collection in collections:
        chosen = (w for w in (collection.scale.window, window) if w and w.is_chosen)
        surveys.append(_survey(collection, PixelScale(next(chosen, None), bands)))
    unset = [survey for survey in surveys if not survey.scale.window]
    spans = [span for survey in unset for group in survey.spans() for span in group.values()]
    if spans and (not window or (window.is_conventional and not all(map(window.holds, spans)))):
        beside_8_bit = kept is not None or any(survey.is_mostly_8_bit for survey in surveys)
        found = find_window(Span.around(spans), beside_8_bit=beside_8_bit)
        return [_scaled(survey, found, is_kept=False) for survey in surveys]
    return [_scaled(survey, window, is_kept=True) for survey in surveys]


def _survey(collection: Collection, scale: PixelScale) -> _Survey:
    images = {row: i for row, i in enumerate(collection.items) if isinstance(i, ImageItem)}

    def facts_of(item: Item) -> Facts:
        try:
            return item.facts(scale) if isinstance(item, ImageItem) else Facts()
        except UnreadableItem:
            return Facts()  # It is listed as skipped when its turn comes.

    def look_at(rows: Sequence[int]) -> dict[int, Facts]:
        found = map_items(facts_of, [images[row] for row in rows])
        return {rows[number]: facts for number, facts in found if facts != Facts()}

    def is_plain(facts: Facts) -> bool:
        return scale == NO_SCALE and facts.pages == 1 and (not facts.span or facts.span.is_unit)

    likely_plain = [row for row, image in images.items() if image.is_likely_plain]
    sample = np.random.default_rng(0).permutation(likely_plain)[:_ITEMS_SAMPLED].tolist()
    spared = set(likely_plain if all(map(is_plain, look_at(sample).values())) else ())
    return _Survey(collection, scale, look_at([row for row in images if row not in spared]))


def _scaled(survey: _Survey, shared: Window | None, *, is_kept: bool) -> Collection:
    collection, chosen = survey.collection, survey.scale
    shared = chosen.window or shared
    scales = {row: chosen for row, facts in survey.facts.items() if facts.is_raster}
    doubts, notes = {}, []
    for spans in survey.spans():
        whole = Span.around(spans.values())
        window = _window_of(collection, spans, shared, is_kept=is_kept)
        for row, span in spans.items():
            scales[row] = PixelScale(window, chosen.bands)
            if not window or not window.holds(span):
                doubts[row] = why_in_doubt(span if window or shared else whole, window or shared)
        faint = _count_faint(spans, window)
        if window and (faint or not (is_kept or window.is_expected)):
            notes.append(
                f"The images in {collection.name} are read with {window.black:g} as black and "
                f"{window.white:g} as white"
                + (f", which leaves {faint:,} of them nearly blank" if faint else "")
                + "; --window changes that."
            )
    if stacks := [collection.items[row].name for row, f in survey.facts.items() if f.pages > 1]:
        notes.append(
            f"Only the first page or frame is read of files in {collection.name} that have "
            f"several: {listed(sorted(stacks))}."
        )
    items = list(collection.items)
    for row, scale in scales.items():
        if isinstance(item := items[row], ImageItem) and item.scale != scale:
            items[row] = replace(item, scale=scale)
    scaled = replace(collection, items=tuple(items), scale=PixelScale(shared, chosen.bands))
    return scaled.noting(*notes).skipping(doubts)


def _window_of(
    collection: Collection, spans: dict[int, Span], shared: Window | None, *, is_kept: bool
) -> Window | None:
    """For the images of one type of number. None if it is in doubt."""
    if shared and shared.is_chosen:
        return shared
    whole, is_in_memory = Span.around(spans.values()), not collection.items[min(spans)].location()
    if whole.is_normalised and is_in_memory and not is_kept:
        raise RootshiftError(f"{collection.name}: {why_in_doubt(whole, None)}")
    window = window_for(whole, shared)
    # One hot pixel can stretch a window so far that most images are nearly black in it.
    if window and 2 * _count_faint(spans, window) <= len(spans):
        return window
    may_be_dark = is_kept and len(spans) <= _MOST_DARK_BY_CHANCE
    return shared if may_be_dark else None


def _count_faint(spans: dict[int, Span], window: Window | None) -> int:
    if not window or window.is_chosen or window.is_conventional:
        return 0
    return sum(map(window.is_faint, spans.values()))
