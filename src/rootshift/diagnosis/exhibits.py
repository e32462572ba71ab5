"""The images that a report shows, each with its domainness map."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from PIL import Image, ImageOps

from rootshift.aliases import Floats, Integers, Side
from rootshift.data.reading import Reading
from rootshift.diagnosis.detection import Detection
from rootshift.domainness.domain_network import fine_tune_on_domains
from rootshift.domainness.evidence import IMAGE_SIZE, Evidence
from rootshift.domainness.occlusion import Occlusion
from rootshift.encoders.encoder import Encoder
from rootshift.encoders.runtime import Runtime
from rootshift.progress import progress_bar


@dataclass(frozen=True)
class Exhibit:
    path: str
    side: Side
    rank: Literal["most", "least"]  # Which end of its side's domainness it comes from.
    domainness: float
    file: str  # Where the map is saved, relative to the report.
    picture: Image.Image = field(repr=False)
    values: Floats = field(repr=False)  # The map, with the picture's height and width.


def evidence_exhibits(
    detection: Detection, evidence: Evidence, reading: Reading, *, count: int
) -> tuple[Exhibit, ...]:
    maps = detection.toward_own_side(evidence.maps)
    return _exhibits(detection, evidence, reading, count, np.arange(len(maps)), maps.__getitem__)


def occlusion_exhibits(
    detection: Detection,
    evidence: Evidence,
    encoder: Encoder,
    runtime: Runtime,
    *,
    count: int,
    square: int,
    stride: int,
    seed: int,
) -> tuple[Exhibit, ...]:
    """The domain network trains on the first fold, and the maps are of images from the rest."""
    source, target = (
        [detection.items[row] for row in rows if detection.folds[row] == 0]
        for _, rows in detection.sides()
    )
    network = fine_tune_on_domains(encoder, source, target, runtime, seed=seed)
    occlusion = Occlusion(network, runtime, square=square, stride=stride)

    def map_of(row: int) -> Floats:
        return occlusion(detection.items[row].views(encoder.reading)[0])

    held_out = np.flatnonzero(detection.folds)
    return _exhibits(detection, evidence, encoder.reading, count, held_out, map_of)


def _exhibits(
    detection: Detection,
    evidence: Evidence,
    reading: Reading,
    count: int,
    candidates: Integers,
    map_of: Callable[[int], Floats],
) -> tuple[Exhibit, ...]:
    domainness = detection.toward_own_side(evidence.scores)
    exhibits = []
    with progress_bar("Drawing maps", 2 * count) as advance:
        for side, rows in detection.sides():
            rows = np.intersect1d(rows, candidates)
            ranked = rows[np.argsort(-domainness[rows], kind="stable")]
            distinct = ranked[np.sort(np.unique(detection.groups[ranked], return_index=True)[1])]
            ranked = distinct if len(distinct) >= count else ranked
            shown = min(count, len(ranked))
            most = shown - shown // 2
            for place, row in enumerate([*ranked[:most], *ranked[::-1][: shown - most]]):
                picture = detection.items[row].picture(reading)
                picture = ImageOps.contain(picture, (IMAGE_SIZE, IMAGE_SIZE))
                values = Image.fromarray(map_of(row)).resize(
                    picture.size, Image.Resampling.BILINEAR
                )
                exhibits.append(
                    Exhibit(
                        detection.items[row].name,
                        side,
                        "most" if place < most else "least",
                        float(domainness[row]),
                        f"maps/{side}-{place:03d}.npy",
                        picture,
                        np.asarray(values),
                    )
                )
                advance(1)
    return tuple(exhibits)
