"""The shift test on random halves of one collection, and on the three Office-31 pairs."""

from collections import Counter
from functools import cache
from itertools import combinations

import numpy as np

import rootshift
from benchmarks.common import OFFICE_DOMAINS, compute_parser, in_parallel, print_table
from benchmarks.planted_regions import near_copy, photos
from rootshift import Engine
from rootshift.diagnosis.detection import compare_features
from rootshift.domainness.local_features import IMAGE_SIZE, LocalFeatures
from rootshift.encoders.backbones import build_encoder
from rootshift.encoders.runtime import Runtime

# Base collection, photos, and copies of each.
CASES = {"Webcam": ("webcam", 794, 1), "Amazon, bursts of 4": ("amazon", 100, 4)}


@cache
def local_features(folder, count, copies, device):
    """What `explain` computes for each image. It does not depend on the halving."""
    images, random = photos(folder, count, seed=1), np.random.default_rng(1)
    if copies > 1:
        images = [near_copy(image, random) for image in images for _ in range(copies)]
    extractor = LocalFeatures(build_encoder("resnet18", size=IMAGE_SIZE))
    return Engine(device).read(rootshift.open_collection(images), extractor).features


def halving(folder, count, copies, device, seed):
    features = local_features(folder, count, copies, device)
    is_target = (np.random.default_rng(seed).permutation(count) < count // 2).repeat(copies)
    return compare_features(features, is_target, Runtime.choose(device), seed=0)[-1]


def false_alarm_row(name, args):
    base, count, copies = CASES[name]
    folder = args.data / "office31" / base
    cases = [(folder, count, copies, args.device, 1000 + run) for run in range(args.halvings)]
    shifts = list(in_parallel(halving, cases, args.jobs))
    verdicts = Counter(shift.verdict for shift in shifts)
    return (
        name,
        len(shifts),
        sum(shift.p_value < 0.05 for shift in shifts),
        *(verdicts[verdict] for verdict in ("shift", "none", "inconclusive")),
        sum(shift.low <= 0.5 <= shift.high for shift in shifts),
    )


def office_row(source, target, args):
    folders = (args.data / "office31" / domain for domain in (source, target))
    found = rootshift.explain(*folders, quick=True, maps=0, device=args.device)
    shift = found.shift
    interval = f"{shift.auc:.3f} ({shift.low:.2f} to {shift.high:.2f})"
    return f"{source}, {target}", found.verdict, interval, f"{shift.p_value:.2g}"


def main():
    parser = compute_parser(__doc__)
    parser.add_argument("--halvings", type=int, default=100)
    args = parser.parse_args()
    header = ("Collection", "Halvings", "p < 0.05", "shift", "none", "inconclusive", "0.5 covered")
    print_table(header, (false_alarm_row(name, args) for name in CASES))
    pairs = combinations(OFFICE_DOMAINS, 2)
    print_table(("Pair", "Verdict", "AUC", "p"), (office_row(*pair, args) for pair in pairs))


if __name__ == "__main__":
    main()
