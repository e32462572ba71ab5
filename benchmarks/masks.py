"""On composites with known outlines: how good the masks are, and where a change is placed."""

from functools import cache, partial
from itertools import product

import numpy as np
import torch
from PIL import Image

from benchmarks.causes import BATCH, dinov2_pass, network, photos, tally
from benchmarks.common import compute_parser, in_parallel, print_table
from benchmarks.planted_causes import LEVELS, WAYS, cut_out
from rootshift.diagnosis.foreground import split_domainness
from rootshift.diagnosis.masks import object_masks
from rootshift.domainness.evidence import held_out_evidence
from rootshift.domainness.local_features import IMAGE_SIZE, LocalFeatures
from rootshift.encoders.runtime import Runtime

SIZE = 300
CHANGES = ("brightness", "contrast", "saturation", "color_cast", "blur", "noise")
PLACES = ("object", "background", "both")


@cache
def products(data):
    """Amazon's photos on white that have a plain outline, each with that outline."""
    images = (Image.open(path).convert("RGB") for path in photos(data, "amazon")[0])
    cut = ((image, cut_out(image)) for image in images)
    return [(i, outline) for i, outline in cut if outline and 0.12 < np.mean(outline) / 255 < 0.7]


def composite(item, scene_path, random):
    """A product at a random size and place, on a corner of a Webcam photo; and its mask."""
    scene = Image.open(scene_path).convert("RGB")
    side = scene.width // 3
    left, top = random.integers(2, size=2) * (min(scene.size) - side)
    image = scene.resize((SIZE, SIZE), Image.BICUBIC, box=(left, top, left + side, top + side))
    size = int(random.uniform(0.55, 0.95) * SIZE)
    place = random.integers(SIZE - size, size=2).tolist()
    photo, outline = (part.resize((size, size), Image.BICUBIC) for part in item)
    mask = Image.new("L", image.size)
    image.paste(photo, place, outline)
    mask.paste(outline, place)
    return image, mask


def stacked(images, size):
    return np.stack([image.resize((size, size), Image.BICUBIC) for image in images])


@torch.inference_mode()
def local_features(pixels, device):
    extractor = LocalFeatures(network("resnet18", device))
    batches = torch.from_numpy(pixels)[:, None].split(BATCH)
    return torch.cat([extractor(b.to(extractor.encoder.mean.device)).cpu() for b in batches])


def run_trial(seed, plan, *, data, images, device):
    """The masks' IoU for each image, and the verdict."""
    change, level, place = plan
    random = np.random.default_rng(seed)
    items, scenes = products(data), photos(data, "webcam")[0]
    rows = random.permutation(len(items))[: 2 * images]
    is_target = np.arange(len(rows)) % 2 == 1
    way = WAYS[change][random.integers(len(WAYS[change]))]
    pictures, outlines = [], []
    for row, scene, changes in zip(rows, random.permutation(scenes), is_target, strict=False):
        picture, outline = composite(items[row], scene, random)
        if changes:
            changed = way.plant(picture, level, random)
            inside = picture if place == "background" else changed
            outside = picture if place == "object" else changed
            picture = Image.composite(inside, outside, outline)
        pictures.append(picture)
        outlines.append(outline)

    pixels, truth = stacked(pictures, 224), stacked(outlines, 224) > 127
    masks = object_masks(dinov2_pass(pixels, device)[1], pixels)
    overlap = (masks & truth).sum(axis=(1, 2)) / (masks | truth).sum(axis=(1, 2))

    features = local_features(stacked(pictures, IMAGE_SIZE), device).clone()
    folds = np.arange(len(rows)) // 2 % 2
    evidence = held_out_evidence(features, is_target, folds, runtime=Runtime.choose(device), seed=0)
    maps = evidence.maps * np.where(is_target, 1, -1)[:, None, None]
    return overlap, split_domainness(maps, masks, rows).verdict


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--images", type=int, default=150, help="a side")
    options = parser.parse_args()
    plans = list(product(CHANGES, LEVELS, PLACES))
    run = partial(run_trial, data=options.data, images=options.images, device=options.device)
    overlaps, verdicts = zip(*in_parallel(run, [*enumerate(plans)], options.jobs), strict=True)

    verdict_of = dict(zip(plans, verdicts, strict=True))
    rows = [
        [f"{change}, {level}", *(verdict_of[change, level, place] for place in PLACES)]
        for change, level in product(CHANGES, LEVELS)
    ]
    right = (
        [said == place for plan, said in verdict_of.items() if plan[2] == place] for place in PLACES
    )
    print_table(
        ["Change", *(f"Made to {p}" for p in PLACES)], [*rows, ["**right**", *map(tally, right)]]
    )
    overlap = np.concatenate(overlaps)
    print(
        f"\nMask IoU: mean {overlap.mean():.2f}, {np.mean(overlap > 0.7):.0%} of images above 0.7."
    )


if __name__ == "__main__":
    main()
