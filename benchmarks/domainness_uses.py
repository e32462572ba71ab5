"""Other ways to use a domainness map with DINOv2, each beside the same map shuffled."""

from functools import cache, partial

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch.nn import functional as F

import rootshift
from benchmarks import field_cases as cases
from benchmarks.common import compute_parser, print_table
from rootshift.adaptation.levels.patches import own_side_evidence
from rootshift.domainness.evidence import train_scorer
from rootshift.domainness.local_features import GRID, IMAGE_SIZE, LocalFeatures
from rootshift.encoders.backbones import build_encoder

TASKS = (
    ("grocery", "iconic", "store"),
    ("clothing", "fashion_mnist", "photo"),
    ("clothing", "photo", "fashion_mnist"),
    ("planted backgrounds", "white", "aerial"),
)
SAMPLE, CELLS, WHITE, BATCH = 400, GRID**2, 240, 8


def planted(data, side):
    """Amazon's products on white, or other ones with an aerial photo in place of the white."""
    products = cases.domain(data, "office31", "amazon").sample(2 * SAMPLE, seed=0)
    products = products.select(np.arange(side == "aerial", len(products), 2))
    if side == "white":
        return products
    preprocessing, images = build_encoder("resnet18").preprocessing, []
    behind = cases.domain(data, "aerial", "rsscn7").sample(SAMPLE, seed=0).items
    for product, background in zip(products.items, behind, strict=True):
        pixels = product.views(preprocessing)[0]
        is_object = ndimage.binary_fill_holes(pixels.min(axis=2) < WHITE)[..., None]
        images.append(
            Image.fromarray(np.where(is_object, pixels, background.views(preprocessing)[0]))
        )
    return rootshift.open_collection((images, products.labels))


class Pair:
    """Both sides' pixels, and the rank of each cell from least to most typical of its side."""

    def __init__(self, args, name, *sides):
        engine, encoder = rootshift.Engine("cpu"), build_encoder("dinov2-small")
        self.encoder = encoder.for_inference(engine.runtime)
        read = partial(planted, args.data) if name not in cases.FIELDS else None
        self.sides = {
            side: read(side) if read else cases.domain(args.data, name, side).sample(SAMPLE, seed=0)
            for side in sides
        }
        self.pixels = {
            side: torch.from_numpy(np.stack([i.views(encoder.preprocessing) for i in found.items]))
            for side, found in self.sides.items()
        }
        local = LocalFeatures(build_encoder("resnet18", size=IMAGE_SIZE))
        cells = [engine.read(found, local).features for found in self.sides.values()]
        rows = np.split(np.arange(sum(map(len, cells))), [len(cells[0])])
        scorer = train_scorer(torch.cat(cells), rows, engine.runtime, 0).requires_grad_(False)
        self.ranks = {}
        for side, found in zip(sides, cells, strict=True):
            maps = torch.cat([own_side_evidence(scorer, part) for part in found.split(BATCH)])
            self.ranks[side, True] = maps.flatten(1).argsort().argsort()
            noise = torch.rand(len(maps), CELLS, generator=torch.Generator().manual_seed(0))
            self.ranks[side, False] = noise.argsort()
        self.tokens = {side: self.run(pixels) for side, pixels in self.pixels.items()}

    @torch.no_grad()
    def run(self, pixels, kept=None):
        """The last layer's tokens. With `kept`, the transformer sees only those cells."""
        found = []
        for rows in torch.arange(len(pixels)).split(BATCH):
            tokens = self.encoder.run(self.encoder.normalise(pixels[rows]), stop=1)
            if kept is not None:
                tokens = tokens[:, 0][F.pad(kept[rows], (1, 0), value=True)]
                tokens = tokens.unflatten(0, (len(rows), 1, -1))
            found.append(self.encoder.run(tokens, 1, -1 + len(self.encoder.stages))[:, 0])
        return torch.cat(found)

    def class_token(self, side, other, is_real):
        return self.tokens[side][:, 0].float()

    def pooled(self, side, weights):
        tokens = self.tokens[side].float()
        mean = (weights[..., None] * tokens[:, 1:]).sum(dim=1)
        return torch.cat([F.normalize(tokens[:, 0]), F.normalize(mean)], dim=1)

    def weighed(self, side, other, is_real):
        return self.pooled(side, 1 - self.ranks[side, is_real] / CELLS)

    def lowest_third(self, side, other, is_real):
        return self.pooled(side, self.ranks[side, is_real] < CELLS // 3)

    def dropped(self, side, other, is_real):
        return self.run(self.pixels[side], self.ranks[side, is_real] < CELLS // 2)[:, 0].float()

    def swapped(self, side, other, is_real):
        """The most typical third of each image gives way to that of an image of the other side."""
        own, theirs = (_cells(self.pixels[name]) for name in (side, other))
        donors = torch.arange(len(own)) % len(theirs)
        typical = [self.ranks[name, is_real] >= CELLS - CELLS // 3 for name in (side, other)]
        own = own.clone()
        own[typical[0]] = theirs[donors][typical[1][donors]]
        pixels = own.unflatten(1, (GRID, GRID)).transpose(2, 3).reshape(self.pixels[side].shape)
        return self.run(pixels)[:, 0].float()


def _cells(pixels):
    """`[images, CELLS, height, width, 3]`"""
    return (
        pixels[:, 0].unflatten(2, (GRID, -1)).unflatten(1, (GRID, -1)).transpose(2, 3).flatten(1, 2)
    )


USES = {
    "The class token alone": Pair.class_token,
    "Patch tokens weighed, then pooled": Pair.weighed,
    "The lowest third pooled": Pair.lowest_third,
    "The highest half dropped at the input": Pair.dropped,
    "The highest third swapped, as extra source images": Pair.swapped,
}


def rows(args):
    pair_of = cache(partial(Pair, args))
    features = cache(lambda use, pair, *arguments: use(pair, *arguments))

    def accuracies(use, task, is_real):
        name, source, target = task
        pair = pair_of(name, *sorted((source, target)))
        values, labels = features(use, pair, source, target, is_real), pair.sides[source].labels
        if use is Pair.swapped:
            use, labels = Pair.class_token, labels * 2
            values = torch.cat([values, use(pair, source, target, is_real)])
        tested = features(use, pair, target, source, is_real).numpy()
        for method in ("none", "refine"):
            found = rootshift.adapt((values.numpy(), labels), tested, method=method).predictions
            yield 100 * np.mean(np.array(found.labels) == pair.sides[target].labels)

    for title, use in USES.items():
        real, shuffled = (
            np.array([[*accuracies(use, task, is_real)] for task in TASKS]) for is_real in (1, 0)
        )
        for method, ours, control in zip(("none", "refine"), real.T, shuffled.T, strict=True):
            yield (
                title,
                method,
                *(f"{a:.1f} ({a - b:+.1f})" for a, b in zip(ours, control, strict=True)),
            )


if __name__ == "__main__":
    header = "Use", "Method", *map(cases.title, TASKS)
    print_table(header, rows(compute_parser(__doc__).parse_args()))
