"""`levels` in the paper's conditions, on a sample of Amazon and Webcam.

Occlusion maps come from a fine-tuned network, patches are real crops, and their features are
those of VGG-16's last hidden layer. Sizes are cut down so that a CPU can run it.
"""

import numpy as np
import torch
from torch.nn import functional as F

import rootshift
from benchmarks.common import compute_parser, print_table
from benchmarks.levels import office
from rootshift.adaptation.levels.patches import LevelFeatures, split_features
from rootshift.adaptation.levels.svm import linear_svm
from rootshift.domainness.domain_network import fine_tune_on_domains
from rootshift.domainness.occlusion import Occlusion
from rootshift.encoders.backbones import build_encoder

NETWORK = "vgg16.tv_in1k"
CROP_SIZE, MAP_SIZE, SQUARE = 112, 128, 8
PATCHES = 30  # At each scale.
DOMAIN_TRAINING_IMAGES = 300
SHUFFLES = 10


class Crops(LevelFeatures):
    def __init__(self):
        network = build_encoder(NETWORK, size=CROP_SIZE)
        super().__init__(rootshift.Levels(patches="crops"), network, None, None)
        self.corners = self.corners[:, :PATCHES]

    def forward(self, pixels):
        return self.crops(pixels[:, 0].permute(0, 3, 1, 2).float()).half()


def split(args, domain):
    """The sample to classify, and other images for the domain network to learn from."""
    photos, labels = office(args.data, domain)
    order = np.random.default_rng(0).permutation(len(photos))
    rows = np.concatenate(
        [order[labels.numpy()[order] == c][: args.a_class] for c in range(len(photos.classes))]
    )
    others = order[~np.isin(order, rows)][:DOMAIN_TRAINING_IMAGES]
    return photos.select(rows), photos.select(others)


def occlusion_maps(engine, samples, others):
    network = build_encoder("resnet18", size=MAP_SIZE)
    network = fine_tune_on_domains(network, *(o.items for o in others), engine.runtime, seed=0)
    occlusion = Occlusion(network, engine.runtime, square=SQUARE, stride=SQUARE)
    return [
        torch.from_numpy(np.stack([occlusion(i.views(network.preprocessing)[0]) for i in s.items]))
        for s in samples
    ]


def margins(features, labels):
    """Each side's margins from the other side's classifier: `[2, images, classes]`."""
    return torch.stack([linear_svm(features[1 - s], labels)(features[s]) for s in (0, 1)])


def pair_margins(extractor, patches, maps, labels):
    """`[source levels, target levels, 2, images, classes]`"""
    sides = zip(patches, maps, strict=True)
    levels = [split_features(extractor.by_level(*side), 0)[1] for side in sides]
    found = [
        torch.stack([linear_svm(level, labels)(torch.stack(levels[s])) for level in levels[1 - s]])
        for s in (0, 1)
    ]
    return torch.stack(found, dim=2)


def rows(args):
    engine, extractor = rootshift.Engine(args.device), Crops()
    samples, others = zip(*(split(args, domain) for domain in ("webcam", "amazon")), strict=True)
    labels = torch.from_numpy(samples[0].class_indices())
    patches = [engine.read(sample, extractor).features.float() for sample in samples]
    network = build_encoder(NETWORK)
    whole = margins([F.normalize(engine.read(s, network).features) for s in samples], labels)
    by_domainness = pair_margins(
        extractor, patches, occlusion_maps(engine, samples, others), labels
    )

    def shuffled(seed):
        order = torch.randperm(PATCHES, generator=torch.Generator().manual_seed(seed))
        return pair_margins(extractor, [side[:, :, order] for side in patches], [None] * 2, labels)

    at_random = torch.stack([shuffled(seed) for seed in range(SHUFFLES)])
    found = {
        "G": whole,
        **{f"DL {name}-{name}": by_domainness[at, at] for at, name in enumerate("LMH")},
        "DL, one random group": at_random[:, 0, 0],
        "G + DL": whole + by_domainness.mean(dim=(0, 1)),
        "G + DL, random groups": whole + at_random.mean(dim=(1, 2)),
    }
    for name, values in found.items():
        right = (values.argmax(dim=-1) == labels).float().view(-1, 2, len(labels)).mean(dim=(0, 2))
        yield name, *(f"{100 * share:.1f}" for share in (*right, right.mean()))


if __name__ == "__main__":
    parser = compute_parser(__doc__)
    parser.add_argument("--a-class", type=int, default=4, help="images a side")
    print_table(("Row", "A→W", "W→A", "Mean"), rows(parser.parse_args()))
