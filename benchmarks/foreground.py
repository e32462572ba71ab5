"""Domainness inside and outside the object under the protocol of Tommasi et al.

Occlusion maps, each rescaled to 0..1, on the central 227 px of 50 held-out images a pair.
The paper's masks were drawn by hand. These are automatic.
"""

from pathlib import Path

import numpy as np
from PIL import Image

import rootshift
from benchmarks.common import compute_parser, print_table
from rootshift import Engine
from rootshift.data.decoded import decoded_once
from rootshift.diagnosis.detection import detect_shift
from rootshift.diagnosis.masks import object_masks
from rootshift.diagnosis.observation import observe
from rootshift.domainness.domain_network import fine_tune_on_domains
from rootshift.domainness.local_features import IMAGE_SIZE
from rootshift.domainness.occlusion import Occlusion
from rootshift.encoders.backbones import build_encoder
from rootshift.report.pictures import MapScale, only_region

PUBLISHED = {
    ("amazon", "webcam"): "0.27 / 0.24",
    ("amazon", "dslr"): "0.48 / 0.43",
    ("dslr", "webcam"): "0.44 / 0.41",
}
A_SIDE = 25
CENTRE = np.s_[14:241, 14:241]


def maps_and_masks(folders, engine):
    sides = [rootshift.open_collection(folder).sample(400, seed=0) for folder in folders]
    encoder = build_encoder("resnet18", size=IMAGE_SIZE)
    sides = [decoded_once(s, (224, IMAGE_SIZE)) for s in sides]
    detection = detect_shift(*sides, encoder, engine, seed=0)
    observation = observe(detection, build_encoder("dinov2-small"), engine)
    masks = object_masks(observation.patches, observation.pixels)
    training, held_out = [], []
    for _, rows in detection.sides():
        training.append([detection.items[row] for row in rows[detection.folds[rows] == 0]])
        held_out += [
            *np.random.default_rng(0).permutation(rows[detection.folds[rows] == 1])[:A_SIDE]
        ]
    occlusion = Occlusion(
        fine_tune_on_domains(encoder, *training, engine.runtime, seed=0), engine.runtime
    )
    for row in held_out:
        pixels = detection.items[row].views(encoder.preprocessing)[0]
        values = occlusion(pixels)
        mask = np.asarray(Image.fromarray(masks[row]).resize((IMAGE_SIZE, IMAGE_SIZE)))
        yield pixels[CENTRE], ((values - values.min()) / np.ptp(values))[CENTRE], mask[CENTRE]


def panel(pixels, values, mask):
    """The image, the map on the background, and the map on the object."""
    coloured = MapScale(1, signed=False).colour(values)
    return np.hstack([pixels, only_region(coloured, ~mask), only_region(coloured, mask)])


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--panels", type=Path, default=Path("foreground.jpg"))
    args = parser.parse_args()
    rows, panels = [], []
    for pair, published in PUBLISHED.items():
        folders = [args.data / "office31" / domain for domain in pair]
        found = list(maps_and_masks(folders, Engine(args.device)))
        means = np.array([(v[m].mean(), v[~m].mean()) for _, v, m in found if 0 < m.mean() < 1])
        margins = 1.96 * means.std(axis=0, ddof=1) / np.sqrt(len(means))
        ours = (f"{m:.2f} ± {e:.2f}" for m, e in zip(means.mean(axis=0), margins, strict=True))
        rows.append((", ".join(pair), len(means), *ours, published))
        panels.append(np.hstack([panel(*found[0]), panel(*found[-1])]))
    print_table(("Pair", "Images", "Inside", "Outside", "Published, inside / outside"), rows)
    Image.fromarray(np.vstack(panels)).save(args.panels)


if __name__ == "__main__":
    main()
