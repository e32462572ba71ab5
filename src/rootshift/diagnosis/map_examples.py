"""The images that a report shows, each with its domainness map."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image

from rootshift.aliases import Floats, Integers, Side
from rootshift.data.pixels.images import fitted
from rootshift.data.preprocessing import Preprocessing
from rootshift.diagnosis.detection import Detection
from rootshift.domainness.domain_network import fine_tune_on_domains
from rootshift.domainness.evidence import Evidence, by_region
from rootshift.domainness.local_features import IMAGE_SIZE
from rootshift.domainness.occlusion import Occlusion
from rootshift.encoders.encoder import Encoder
from rootshift.engine.engine import Engine
from rootshift.engine.fetching import for_each
from rootshift.progress import progress_bar

Rank = Literal["most", "least"]


@dataclass(frozen=True)
class MapExample:
    path: str
    side: Side
    rank: Rank  # Which end of its side's domainness it comes from.
    domainness: float
    file: str  # Where the map is saved, relative to the report.
    picture: Image.Image = field(repr=False)
    values: Floats = field(repr=False)  # The map, with the picture's height and width.


class _Choice(NamedTuple):
    row: int
    side: Side
    rank: Rank
    number: int  # Among the examples of its side.


def evidence_examples(
    detection: Detection, evidence: Evidence, preprocessing: Preprocessing, *, count: int
) -> tuple[MapExample, ...]:
    maps = by_region(detection.toward_own_side(evidence.maps))
    chosen = _choose(detection, evidence, np.arange(len(maps)), count)
    return _examples(
        detection, evidence, preprocessing, chosen, (maps[choice.row] for choice in chosen)
    )


def occlusion_examples(
    detection: Detection,
    evidence: Evidence,
    encoder: Encoder,
    engine: Engine,
    *,
    count: int,
    square: int,
    stride: int,
    seed: int,
) -> tuple[MapExample, ...]:
    """The domain network trains on the first fold, and the maps are of images from the rest."""
    source, target = (
        [detection.items[row] for row in rows if detection.folds[row] == 0]
        for _, rows in detection.sides()
    )
    network = fine_tune_on_domains(encoder, source, target, engine.runtime, seed=seed)
    chosen = _choose(detection, evidence, np.flatnonzero(detection.folds), count)
    items = [detection.items[choice.row] for choice in chosen]
    images = for_each(lambda item: item.views(encoder.preprocessing)[0], items)
    occlusion = partial(Occlusion, network, engine.runtime, square=square, stride=stride)
    maps = engine.map(occlusion, images)
    return _examples(detection, evidence, encoder.preprocessing, chosen, maps)


def _choose(
    detection: Detection, evidence: Evidence, candidates: Integers, count: int
) -> list[_Choice]:
    """Each side's most and least typical images, without near duplicates if there are enough."""
    domainness = detection.toward_own_side(evidence.scores)
    chosen = []
    for side, rows in detection.sides():
        rows = np.intersect1d(rows, candidates)
        ranked = rows[np.argsort(-domainness[rows], kind="stable")]
        distinct = ranked[np.sort(np.unique(detection.groups[ranked], return_index=True)[1])]
        ranked = distinct if len(distinct) >= count else ranked
        least = min(count, len(ranked)) // 2
        most = min(count, len(ranked)) - least
        for number, row in enumerate([*ranked[:most], *ranked[::-1][:least]]):
            chosen.append(_Choice(row, side, "most" if number < most else "least", number))
    return chosen


def _examples(
    detection: Detection,
    evidence: Evidence,
    preprocessing: Preprocessing,
    chosen: list[_Choice],
    maps: Iterable[Floats],
) -> tuple[MapExample, ...]:
    domainness = detection.toward_own_side(evidence.scores)
    examples, items = [], [detection.items[choice.row] for choice in chosen]
    pictures = for_each(lambda item: fitted(item.picture(preprocessing), IMAGE_SIZE), items)
    with progress_bar("Drawing maps", len(chosen)) as advance:
        for (row, side, rank, number), picture, values in zip(chosen, pictures, maps, strict=True):
            item, file = detection.items[row], f"maps/{side}-{number:03d}.npy"
            resized = np.asarray(
                Image.fromarray(values).resize(picture.size, Image.Resampling.BILINEAR)
            )
            score = float(domainness[row])
            examples.append(MapExample(item.name, side, rank, score, file, picture, resized))
            advance(1)
    return tuple(examples)
